import struct

import gguf
import numpy as np
import pytest

import opsmith
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.checkpoints.gguf_header import TENSOR_TYPES
from opsmith.llm.checkpoints.gguf_writing import write_gguf
from tests.llm.checkpoints.samples import TOKENS, assert_has_blocks, gguf_file


@pytest.fixture
def path(tmp_path):
    return gguf_file(tmp_path / "model.gguf")


def overwrite(path, after, skip, data):
    """Puts `data` at `skip` bytes past the first `after`."""
    content = bytearray(path.read_bytes())
    at = content.index(after) + len(after) + skip
    content[at : at + len(data)] = data
    path.write_bytes(content)


@pytest.mark.parametrize("alignment", [None, 8, 4096])
@pytest.mark.parametrize("version", [2, 3])
def test_keys_and_mixed_tensors_are_read(tmp_path, alignment, version):
    path = gguf_file(tmp_path / "any name", alignment)
    overwrite(path, b"GGUF", 0, bytes([version]))
    checkpoint = open_checkpoint(path)
    assert_has_blocks(checkpoint)
    keys = checkpoint.metadata
    assert [keys[name] for name in ("uint8", "int16", "uint64", "int64")] == [255, -(2**15), 2**64 - 1, -(2**63)]
    assert (keys["float32"], keys["float64"], keys["tokens"], list(keys["scores"])) == (0.25, 0.1, TOKENS, [0.5, -1])
    assert keys["bool"] is True
    assert checkpoint.folder is None


def test_tensors_are_read_only_views_of_the_file(path):
    tensor = open_checkpoint(path).tensors["norm"]
    with path.open("r+b") as file:
        file.seek(path.read_bytes().rindex(tensor.raw.tobytes()))
        file.write(struct.pack("<f", 7))
    assert tensor.decoded()[0] == 7
    assert not tensor.raw.flags.writeable


def test_type_numbers_are_the_gguf_packages():
    assert {int(kind): kind.name.lower() for kind in gguf.GGMLQuantizationType}.items() >= TENSOR_TYPES.items()


def number(value, size=8):
    return value.to_bytes(size, "little")


@pytest.mark.parametrize(
    ("after", "skip", "data", "message"),
    [
        (b"GGUF", 0, number(1, 4), "of version 1; opsmith reads"),
        (b"GGUF", 0, b"\0\0\0\3", "big-endian"),
        (
            b"GGUF",
            4,
            number(10**12),
            r"claims 1,000,000,000,000 tensors at byte 16, but the file has only [\d,]+ bytes",
        ),
        (b"GGUF", 12, number(2**64 - 1), "claims 18,446,744,073,709,551,615 keys"),
        (b"GGUF", 20, number(10**9), "key 1 of 15: it claims 1,000,000,000 bytes at byte 32"),
        (b"tokens", 8, number(10**6), "key 'tokens': it claims 1,000,000 strings"),
        (b"tokens", 25, number(2**63), "key 'tokens': string 2 of 5: it claims 9,223,372,036,854,775,808 bytes"),
        (b"tokens", 4, number(9, 4), "key 'tokens': it is an array of arrays"),
        (b"scores", 8, number(10**6), "key 'scores': it claims 1,000,000 numbers"),
        (b"bool", 0, number(77, 4), "key 'bool': its value has the unknown type 77"),
        (b"uint32", -2, b"16", "key 'uint16': it is listed twice"),
        (b"general.alignment", 4, number(0, 4), "general.alignment must be a power of two, not 0"),
        (b"general.alignment", 4, number(48, 4), "power of two, not 48"),
        (b"matrix", 0, number(900, 4), "tensor 'matrix': it claims 900 axes"),
        (b"matrix", 4, number(48), "tensor 'matrix': rows of 48 values do not divide into q8_0's blocks of 32"),
        (b"matrix", 12, number(0), r"tensor 'matrix': its shape \(0, 64\) holds no values"),
        (b"matrix", 12, number(2**62), r"truncated or damaged.* 'matrix', q8_0 \(4611686018427387904, 64\)"),
        (b"matrix", 20, number(99, 4), r"tensor 'matrix': its weight type is 99 \(unknown\); opsmith reads f32, "),
        (b"matrix", 20, number(15, 4), r"its weight type is 15 \(q8_k\)"),
        (b"matrix", 24, number(7), "its offset 7 is no multiple of the file's alignment, 32"),
        (b"matrix", 24, number(32), r"'matrix' starts at byte \d+, before 'experts' ends at \d+"),
        (b"matrix", 24, number(2**40), "its header claims 1,099,511,6"),
    ],
)
def test_a_false_header_is_refused_with_the_numbers(tmp_path, after, skip, data, message):
    path = gguf_file(tmp_path / "model.gguf", 32)
    overwrite(path, after, skip, data)
    with pytest.raises(opsmith.Error, match=r"model\.gguf: .*" + message):
        open_checkpoint(path)


