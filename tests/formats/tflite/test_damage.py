"""A damaged file gives an `opsmith.Error` that names the cause, when it is read."""

import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import opsmith
from tests.formats.tflite.models import RELU, TANH, Builder, ints, loaded, packed, uniform
from tests.formats.tflite.test_reader import sparse
from tests.support import normal


def layer(rng):
    b = Builder()
    x = b.input(uniform(rng, np.int8, 1, 4, 4, 2), (0.1, 1), name="image")
    weight = b.constant(uniform(rng, np.int8, 3, 1, 2, 2), ([0.1, 0.2, 0.3], 0), name="weight")
    b.CONV_2D(x, weight, ints(1, 2, 3), strideH=1, strideW=2, fusedActivationFunction=RELU)
    b.ending()
    return b


def network(rng):
    """A little of everything."""
    b = layer(rng)
    x = b.RESHAPE(
        b.MAX_POOL_2D(b.graph.operators[0].outputs[0], strideH=2, strideW=1, filterHeight=2, filterWidth=2), ints(3, -1)
    )
    x = b.DEQUANTIZE(b.SOFTMAX(x, beta=1, q=(1 / 256, -128)), dtype=np.float32)
    x = b.FULLY_CONNECTED(x, sparse(b, normal(rng, 2, 4) * [[1], [0]], 2, np.float32), None)
    x = b.RNN(
        x,
        normal(rng, 2, 2),
        normal(rng, 2, 2),
        normal(rng, 2),
        b.variable(np.float32, (3, 2)),
        fusedActivationFunction=TANH,
    )
    inner = Builder(b)
    inner.STRIDED_SLICE(
        inner.PAD(inner.input(normal(rng, 3, 2)), ints(1, 0, 0, 1).reshape(2, 2)), ints(1), ints(3), ints(1)
    )
    x = b.IF(b.input(np.array(True)), x, dtype=np.float32, thenSubgraphIndex=inner.ending(), elseSubgraphIndex=1)
    options = {"padding": "SAME", "ksize": [1, 2, 1, 1, 1], "strides": [1] * 5}
    return b.content(b.MaxPool3D(b.RESHAPE(x, ints(1, 2, 3, 1, 1)), custom=options))


def change(path, value):
    def changed(b):
        *owners, name = path.split(".")
        item = b.model
        for owner in owners:
            item = item[int(owner)] if owner.isdigit() else getattr(b.graph if owner in vars(b.graph) else item, owner)
        setattr(item, name, value)

    return changed


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (change("version", 2), "schema version is 2"),
        (change("subgraphs", []), "no subgraph"),
        (change("subgraphs.0.outputs", [9]), "an output is tensor 9, an index outside the 4"),
        (change("operators.0.inputs", [0, -2]), "operator 0: an input is tensor -2"),
        (change("operators.0.inputs", [3, 1, 2]), "depends on itself"),
        (change("operators.0.outputs", [0]), "writes the tensor 'image'"),
        (change("operators.0.opcodeIndex", 5), "operator code 5"),
        (change("operators.0.builtinOptions.strideW", 0), "CONV_2D.*strides"),
        (change("operatorCodes.0.builtinCode", 999), "built-in operator 999"),
        (change("tensors.1.buffer", 77), "tensor 'weight': its data is buffer 77"),
        (change("tensors.1.buffer", 0), "'weight', which nothing in the model defines"),
        (change("tensors.1.shape", [3, 1, 2, 3]), "tensor 'weight': its buffer of 12 bytes does not fit its shape"),
        (change("tensors.1.shape", [3, -1, 2, 2]), "tensor 'weight': a dimension"),
        (change("tensors.1.type", 5), "element type string"),
        (change("tensors.0.shape", [2**30] * 4), "input 'image'.*too large"),
        (change("tensors.0.quantization.scale", [0.0]), "tensor 'image': a scale must be finite and above zero"),
        (change("tensors.1.quantization.scale", [1, np.nan, 1]), "tensor 'weight': a scale .* nan"),
        (change("tensors.3.quantization.scale", [np.inf]), "tensor 't0_3': a scale .* inf"),
        (change("tensors.3.quantization.zeroPoint", [200]), "zero point 200"),
        (change("tensors.1.quantization.quantizedDimension", 4), "3 scales do not fit axis 4"),
        (change("tensors.3.type", 2), "declared as int32"),
        (
            lambda b: b.model.buffers.append(schema.BufferT(offset=2**40, size=4)),
            r"buffers\[3\] leads outside the file",
        ),
    ],
)
def test_the_error_names_the_cause(rng, damage, complaint):
    b = layer(rng)
    damage(b)
    with pytest.raises(opsmith.Error, match=f"(?s)model.tflite: .*{complaint}"):
        loaded(packed(b.model))


def test_a_truncated_file(rng):
    content = network(rng)
    assert loaded(content).outputs
    for length in range(8, len(content) - 8, 53):
        with pytest.raises(opsmith.Error, match="outside the file"):
            loaded(content[:length])


@pytest.mark.seeds(3)
def test_changed_bytes_give_a_model_or_an_error(rng):
    content, refused = network(rng), 0
    for _ in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        places = rng.integers(8, len(content), rng.integers(1, 3))
        damaged[places] = rng.choice([0, 1, 2, 3, 4, 127, 128, 255, rng.integers(256)], len(places))
        refused += 1
        with contextlib.suppress(opsmith.Error):
            loaded(damaged.tobytes())
            refused -= 1
    assert refused > 10
