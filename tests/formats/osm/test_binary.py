"""The .osm file itself: its schema, its checksums and its mapped weights."""

import base64
import json
import mmap
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xxhash

import opsmith
from opsmith import ops
from opsmith.formats.osm import binary, encoding, schema
from opsmith.formats.tables import described
from opsmith.ir.graph import Graph, constant
from tests.formats.osm.support import SAMPLES, content_of, document_of, facts, loaded, resealed, sample
from tests.support import graph_of

SCHEMA = Path(schema.__file__).with_name("osm.fbs")
NUMBERS = {"ubyte": "u8", "int": "i32", "uint": "u32", "long": "i64", "ulong": "u64", "float": "f32", "double": "f64"}

needs_flatc = pytest.mark.skipif(not shutil.which("flatc"), reason="Debian's flatbuffers-compiler is not installed")


def test_the_schema_and_the_descriptions_agree():
    text = re.sub(r"//.*|\(.*?\)", "", SCHEMA.read_text())

    def word(field):
        name, kind, default = re.fullmatch(r"\s*(\w+): ([\w\[\]]+)(?: = (\S+))?\s*", field).groups()
        kind = re.sub(r"\w+", lambda it: (NUMBERS | {"string": "str"}).get(it[0], it[0]), kind)
        return f"{name}:{kind}" + (f"={default}" if default else "")

    tables = {
        name: " ".join(map(word, body.split(";")[:-1])) for name, body in re.findall(r"table (\w+) {(.*?)}", text, re.S)
    }
    enums = {name: re.findall(r"\w+", body) for name, body in re.findall(r"enum (\w+) : ubyte {(.*?)}", text, re.S)}
    assert (tables, enums) == (schema.TABLES, schema.ENUMS)
    assert f'file_identifier "{schema.IDENTIFIER.decode()}"' in text


def plain(value, kind):
    """A table of the JSON form or of flatc's, without what the two spell differently."""
    if kind.startswith("["):
        return [plain(item, kind[1:-1]) for item in value]
    if kind in schema.TABLES:
        kinds = {name: member for _, name, member, _ in described(schema.TABLES[kind])}
        return {
            name: plain(it, kinds[name])
            for name, it in value.items()
            if it not in ("", [], 0.0, "symbol", "none") or type(it) is int
        }
    return round(float(value), 5) if kind in ("f32", "f64") else value


@needs_flatc
@pytest.mark.parametrize("name", SAMPLES)
def test_flatc_reads_a_file_and_finds_what_the_json_form_says(name, tmp_path):
    opsmith.save(graph := sample(name), path := tmp_path / "model.osm")
    subprocess.run(["flatc", "--json", "--strict-json", "-o", tmp_path, SCHEMA, "--", path], check=True)
    theirs = json.loads(re.sub(r"\binf\b", "Infinity", path.with_suffix(".json").read_text()))
    ours, content = document_of(graph), path.read_bytes()
    assert theirs["version"] == ours.pop("version") == 1
    for buffer, text in zip(theirs["model"].pop("buffers"), ours.pop("buffers"), strict=True):
        start = theirs["weights"] + buffer.get("offset", 0)
        stored = content[start : start + buffer.get("size", 0)]
        assert (start % 64, stored, bytes(buffer["checksum"])) == (
            0,
            base64.b64decode(text),
            xxhash.xxh3_128_digest(stored),
        )
    del ours["format"]
    assert plain(theirs["model"], "Model") == plain(ours, "Model")


def test_no_changed_bit_changes_the_model(rng):
    content = content_of(graph := sample("stateful"))
    refused = 0
    for position in [*range(80), *rng.integers(len(content), size=60), *range(len(content) - 300, len(content), 7)]:
        changed = bytearray(content)
        changed[position] ^= 1 << rng.integers(8)
        try:
            assert facts(loaded(changed)) == facts(graph)  # it was padding
        except opsmith.Error:
            refused += 1
    assert refused > 100


def test_resealing_lets_a_change_through():
    content = content_of(graph_of(lambda x: x + np.float32(1), np.float32([0])))
    changed = content[:-4] + np.float32(5).tobytes()
    with pytest.raises(opsmith.Error, match="do not match their checksum: the file is damaged"):
        loaded(changed)
    assert opsmith.compile(loaded(resealed(changed)), backends=["ref"])(np.float32([1])) == 6