def test_a_file_cut_anywhere_is_refused(path):
    content = path.read_bytes()
    end = len(content) - 12  # the rest is padding
    for size in range(4, end, 3):
        path.write_bytes(content[:size])
        with pytest.raises(opsmith.Error, match=f"has (only )?{size:,} bytes"):
            open_checkpoint(path)
    path.write_bytes(content[: end - 1])
    with pytest.raises(opsmith.Error, match=f"it has {end - 1:,} bytes, but its header claims {end:,}.*'norm'"):
        open_checkpoint(path)


@pytest.fixture
def parts(tmp_path):
    gguf_file(tmp_path / "model.gguf", split_max_tensors=1)
    return sorted(tmp_path.glob("*-of-00003.gguf"))


def test_a_split_model_opens_from_any_part_or_its_folder(parts):
    for source in (*parts, parts[0].parent):
        checkpoint = open_checkpoint(source)
        assert_has_blocks(checkpoint)
        assert checkpoint.metadata["tokens"] == TOKENS


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda parts: parts[1].unlink(), "1 of its 3 parts are missing, first model-00002-of-00003.gguf"),
        (lambda parts: parts[1].write_bytes(parts[2].read_bytes()), "00002-of-00003.gguf: it says that it is part 3"),
        (lambda parts: parts[1].write_bytes(parts[1].read_bytes()[:-90]), "00002-of-00003.gguf: the file is truncated"),
        (lambda parts: overwrite(parts[0], b"split.tensors.count", 4, b"\4"), "hold 3 tensors, but the first claims 4"),
        (lambda parts: overwrite(parts[0], b"split.count", 4, b"\4"), "one of 4 parts, which must be named like"),
    ],
)
def test_damaged_parts_are_named(parts, damage, message):
    damage(parts)
    with pytest.raises(opsmith.Error, match=message):
        open_checkpoint(parts[0])


def test_a_folder_of_several_models_asks_which(path):
    gguf_file(path.with_name("other.gguf"))
    with pytest.raises(opsmith.Error, match=r"2 GGUF models; name one: model\.gguf, other\.gguf"):
        open_checkpoint(path.parent)


def test_the_gguf_package_reads_what_is_written(path, tmp_path):
    source = open_checkpoint(path)
    keys = {"count": 7, "negative": -1, "large": 2**40, "real": 0.5, "flag": True, "text": "é", "id": np.uint16(3)}
    keys |= {"tokens": TOKENS, "flags": [True, False], "counts": [1, 2], "scores": np.array([1.5], np.float32)}
    with (tmp_path / "out.gguf").open("wb") as file:
        write_gguf(file, keys, source.tensors)
    reader = gguf.GGUFReader(tmp_path / "out.gguf")
    assert {key: reader.fields[key].contents() for key in keys} == keys | {"scores": [1.5]}
    assert [reader.fields[key].types[-1].name for key in keys] == [
        *("UINT32", "INT32", "INT64", "FLOAT32", "BOOL", "STRING", "UINT16"),
        *("STRING", "BOOL", "INT32", "FLOAT32"),
    ]
    for ours, theirs in zip(reader.tensors, gguf.GGUFReader(path).tensors, strict=True):
        assert (ours.name, ours.tensor_type, list(ours.shape)) == (theirs.name, theirs.tensor_type, list(theirs.shape))
        np.testing.assert_array_equal(ours.data, theirs.data)
