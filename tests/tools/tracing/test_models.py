import json

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import opsmith
from opsmith.tools.tracing.conversion import Conversion
from tests.formats.tflite.models import Builder
from tests.tools.tracing import viewer
from tests.trace import firmware
from tests.trace.devices import SAMPLES, SHARED, Device, needs_samples, saved

DEVICE = Device()
SINE, SPEECH = (SHARED / "models" / "tflite" / f"{name}_int8.tflite" for name in ("hello_world", "micro_speech"))
SINE_TAGS, SPEECH_TAGS = ["FULLY_CONNECTED"] * 3, ["RESHAPE", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SOFTMAX"]


def described(trace, **options):
    conversion = Conversion(trace, **options)
    events = list(conversion.events())
    return [it["args"] for it in events if it["name"] == "MODEL"], events, conversion.losses.lines()


@needs_samples
@pytest.mark.parametrize("name", ["micro_speech_int8", "mnist_lstm_float", "mlperf_resnet8_int8"])
def test_a_tflite_file_keeps_the_numbers_that_litert_gives(name, tmp_path):
    path = SINE.with_stem(name)
    peer = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    ops = peer._get_ops_details()
    (model,), events, lines = described(saved(tmp_path, DEVICE.run(0, [op["op_name"] for op in ops], 5)), models=[path])
    assert (model["id"], lines) == (5, [])
    assert [(op["index"], op["op_name"], op["inputs"], op["outputs"]) for op in model["ops"]] == [
        (op["index"], op["op_name"], [x for x in op["inputs"] if x >= 0], list(op["outputs"])) for op in ops
    ]
    for theirs in peer.get_tensor_details():
        ours = model["tensors"][theirs["index"]]
        assert (ours["name"], ours["dtype"]) == (theirs["name"], np.dtype(theirs["dtype"]).name)
        assert ours["size"] == theirs["shape"].prod() * np.dtype(theirs["dtype"]).itemsize
        assert all(ours[key] == list(theirs[key]) for key in ("shape", "shape_signature", "quantization"))
        assert all(
            np.array_equal(it, theirs["quantization_parameters"][key])
            for key, it in ours["quantization_parameters"].items()
        )
    sample = json.loads((SAMPLES / "tef/advanced.json").read_text())[0]["args"]
    assert all(model[part][0].keys() >= sample[part][0].keys() for part in sample)
    if "lstm" not in name:  # whose tag TFLite Micro cuts short
        viewer.check(events)


def test_operators_that_opsmith_lacks_are_described_too(tmp_path):
    builder = Builder()
    builder.node("Mystery", builder.input(np.zeros(3, "f")), custom=b"")
    (model,), _, lines = described(saved(tmp_path, DEVICE.run(0, ["ADD"])), models=[builder.save(tmp_path)])
    assert model["ops"][0]["op_name"] == "Mystery"
    assert lines[0].endswith("operator 0 is ADD in the trace, but Mystery in the file")


@needs_samples
def test_ids_come_from_the_firmware_from_the_user_or_from_the_operators(tmp_path):
    twin = saved(tmp_path, SINE.read_bytes().replace(b"StatefulPartitionedCall", b"statefulPartitionedCall"), "twin")
    elf, symbols = firmware.build(tmp_path, SINE, SPEECH, twin)
    ids = [symbols[f"model{n}"] for n in range(3)]
    runs = [DEVICE.run(10_000 * n, tags, ids[n]) for n, tags in enumerate([SINE_TAGS, SPEECH_TAGS, SINE_TAGS])]
    trace, files = saved(tmp_path, [it for run in runs for it in run]), [twin, SPEECH, SINE]
    for options in {"elf": elf}, {"model_ids": ids[::-1]}:
        models, events, lines = described(trace, models=files, **options)
        assert ([model["id"] for model in models], lines) == (ids[::-1], [])
        viewer.check(events)
    assert described(trace, models=[SPEECH])[0][0]["id"] == ids[1]
    with pytest.raises(opsmith.Error, match=f"twin: cannot tell .*{ids[0]:#x}.*give --model-id or --elf"):
        described(trace, models=files)
    with pytest.raises(opsmith.Error, match="there are 3 models and 1 model id"):
        described(trace, models=files, model_ids=[1])
    assert "its id is 0x1, but the trace's models are" in described(trace, models=[SINE], model_ids=[1])[2][0]


def tvm_graph(folder, module):
    def op(name, *inputs):
        name = f"tvmgen_{module}_fused_{name}"
        return {"op": "tvm_op", "name": name, "attrs": {"func_name": name}, "inputs": [[*x, 0] for x in inputs]}

    nodes = [
        op("split", (1, 0)),
        {"op": "null", "name": "x"},
        {"op": "null", "name": "p0"},
        op("add_1", (0, 1), (2, 0)),
    ]
    shapes = [[2], [2], [4], [2], [2]]
    attributes = {"shape": ["list_shape", shapes], "dltype": ["list_str", ["int16"] * 5]}
    graph = {"nodes": nodes, "heads": [[3, 0, 0]], "attrs": attributes, "node_row_ptr": [0, 2, 3, 4, 5]}
    return saved(folder, json.dumps(graph, sort_keys=module == "b").encode(), f"{module}.json")


def test_tvm_graphs_are_matched_by_module(tmp_path):
    trace = []
    for time, module in (0, "a"), (100, "b"):
        tag = f"tvmgen_{module}_fused_add_1"
        trace += [DEVICE.inference(time + 9 * end, end) + DEVICE.tvm(time + 1 + end, end, 3, tag) for end in (0, 1)]
    models, events, lines = described(saved(tmp_path, trace), models=[tvm_graph(tmp_path, it) for it in "ba"])
    assert ([(model["id"], model["name"]) for model in models], lines) == ([(2, "b.json"), (1, "a.json")], [])
    assert models[0]["inputs"] == [{"name": "x", "shape": [4], "dtype": "int16"}]
    assert [(op["op_name"], op["inputs"], op["outputs"]) for op in models[0]["ops"]] == [
        ("fused_split", [2], [0, 1]),
        ("fused_add", [1, 3], [4]),
    ]
    assert viewer.check(events) == [{3: 4}] * 2
    with pytest.raises(opsmith.Error, match=r"cut\.json: it is not a whole microTVM graph"):
        described(tmp_path / "trace.bin", models=[saved(tmp_path, (tmp_path / "a.json").read_bytes()[:99], "cut.json")])


def test_an_onnx_file_is_described_in_its_own_words(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> m (float[n, 2] x) => (float[n, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> { h = Gemm<transB = 1>(x, w, b)  y = Softmax(h) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    (model,), events, lines = described(
        saved(tmp_path, DEVICE.run(0, ["Gemm", "Softmax"])), models=[tmp_path / "m.onnx"]
    )
    assert (model["inputs"], lines) == ([{"name": "x", "shape": [-1, 2], "dtype": "float32"}], [])
    assert viewer.check(events) == [{0: 24, 1: 0}]


@needs_samples
@pytest.mark.parametrize(
    "name",
    [
        "armnn/hello_world_float_v2308.armnn",
        "caffe/mtcnn_det1.caffemodel",
        "tensorflow/espcn_x2.pb",
        "onnx/mnist_cntk.onnx",
    ],
)
def test_every_format_is_described(name, tmp_path):
    path = SHARED / "models" / name
    graph = opsmith.load(path)
    opsmith.save(graph, tmp_path / "model.osm")
    for file in path, tmp_path / "model.osm":
        (model,), _, _ = described(saved(tmp_path, DEVICE.run(0, [])), models=[file])
        assert {op["op_name"] for op in model["ops"]} == {node.origins[0].kind for node in graph.nodes}
        assert [[end["name"] for end in model[role]] for role in ("inputs", "outputs")] == [
            [*graph.inputs],
            [*graph.outputs],
        ]
