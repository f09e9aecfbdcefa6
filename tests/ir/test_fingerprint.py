"""Graphs that compute differently must never share compiled code."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith.ir.fingerprint import array_digest, fingerprint
from opsmith.ir.graph import Graph, Origin, Value, constant, originating
from opsmith.ir.types import TensorType
from opsmith.ops.activations import LeakyRelu
from opsmith.ops.arithmetic import Add, Mul, Sub
from opsmith.ops.softmax import LogSoftmax, Softmax
from tests.support import graph_of, integers, pick

WEIGHT = np.arange(9, dtype=np.float32).reshape(3, 3)


def sample(weight=WEIGHT, alpha=0.0, last=Softmax, shape=("n", "m", 3, 3), name="layer", inputs="ab", outputs="yz"):
    values = {key: Value(TensorType("float32", shape)) for key in "ab"}
    with originating(Origin(name, "Layer")):
        values["y"] = LeakyRelu(alpha=alpha)(values["a"] * weight - values["b"])
        values["z"] = last()(values["y"])
    return Graph({key: values[key] for key in inputs}, {str(n): values[key] for n, key in enumerate(outputs)})


def of_constant(array):
    return fingerprint(Graph({}, {"y": constant(array)}))


def test_it_is_the_same_in_every_process():
    code = "from tests.ir.test_fingerprint import *; print(fingerprint(sample()), end='')"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    other = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=environment, timeout=60
    )
    assert other.decode() == fingerprint(sample()) == fingerprint(sample(weight=WEIGHT.copy()))


def test_any_one_change_changes_it():
    changes = {
        "weight": [WEIGHT.T, WEIGHT[::-1], WEIGHT.reshape(1, 3, 3), WEIGHT[0], np.where(WEIGHT == 0, -0.0, WEIGHT)],
        "alpha": [-0.0, 5e-324, 0.1, np.nextafter(0.1, 1)],
        "last": [LogSoftmax, lambda: Softmax(axis=0)],
        "shape": [("m", "n", 3, 3), ("n", "n", 3, 3), ("n", 1, 3, 3)],
        "name": ["other"],  # compiled code reports errors under these names
        "inputs": ["ba"],
        "outputs": ["zy", "z", "yzz", "az"],
    }
    graphs = [sample(), *(sample(**{name: value}) for name, values in changes.items() for value in values)]
    assert len(set(map(fingerprint, graphs))) == len(graphs)


def test_every_wiring_has_its_own():
    x, y = (Value(TensorType("float32", [2])) for _ in range(2))
    graphs = []
    for first, second in itertools.product([Add(), Sub(), Mul()], repeat=2):
        for operands in itertools.product([x, y], repeat=2):
            middle = first(*operands)
            for others in itertools.product([x, y, middle], repeat=2):
                graphs.append(Graph({"x": x, "y": y}, {"middle": middle, "last": second(*others)}))
    assert len(set(map(fingerprint, graphs))) == len(graphs) == 324


@pytest.mark.seeds(8)
def test_one_bit_of_any_weight_changes_it(rng):
    shape = integers(rng, 1, 60, 3)
    weight = rng.integers(0, 2**15, shape, np.int16).transpose(rng.permutation(3))[:, :: pick(rng, [1, 2, -1])]
    seen = {of_constant(weight)}
    for flat in rng.choice(weight.size, min(weight.size, 20), replace=False):
        weight[np.unravel_index(flat, weight.shape)] ^= 1 << int(rng.integers(15))
        assert of_constant(weight) not in seen
        seen.add(of_constant(weight))


def test_the_same_bytes_with_another_meaning():
    row = np.float32([1, 2, 3])
    arrays = [row, row.view(np.int32), row.view(row.dtype.newbyteorder()), row[:, None], row[:0], row[0], row[:1]]
    arrays += [np.broadcast_to(row, (3, 3)), np.broadcast_to(row, (3, 3)).T, np.broadcast_to(row, (4, 3))]
    assert len(set(map(of_constant, arrays))) == len(arrays)


def test_a_broadcast_weight_is_not_spread_out():
    assert of_constant(np.broadcast_to(1.0, (2**25, 2**25))) != of_constant(np.broadcast_to(2.0, (2**25, 2**25)))


def test_each_compilation_hashes_a_weight_once(monkeypatch, tmp_path):
    hashed, weight, x = [], np.full(5, 0.8125, np.float32), np.ones(5, np.float32)
    monkeypatch.setattr("opsmith.ir.fingerprint.array_digest", lambda it: hashed.append(it) or array_digest(it))
    opsmith.save(graph := graph_of(lambda x: x * weight, x), tmp_path / "model.osm")
    opsmith.compile(tmp_path / "model.osm")
    assert len(hashed) == 1
    opsmith.compile(graph)
    opsmith.compile(graph)
    assert len(hashed) == 3
