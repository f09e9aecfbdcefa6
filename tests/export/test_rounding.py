"""On the boards, the int8 MLPerf Tiny models give TFLite Micro's bits, before the softmax too."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opsmith
from opsmith.cli.export import export as export_command
from opsmith.export import export
from tests.on_board import needs_boards, run_exported

FOLDER = Path(__file__).resolve().parents[3] / "shared/models/tflite"
runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="needs tflite-micro")
pytestmark = [needs_boards, pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared")]


def inputs_for(name, rng):
    """The stored sample, that with more and more noise, noise alone, and both extremes."""
    stored = next(it for key, it in np.load(FOLDER / f"{name}.expected.npz").items() if key.startswith("in:"))
    noisy = [stored + rng.normal(0, spread, stored.shape) for spread in (0, 3, 20)]
    others = [rng.integers(-128, 128, stored.shape), np.full(stored.shape, -128), np.full(stored.shape, 127)]
    return [np.clip(x, -128, 127).astype(np.int8) for x in (*noisy, *others)]


def peer(path, inputs):
    """The names of the last operator's input and output, and TFLite Micro's values of both for each input."""
    main = runtime.convert_bytearray_to_object(path.read_bytes()).subgraphs[0]
    tensors = [int(main.operators[-1].inputs[0]), int(main.outputs[0])]
    keeping = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=2**21, intrepreter_config=keeping)
    results = []
    for x in inputs:
        interpreter.set_input(x, 0)
        interpreter.invoke()
        results.append([interpreter.GetTensor(tensor, 0)["tensor_data"].copy() for tensor in tensors])
    return [main.tensors[tensor].name.decode() for tensor in tensors], results


def loaded(path, x, **options):
    return opsmith.load(path, inputs=dict.fromkeys(opsmith.load(path).inputs, x.shape), **options)


def assert_as_tflite_micro(model, target, rng, folder):
    path, inputs = FOLDER / f"mlperf_{model}_int8.tflite", inputs_for(f"mlperf_{model}_int8", rng)
    names, expected = peer(path, inputs)
    graph = loaded(path, inputs[0], outputs=names)
    export(graph, target, folder, name="net")
    actual = run_exported(target, folder, {"net": (graph, [[x] for x in inputs])})["net"]
    np.testing.assert_equal(actual, expected)
    assert len({logits.tobytes() for logits, _ in expected}) >= 4, "the inputs must tell faults apart"


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("model", ["kws", "vww", "resnet8", "ad01"])
def test_the_tiny_models_give_tflite_micros_bits(model, target, rng, tmp_path):
    assert_as_tflite_micro(model, target, rng, tmp_path)


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("target", ["cortex-m7", "cortex-m33"])
def test_so_they_do_on_the_other_cores(target, rng, tmp_path):
    assert_as_tflite_micro("kws", target, rng, tmp_path)


def test_the_command_matches_tflite_micro_unless_told_otherwise(rng, tmp_path):
    path, inputs = FOLDER / "mlperf_ad01_int8.tflite", inputs_for("mlperf_ad01_int8", rng)
    for name, more in ("usual", []), ("told", ["--rounding", "litert"]):
        arguments = [str(path), "--target", "cortex-m4", "-o", str(tmp_path), "--name", name, *more]
        assert CliRunner().invoke(export_command, arguments, catch_exceptions=False).exit_code == 0
    graph, runs = loaded(path, inputs[0]), [[x] for x in inputs]
    actual = run_exported("cortex-m4", tmp_path, {"usual": (graph, runs), "told": (graph, runs)})
    np.testing.assert_equal(actual["usual"], [results[1:] for results in peer(path, inputs)[1]])
    np.testing.assert_equal(actual["told"], [[opsmith.compile(graph, backends=["ref"])(x)] for x in inputs])
    assert not np.array_equal(actual["usual"], actual["told"])
