"""Small models with named layers, and ways to look at what was recorded of them."""

import numpy as np
import onnx

import opsmith
from opsmith.backends.cpu.backend import CpuBackend

CHAIN = """
chain (float[N, 16] x) => (float[N, 8] y) {
    [first] a = MatMul(x, w)  [clip] b = Relu(a)  [second] c = MatMul(b, v)  [flip] d = Neg(c)  [last] y = Softmax(d)
}"""
WEIGHTS = {"w": (16, 32), "v": (32, 8)}
X = np.random.default_rng(1).standard_normal((4, 16), np.float32)

LOOP = """
repeat (int64 n, float[4] x) => (float[4] y) <bool go = {1}> {
    [again] y = Loop(n, go, x) <body = turn (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
        d = Identity(c)  [inner] t = Sin(s)
    }>
}"""
BRANCH = """
choose (bool c, float[4] x) => (float[4] y) {
    [fork] z = If(c) <then_branch = a () => (float[4] p) { [left] p = Sin(x) },
                      else_branch = b () => (float[4] q) { [right] q = Cos(x) }>
    [after] y = Softmax(z)
}"""


def saved(folder, text=CHAIN, rename=None):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    for name, shape in WEIGHTS.items() if text == CHAIN else ():
        weight = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    for node in model.graph.node:
        node.name = (rename or {}).get(node.name, node.name)
    onnx.save(model, path := folder / f"{model.graph.name}.onnx")
    return path


def compiled(folder, text=CHAIN, backend="cpu", **options):
    chosen = CpuBackend(checked=True) if backend == "cpu" else backend
    return opsmith.compile(saved(folder, text, **options), backends=[chosen], threads=2)


def named(recording, *starts):
    return [record for record in recording.records() if record.name.startswith(starts)]


def story(records):
    """`[` and `]` for an inference, and an operator's tag as it is entered and `/` as it is left."""
    words = {"zpl_inference_enter": "[", "zpl_inference_exit": "]", "zpl_tflm_enter": "{tag}", "zpl_tflm_exit": "/"}
    return " ".join(words[name].format(**fields) for name, _, fields in records if name in words)
