"""ONNX's own test suite, unchanged. CI takes a seeded tenth of the node cases; `--whole` takes all, and counts them."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx.backend.test
import pytest
from onnx import TensorProto, helper

import opsmith
from opsmith import onnx_backend
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import normal, single

# No engine can be held to the stored answers of these. docs/onnx.md says why.
UNMATCHABLE = r"test_(bernoulli.*|dft_inverse(_opset19)?|loop16_seq_none)_cpu"


@pytest.fixture(scope="module")
def suite():
    with warnings.catch_warnings(action="ignore"):  # generating the cases overflows on purpose
        return onnx.backend.test.BackendTest(onnx_backend).test_cases


def outcome(cases, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            getattr(cases(name), name)()
        except opsmith.Error as error:
            return "refused" if isinstance(error, UnsupportedError) or "is not supported" in str(error) else repr(error)
        except Exception as error:
            return "unmatchable" if re.fullmatch(UNMATCHABLE, name) else repr(error)
    return "ref" if any(issubclass(it.category, opsmith.FallbackWarning) for it in caught) else "cpu"


def test_the_official_suite(suite, request, monkeypatch, tmp_path):
    monkeypatch.setenv("OPSMITH_CHECKED", "1")
    monkeypatch.setenv("ONNX_HOME", str(tmp_path))
    whole, rng, counts = request.config.getoption("--whole"), np.random.default_rng(0), {}
    for kind in "Node", "Simple", "Real":
        cases = suite[f"OnnxBackend{kind}ModelTest"]
        names = [name for name in dir(cases) if name.endswith("_cpu") and (whole or rng.random() < 0.1)]
        outcomes = {name: outcome(cases, name) for name in names}
        assert {name: it for name, it in outcomes.items() if it not in ("cpu", "ref", "refused", "unmatchable")} == {}
        counts[kind] = Counter(outcomes.values())
    nodes = counts["Node"]
    assert nodes["cpu"] >= 0.9 * nodes.total()
    assert counts["Real"].keys() <= {"cpu"}
    page = (Path(__file__).parents[1] / "docs/onnx.md").read_text()
    if whole and f"`onnx` {onnx.__version__}" in page:
        stated = re.findall(r"^\| (?:Pass|Refused|Cannot)[^|]*\| ([\d,]+) \|", page, re.MULTILINE)
        assert stated == [f"{nodes[kind]:,}" for kind in ("cpu", "ref", "refused", "unmatchable")]


def test_inputs_go_by_position_or_name_and_outputs_come_both_ways():
    prepared, x = onnx_backend.prepare(single("Neg", normal(3)).model(), backends=["cpu"], threads=1), normal(3)
    for inputs in x, [x], {"x0": x}:
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal([outputs[0], outputs["neg0"]], [-x, -x])
    with pytest.raises(opsmith.Error, match=r"expected 1 inputs \('x0'\), but got 2"):
        prepared.run([x, x])


def test_an_input_of_no_stated_rank_takes_any():
    model = single("Neg", normal(3)).model()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x0", TensorProto.FLOAT, None))
    prepared = onnx_backend.prepare(model)
    for x in normal(2), normal(2, 3), normal(5):
        np.testing.assert_array_equal(prepared.run([x])[0], -x)


def test_an_initializer_that_is_an_input_can_be_overridden():
    model, x = single("Add", normal(3), np.ones(3, np.float32)).model(), normal(3)
    model.graph.input.append(helper.make_tensor_value_info("c0", TensorProto.FLOAT, (3,)))
    np.testing.assert_array_equal(onnx_backend.run_model(model, [x])[0], x + 1)
    np.testing.assert_array_equal(onnx_backend.run_model(model, {"x0": x, "c0": x})[0], x + x)


def test_one_node_runs_at_the_opset_given():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 5), np.float32)
    np.testing.assert_allclose(onnx_backend.run_node(node, [x])[0], 1 / 5)
    np.testing.assert_allclose(onnx_backend.run_node(node, [x], opset_version=11)[0], 1 / 10)


def test_only_the_cpu_is_a_device():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:1")
    with pytest.raises(opsmith.Error, match="not 'CUDA'"):
        onnx_backend.prepare(single("Neg", normal(3)).model(), "CUDA")