@pytest.mark.parametrize("length", [8, 40, 500, -64, -1, None])
def test_a_file_of_the_wrong_length_is_refused(length):
    content = content_of(sample("stateful"))
    with pytest.raises(opsmith.Error, match="truncated or damaged"):
        loaded(content[:length] if length else content + b"\0")


def test_a_newer_version_says_so_whatever_else_has_changed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(binary, "VERSION", 2)
        content = content_of(sample("scan"))[:64]
    with pytest.raises(opsmith.Error, match=r"newer format version 2.*upgrade opsmith"):
        loaded(content)


def test_deep_attributes_are_refused():
    model, _ = encoding.encoded(graph_of(ops.relu, np.float32([0])))
    attribute = {"kind": "none"}
    for _ in range(400):
        attribute = {"kind": "tuple", "items": [attribute]}
    model["operators"][0]["attributes"] = [attribute]
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10 * limit)
    try:
        content = binary.header(model)
    finally:
        sys.setrecursionlimit(limit)
    with pytest.raises(opsmith.Error, match="nested too deeply"):
        loaded(content)


def table_of(rows, first=0):
    return np.arange(first, first + rows * 1024, dtype=np.float32).reshape(rows, 1024)


def lookup_in(table):
    return graph_of(lambda index: ops.gather(constant(table, "table"), index, axis=0), np.int64([0]))


@pytest.fixture
def large(tmp_path):
    opsmith.save(lookup_in(table_of(2100)), path := tmp_path / "large.osm")
    return path


def row_of(graph, backend="ref"):
    return opsmith.compile(graph, backends=[backend])(np.int64([7]))[0]


def test_large_weights_are_mapped_and_not_read_until_they_are_needed(large, monkeypatch):
    hashed = []
    monkeypatch.setattr(binary, "checksum", lambda it, own=binary.checksum: hashed.append(len(it)) or own(it))
    graph = opsmith.load(large, inputs={"x0": [1]})
    assert sum(hashed) < 2000
    owner = array = graph.constants()[0].data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap) and array.ctypes.data % 64 == 0
    np.testing.assert_array_equal(row_of(graph), table_of(8)[7])
    assert hashed.count(array.nbytes) == 1


def test_damaged_mapped_weights_are_never_used(large):
    with large.open("r+b") as file:
        file.seek(-5, 2)
        file.write(b"\1")
    graph = opsmith.load(large)
    for use in lambda: row_of(graph), lambda: row_of(graph, "cpu"), lambda: content_of(graph), lambda: row_of(graph):
        with pytest.raises(opsmith.Error, match=r"do not match their checksum: .*large\.osm is damaged"):
            use()


@pytest.mark.posix
def test_a_mapped_file_that_is_cut_short_is_an_error(large):
    graph = opsmith.load(large)
    large.write_bytes(b"")
    with pytest.raises(opsmith.Error, match="cut short after it was opened"):
        row_of(graph)


@pytest.mark.posix
def test_saving_over_a_mapped_file_disturbs_nothing(large):
    unread, content = opsmith.load(large), large.read_bytes()
    running = opsmith.compile(large, backends=["ref"])
    opsmith.save(opsmith.load(large), large)
    assert large.read_bytes() == content
    opsmith.save(lookup_in(table_of(8, first=5)), large)
    np.testing.assert_array_equal([row_of(unread), running(np.int64([7]))[0], row_of(large) - 5], [table_of(8)[7]] * 3)


def test_weights_may_lie_past_four_gigabytes(tmp_path):
    """The file has a hole where the first weights would be, so it takes no room and no time."""
    model, _ = encoding.encoded(Graph({}, {"hole": constant(np.uint8([0, 0])), "far": constant(np.int8([1, 2, 3]))}))
    size = model["types"][0]["shape"][0] = 5 << 30
    far = {"offset": size, "size": 3, "checksum": xxhash.xxh3_128_digest(b"\1\2\3")}
    with (path := tmp_path / "huge.osm").open("wb") as file:
        file.write(binary.header(model | {"buffers": [{"size": size}, far]}))
        file.seek(size, 1)
        file.write(b"\1\2\3")
    graph = opsmith.load(path)
    assert (graph.outputs["hole"].shape, graph.outputs["far"].data.tolist()) == ((size,), [1, 2, 3])


def test_saving_copies_no_weights(tmp_path):
    graph = lookup_in(table_of(4096).T)
    content_of(sample("scan"))  # for the imports
    tracemalloc.start()
    try:
        opsmith.save(graph, tmp_path / "model.osm")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
