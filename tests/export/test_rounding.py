"""On the boards, the int8 MLPerf Tiny models give TFLite Micro's bits, before the softmax too."""

import numpy as np
import pytest
from click.testing import CliRunner

import opsmith
from benchmarks import store
from opsmith.cli.export import export as export_command
from opsmith.export import export, rounding, targets
from opsmith.formats.tflite.file import ModelFile
from opsmith.ops.quantized.operations import FullyConnected
from tests.on_board import needs_boards, run_exported

FOLDER = store.SHARED / "models/tflite"
needs_models = pytest.mark.skipif(not FOLDER.is_dir(), reason="the models are in ../shared")
pytestmark = [needs_boards, pytest.mark.filterwarnings("error:.*keeps the arithmetic")]


def tflite_micro():
    return pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="needs tflite-micro")


def inputs_for(name, rng):
    """The stored sample, that with more and more noise, noise alone, and both extremes."""
    stored = next(it for key, it in np.load(FOLDER / f"{name}.expected.npz").items() if key.startswith("in:"))
    noisy = [stored + rng.normal(0, spread, stored.shape) for spread in (0, 3, 20)]
    others = [rng.integers(-128, 128, stored.shape), np.full(stored.shape, -128), np.full(stored.shape, 127)]
    return [np.clip(x, -128, 127).astype(np.int8) for x in (*noisy, *others)]


def peer(path, inputs):
    """The names of the last operator's input and output, and TFLite Micro's values of both for each input."""
    runtime = tflite_micro()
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


@needs_models
@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("model", ["kws", "vww", "resnet8", "ad01"])
def test_the_tiny_models_give_tflite_micros_bits(model, target, rng, tmp_path):
    assert_as_tflite_micro(model, target, rng, tmp_path)


@needs_models
@pytest.mark.sampled(0)
@pytest.mark.parametrize("target", ["cortex-m7", "cortex-m33"])
def test_so_they_do_on_the_other_cores(target, rng, tmp_path):
    assert_as_tflite_micro("kws", target, rng, tmp_path)


@needs_models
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


@needs_models
@pytest.mark.sampled(0.5)
@pytest.mark.parametrize(("model", "target"), [("mnist_lstm", "cortex-m4"), ("dtln_noise_suppression", "cortex-m55")])
def test_an_lstm_keeps_tflite_micros_state_from_run_to_run(model, target, rng, tmp_path):
    path, inputs = FOLDER / f"{model}_int8.tflite", inputs_for(f"{model}_int8", rng)
    expected = [results[1:] for results in peer(path, inputs)[1]]
    export(path, target, tmp_path, name="net")
    graph = loaded(path, inputs[0])
    np.testing.assert_equal(run_exported(target, tmp_path, {"net": (graph, [[x] for x in inputs])})["net"], expected)
    with pytest.warns(UserWarning, match="LSTM .* keeps the arithmetic that it was read with"):
        changed = rounding.as_micro(graph)
    assert rounding.roundings(changed) == ("micro",) and changed.state.keys() == graph.state.keys() != set()


@needs_models
def test_a_file_is_read_once_and_in_its_stored_shapes(monkeypatch):
    path, opened, parse = FOLDER / "mlperf_ad01_int8.tflite", [], ModelFile.__init__
    monkeypatch.setattr(ModelFile, "__init__", lambda file, path: opened.append(path) or parse(file, path))

    def read(target, **reading):
        graph = rounding.load_for(targets.resolve(target), path, **reading)
        return str(graph.inputs["input_1"].shape[0]), *rounding.roundings(graph)

    assert read("cortex-m4") == ("1", "micro")
    assert read("cortex-m4", inputs={"input_1": (3, None)}, rounding=None) == ("3", "litert")
    assert read("cortex-a53") == ("input_1_0", "litert")
    assert len(opened) == 3


def dense(rule):
    """Its output is a quarter of its input. TFLite Micro halves twice, and so takes 1 to 1, where LiteRT gives 0."""
    builder = opsmith.GraphBuilder()
    x = builder.input("x", "int8", (4, 1), opsmith.Quantization(1))
    weight = builder.constant(np.int8([[1]]), "w", opsmith.Quantization(1))
    y = FullyConnected()(x, weight)
    builder.output("y", opsmith.quantized(y, "int8", opsmith.Quantization(4), rule).reshape(2, 2))
    return builder.build()


def test_graphs_and_stored_models_round_as_tflite_micro_unless_told_or_from_onnx(tmp_path):
    x, graph = np.int8([[1], [2], [5], [6]]), dense("litert")
    answers = {"micro": [1, 1, 2, 2], "litert": [0, 1, 1, 2], "onnx": [0, 0, 1, 2]}
    opsmith.save(graph, stored := tmp_path / "dense.osm")
    assert "Integers round as in TFLite Micro" in str(export(graph, "cortex-m4", tmp_path, name="graph"))
    export(graph, "cortex-m4", tmp_path, name="kept", keep_rounding=True)
    export(dense("onnx"), "cortex-m4", tmp_path, name="onnx")
    for name, more in ("stored", []), ("told", ["--rounding", "litert"]):
        arguments = [str(stored), "--target", "cortex-m4", "-o", str(tmp_path), "--name", name, *more]
        assert CliRunner().invoke(export_command, arguments, catch_exceptions=False).exit_code == 0
    rules = {"graph": "micro", "kept": "litert", "onnx": "onnx", "stored": "micro", "told": "litert"}
    actual = run_exported("cortex-m4", tmp_path, dict.fromkeys(rules, (graph, [[x]])))
    for name, rule in rules.items():
        assert actual[name][0][0].ravel().tolist() == answers[rule], name
        assert f"({rule!r})." in (tmp_path / f"{name}_report.txt").read_text()
    assert opsmith.compile(opsmith.load(stored, rounding="micro"))(x).ravel().tolist() == answers["micro"]
    with pytest.raises(opsmith.Error, match=r"dense\.osm: rounding must be 'litert' or 'micro', not 'onnx'"):
        opsmith.load(stored, rounding="onnx")
