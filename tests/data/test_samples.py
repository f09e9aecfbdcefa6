import io
import itertools
import os
import pickle
import struct
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from opsmith import Error, Quantization, TensorType
from opsmith.data.images import ImageOptions
from opsmith.data.progress import progress
from opsmith.data.samples import Samples

ONE = {"x": TensorType("float32", ("batch", 2, 3))}
TWO = {"a": TensorType("float32", (1, 2)), "b": TensorType("int64", (1, "length"))}
PICTURE = {"x": TensorType("float32", (1, 3, 2, 2))}
ROWS = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()


def values(samples, name="x"):
    return [sample[name].tolist() for sample in samples]


def saved(name, save=np.save, *arrays, **named):
    save(name, *arrays, **named)
    return name


def folder_of(save, suffix):
    for number, row in enumerate(ROWS):
        save(f"set/{number}{suffix}", row)
    return "set"


def reusing_one_buffer():
    buffer = np.empty((1, 2, 3), np.float32)
    for buffer[0] in ROWS:
        yield {"x": buffer}


class ShuffledEachTime:
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(np.roll(ROWS, self.passes - 1, 0))


SOURCES = {
    "dicts": lambda: [{"x": row[None]} for row in ROWS],
    "bare arrays without a batch": lambda: list(ROWS.astype(np.float64)),
    "Python's integers": lambda: ROWS.astype(int).tolist(),
    "lists in the inputs' order": lambda: ([row[None]] for row in ROWS),
    "a generator that reuses its buffer": reusing_one_buffer,
    "a loader that shuffles": ShuffledEachTime,
    "a stack": lambda: ROWS,
    "a dict of stacks": lambda: {"x": ROWS[:, None]},
    "other samples": lambda: Samples(iter(ROWS), ONE),
    "npy": lambda: saved("a.npy", np.save, ROWS.astype(">f8")),
    "column-major npz": lambda: saved("a.npz", np.savez, x=np.asfortranarray(ROWS)),
    "compressed npz": lambda: Path(saved("a.npz", np.savez_compressed, images=ROWS)),
    "npz with an array a sample": lambda: saved("a.npz", np.savez, *ROWS),
    "folder of npy": lambda: folder_of(np.save, ".npy"),
    "folder of npz": lambda: folder_of(np.savez, ".npz"),
    "folder of raw": lambda: folder_of(lambda name, row: row.tofile(name), ".raw"),
    "folder of text": lambda: folder_of(np.savetxt, ".txt"),
    "list of files": lambda: sorted(Path(folder_of(np.save, ".npy")).iterdir()),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_samples_in_every_pass(kind):
    samples = Samples(SOURCES[kind](), ONE)
    assert values(itertools.islice(samples, 2)) == ROWS[:2, None].tolist()
    assert values(samples) == values(samples) == ROWS[:, None].tolist()
    assert {sample["x"].dtype.name for sample in samples} == {"float32"}
    assert samples.count == 4


def test_passes_over_an_iterator_may_overlap_and_shapes_vary():
    types = {"x": TensorType("bfloat16", ("n",)), "s": TensorType("int32", ())}
    samples = Samples(({"x": np.arange(n, dtype=ml_dtypes.bfloat16), "s": n} for n in (2, 0, 3)), types)
    pairs = [(one["x"].tolist(), other["s"].item()) for one, other in zip(samples, samples, strict=True)]
    assert pairs == [([0, 1], 2), ([], 0), ([0, 1, 2], 3)]


def test_fixed_batch_takes_rows_together():
    assert values(Samples(ROWS, {"x": TensorType("float32", (2, 2, 3))})) == [ROWS[:2].tolist(), ROWS[2:].tolist()]


def test_file_in_a_folder_that_fits_is_one_sample():
    np.save("set/speech.npy", ROWS)
    assert values(Samples("set", ONE)) == [ROWS.tolist()]


def test_archive_for_several_inputs_notes_its_labels():
    np.savez("a.npz", b=[[1, 2, 3], [4, 5, 6]], a=[[0.5, 1], [2, 3]], labels=[0, 1])
    with pytest.warns(UserWarning, match="passed over.*labels"):
        samples = Samples("a.npz", TWO)
    assert (values(samples, "a"), values(samples, "b")) == ([[[0.5, 1]], [[2, 3]]], [[[1, 2, 3]], [[4, 5, 6]]])


def test_real_values_are_quantized():
    assert values(Samples([[1.0, -2.0]], {"x": TensorType("int8", (2,), Quantization(0.5, 1))})) == [[3, -3]]


@pytest.mark.posix
def test_folder_of_pictures_at_any_depth_with_strays():
    Path("set/cats").mkdir()
    Path("set/.thumbnails").mkdir()
    Path("set/cats/up").symlink_to("..")
    Image.new("L", (5, 4), 51).save("set/cats/B.PNG")
    Image.new("RGBA", (1, 1), (255, 0, 0, 0)).save("set/dog.png")
    for stray in ".DS_Store", "._dog.png", "labels.txt", ".thumbnails/dog.png":
        Path("set", stray).write_text("0 1")
    with pytest.warns(UserWarning, match=r"passed over.*\.DS_Store, \._dog.png, \.thumbnails, cats.up, labels.txt"):
        samples = Samples("set", PICTURE, ImageOptions(mean=(0.2,), std=(0.5,)))
    np.testing.assert_allclose(values(samples), [np.zeros((1, 3, 2, 2)), np.full((1, 3, 2, 2), 1.6)], atol=1e-6)


def test_pictures_are_gathered_for_a_fixed_batch():
    for shade in 1, 2, 3:
        Image.new("L", (1, 1), shade).save(f"set/{shade}.png")
    samples = Samples("set", {"x": TensorType("uint8", (2, 1, 1, 1))})
    assert (samples.count, [sample["x"].ravel().tolist() for sample in samples]) == (2, [[1, 2], [3, 1]])


def test_cmyk_picture_is_read_through_its_profile():
    """A profile in which every ink but black prints as a grey of lightness 50, which is 119 in sRGB."""
    ramp, unit = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table = (
        b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + unit + ramp * 4 + bytes([128, 128, 128, 0, 128, 128] * 8) + ramp * 3
    )
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp").ljust(128, b"\0")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    for name, given in ("good", profile), ("spoilt", profile[:50]):
        Image.new("CMYK", (1, 1), (255, 0, 0, 0)).save(f"set/{name}.tif", icc_profile=given)
    pixels = values(Samples("set", {"x": TensorType("uint8", (1, 3, 1, 1))}))
    np.testing.assert_allclose(np.squeeze(pixels), [[119] * 3, [0, 255, 255]], atol=1)


LISTS = {
    "plain": "1,7,set/b 1.raw\n0,3,set/a0.raw\n0,7,set/b0.raw\n1,3,set/a1.raw",
    "spaced": "\n0, 0, set/a0.raw \n\n0 ,\t1 , set/b0.raw\n1, 0, set/a1.raw\n1, 1, set/b 1.raw\n\n",
    "Windows": "\ufeff0,0,set\\a0.raw\r\n0,1,set\\b0.raw\r\n1,0,set\\a1.raw\r\n1,1,set\\b 1.raw\r\n",
    "spreadsheet": 'Title;;\npass;id\n0;0;set/a0.raw;\n0;1;set/b0.raw;\n;;\n1.0;0;set/a1.raw\n"1";1;"set/b 1.raw"',
    "tabs": "# made today\n0\t0\tset/a0.raw\n0\t1\tset/b0.raw\n1\t0\tset/a1.raw\n1\t1\tset/b 1.raw",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", LISTS)
def test_arm_nn_list(kind, encoding, tmp_path, monkeypatch):
    Path("set/a0.raw").write_text("0.5\r\n-1e1 ", encoding=encoding)
    np.float32([2, 3]).tofile("set/a1.raw")
    Path("set/b0.raw").write_text("1 2 3")
    Path("set/b 1.raw").write_text("\ufeff4", encoding="utf-8")
    Path("list.csv").write_bytes(LISTS[kind].encode(encoding).replace(b"\xff\xfe\xff\xfe", b"\xff\xfe"))
    monkeypatch.chdir("set")
    samples = Samples(tmp_path / "list.csv", TWO)
    assert (values(samples, "a"), values(samples, "b")) == ([[[0.5, -10]], [[2, 3]]], [[[1, 2, 3]], [[4]]])


def test_inputs_that_are_named_after_binding_ids_get_their_own_files():
    for name, text in ("a.csv", "0,0,a.raw\n0,256,b.raw"), ("a.raw", "1"), ("b.raw", "2"):
        Path(name).write_text(text)
    [sample] = Samples("a.csv", dict.fromkeys(["256", "0"], TensorType("float32", (1,))))
    assert (sample["0"].item(), sample["256"].item()) == (1, 2)


def as_bytes(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


SPOILT = ROWS.copy()
SPOILT[2, 1, 0] = np.nan
PNG = as_bytes(lambda file: Image.effect_noise((40, 40), 50).save(file, "PNG"))
BAD_FILES = {
    "missing": ("nothing", {}, ONE, "cannot read nothing"),
    "empty folder": ("set", {}, ONE, "set: holds no samples"),
    "only strays": ("set", {"set/.DS_Store": b"", "set/notes.txt": b"My 3 cats"}, ONE, "no samples.*DS_Store, notes"),
    "shape": ("set", {"set/a.npy": as_bytes(np.save, ROWS.T)}, ONE, r"a.npy: holds float32\[3, 2, 4\], but"),
    "type": ("a.npy", {"a.npy": as_bytes(np.save, ROWS.astype("u1"))}, ONE, "a.npy, sample 0: holds uint8"),
    "NaN": ("a.npz", {"a.npz": as_bytes(np.savez, x=SPOILT)}, ONE, r"a.npz, sample 2: holds NaN at \[0, 1, 0\]"),
    "NaN as text": ("set", {"set/a.raw": b"nan " * 6}, ONE, "a.raw: holds NaN"),
    "infinity": ("set", {"set/a.txt": b"1 2 3 4 5 inf"}, ONE, "a.txt: holds infinity"),
    "overflow": ("set", {"set/a.txt": b"1 2 3 4 5 1e60"}, ONE, "a.txt: .*does not fit"),
    "no rows": ("a.npz", {"a.npz": as_bytes(np.savez, x=ROWS[:0])}, ONE, "a.npz: holds no samples"),
    "cut short": ("a.npy", {"a.npy": as_bytes(np.save, ROWS)[:-1]}, ONE, "a.npy, sample 3: .*ends early"),
    "not an archive": ("a.npz", {"a.npz": b"PK"}, ONE, "a.npz: not a readable"),
    "objects": ("a.npz", {"a.npz": as_bytes(np.savez, x=np.array([Trap()]))}, ONE, "a.npz: .*unsafe"),
    "pickle": ("set", {"set/a.npy": pickle.dumps(Trap())}, ONE, "a.npy: not a readable"),
    "uneven": ("a.npz", {"a.npz": as_bytes(np.savez, a=np.ones((3, 2)), b=[[1], [2]])}, TWO, "different numbers"),
    "other names": ("a.npz", {"a.npz": as_bytes(np.savez, a=ROWS)}, TWO, r"a.npz: holds the arrays \['a'\]"),
    "picture for two": ("set", {"set/a.png": PNG}, TWO, "a.png: is for one input"),
    "half a picture": ("set", {"set/a.png": PNG, "set/b.png": PNG[:200]}, PICTURE, "b.png: not a readable image"),
    "no picture": ("set", {"set/a.jpg": b"<h1>404</h1>"}, PICTURE, "a.jpg: not an image"),
    "empty picture": ("set", {"set/a.jpg": b""}, PICTURE, "a.jpg: the file is empty"),
    "empty list": ("a.csv", {"a.csv": b"pass,binding,path\n"}, ONE, "a.csv: lists no samples"),
    "short row": ("a.csv", {"a.csv": b"0,a.raw"}, ONE, "a.csv: line 1: '0,a.raw' is not"),
    "error cell": ("a.csv", {"a.csv": b"0,0,a.csv\n#N/A,0,a.csv"}, ONE, "line 2: '#N/A,0,a.csv' is not"),
    "lost file": ("a.csv", {"a.csv": b"\n0,0,a.raw"}, ONE, "a.csv: line 2: there is no file 'a.raw'"),
    "repeated pass": ("a.csv", {"a.csv": b"0,0,a.csv\n0,0,a.csv"}, ONE, "line 2: pass 0 already has"),
    "half a pass": ("a.csv", {"a.csv": b"0,0,a.csv\n1,1,a.csv"}, TWO, "pass 0 has no file for the input 'b'"),
    "extra binding": ("a.csv", {"a.csv": b"0,0,a.csv\n0,1,a.csv"}, ONE, r"binding ids \[0, 1\]"),
    "few values": ("a.csv", {"a.csv": b"0,0,a.raw", "a.raw": b"1 2 3 4"}, ONE, "a.raw: holds 4 values"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_file_is_named(kind):
    source, files, types, message = BAD_FILES[kind]
    for name, content in files.items():
        Path(name).write_bytes(content)
    with pytest.raises(Error, match=message):
        list(Samples(source, types))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no samples"),
        (iter(()), "no samples"),
        (7, "not int"),
        ([{"y": ROWS}], "sample 0: 'x' is missing, and there is no input 'y'"),
        ([(ROWS, 3)], "leave out any labels"),
        ([ROWS, ROWS.T], "sample 1: input 'x': holds float32"),
        ([None], "sample 0: input 'x'"),
    ],
)
def test_bad_iterable(source, message):
    with pytest.raises(Error, match=message):
        list(Samples(source, ONE))


def test_iterator_that_failed_does_not_seem_shorter_afterwards():
    samples = Samples(iter(SPOILT), ONE)
    for _ in range(2):
        with pytest.raises(Error, match="sample 2: input 'x': holds NaN"):
            list(samples)


@pytest.mark.parametrize("kind", ["npy", "compressed", "iterator"])
def test_memory_is_flat(kind):
    stack = np.zeros((200, 25_000), np.float32)
    if kind == "iterator":
        source = (row.copy() for row in stack)
    else:
        source = saved("a.npy", np.save, stack) if kind == "npy" else saved("a.npz", np.savez_compressed, stack)
    tracemalloc.start()
    try:
        samples = Samples(source, {"x": TensorType("float32", (1, 25_000))})
        assert [sum(1 for _ in samples) for _ in range(2)] == [200, 200]
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    assert values(progress(Samples(ROWS, ONE), "[b]Reading")) == ROWS[:, None].tolist()
    assert ("[b]Reading" in stream.getvalue() and "4/4" in stream.getvalue()) if is_terminal else not stream.getvalue()
