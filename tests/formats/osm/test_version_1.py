"""Files of format version 1, which every later release must open. Never change or regenerate them.

Each NAME.npz holds `RUN:in:TENSOR` and `RUN:out:TENSOR` for the runs of one session. The outputs are those of LiteRT's
reference kernels (quantized, stateful) or of ONNX Runtime, on the model that the file was converted from. `others` has
the operators that no such model led to, and its outputs are those of `ref` when it was written.
`schema.json` has the fields, enumerations and element types.
"""

import base64
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith.formats.osm import schema
from opsmith.ir.containers import ContainerType
from opsmith.ir.types import STORABLE
from tests.formats.models import assert_matches, compiled
from tests.formats.osm.support import SUFFIXES, content_of, from_document, loaded

FOLDER = Path(__file__).with_name("version_1")
MODELS = ["branches", "growing", "images", "lists", "operators", "quantized", "scan", "selection", "stateful"]
MODELS += ["detection", "optionals", "others"]


def check(path, backend):
    graph, runs = opsmith.load(path), defaultdict(dict)
    with np.load(path.with_suffix(".npz")) as arrays:
        for key, array in arrays.items():
            run, side, name = key.split(":", 2)
            runs[int(run), side][name] = array
    lists = {name for name, x in graph.inputs.items() if isinstance(x.type, ContainerType)}
    session = compiled(graph, backend).session()
    for run in range(max(runs)[0] + 1):
        results = session.run({name: list(it) if name in lists else it for name, it in runs[run, "in"].items()})
        assert list(results) == list(runs[run, "out"])
        for name, expected in runs[run, "out"].items():
            assert_matches(results[name], expected, 1e-5, name)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_what_it_gave(name, suffix):
    check(FOLDER / f"{name}{suffix}", "ref")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("lists", "detection", "optionals", "others")])
def test_in_native_code(name):
    check(FOLDER / f"{name}.osm", "cpu")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_and_metadata(suffix):
    graph = opsmith.load(FOLDER / f"images{suffix}", outputs=["pooled"])
    assert graph.metadata == {"description": "Pools an image of any size.", "labels": "cat, dog", "author": "Zoë"}
    assert str(graph.inputs["image"].type) == "float32[n, 2, h, w]"
    assert {node.label for node in graph.nodes} == {"Conv 'conv'", "MaxPool 'pool'"}


@pytest.mark.parametrize(
    ("dtype", "strides", "numbers"),
    [
        ("int4", [], [[1, -2, 3], [-8, 7, 0]]),
        ("uint4", [1, 2], [[1, 3, 7], [14, 8, 0]]),
        ("uint2", [4, 2], [[1, 2, 3], [3, 0, 3]]),
    ],
)
def test_narrow_elements_are_packed_from_the_low_bits(dtype, strides, numbers):
    graph = {"outputs": [{"name": "y", "value": 0}], "values": [{"type": 0, "buffer": 0, "strides": strides}]}
    document = {"format": "opsmith", "version": 1, "graphs": [graph], "types": [{"dtype": dtype, "shape": [2, 3]}]}
    read = from_document(document | {"buffers": [base64.b64encode(b"\xe1\x83\x07").decode()]})
    for it in read, loaded(content_of(read)):
        assert it.outputs["y"].data.astype(int).tolist() == numbers


def test_the_schema_only_grows():
    then = json.loads((FOLDER / "schema.json").read_text())
    today = {name: fields.split() for name, fields in schema.TABLES.items()} | schema.ENUMS
    for name, items in (then["tables"] | then["enums"]).items():
        assert today[name][: len(items)] == items
    assert set(then["dtypes"]) <= set(STORABLE)
