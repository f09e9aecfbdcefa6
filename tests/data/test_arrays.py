import io
import os
import struct

import ml_dtypes
import numpy as np
import pytest

from opsmith.data.arrays import write_npz
from opsmith.ir.errors import Error

TABLE = [[1, 2, 3], [4, 5, 6]]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_any_precision_and_order(read, dtype, order):
    assert read("a.npy", npy(np.array(TABLE, dtype, order=order)), ("batch", 3)).tolist() == TABLE


def test_numpy_files_are_told_by_content(read):
    assert read("a.bin", npy(np.float32(2)), ()).tolist() == 2
    assert read("a", npz(arr_0=np.float32(TABLE)), (2, 3)).tolist() == TABLE


def test_npz_gives_the_array_with_the_inputs_name(read):
    assert read("a.npz", npz(w=np.zeros(3), x=np.ones(3)), (3,)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("content", "dtype", "message"),
    [
        (npy(np.zeros((3, 2))), "float32", r"holds float64\[3, 2\], but the input is float32\[2, 3\]"),
        (npy(np.zeros(6)), "float32", r"holds float64\[6\]"),
        (npy(np.zeros((2, 3), np.uint8)), "float32", "holds uint8"),
        (npy(np.full((2, 3), 0.5)), "int32", "holds float64"),
        (npy(np.full((2, 3), "1")), "float32", "holds str"),
        (npy(np.full((2, 3), -1)), "uint64", "-1 does not fit in uint64"),
        (npy(np.full((2, 3), 1e6)), "float16", "does not fit in float16"),
        (npz(a=np.zeros(1), b=np.zeros(1)), "float32", r"\['a', 'b'\], but none of the inputs \['x'\]"),
        (npz(), "float32", "none of the inputs"),
        (b"1 2 3 4 5 6 7 8", "float32", "not a readable NumPy array"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_refuses_what_does_not_fit(read, content, dtype, message):
    with pytest.raises(Error, match=rf"a\.npy: .*{message}"):
        read("a.npy", content, (2, 3), dtype)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_every_truncation_is_an_error(read, name):
    content = npy(np.float32(TABLE)) if name == "a.npy" else npz(x=np.float32(TABLE))
    for length in range(len(content)):
        with pytest.raises(Error, match=name):
            read(name, content[:length], (2, 3))


def test_header_that_claims_terabytes(read):
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**44,)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    with pytest.raises(Error, match="not a readable NumPy array"):
        read("a.npy", file.getvalue(), ("n",))


@pytest.mark.parametrize("encode", [npy, lambda array: npz(x=array)], ids=["npy", "npz"])
def test_never_unpickles(read, tmp_path, encode):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(Error, match="Python objects"):
        read("a", encode(np.array([Marker()])), (1,))
    assert not (tmp_path / "unpickled").exists()


def test_raw_settles_a_free_dimension(read):
    assert read("a.raw", struct.pack("<6f", 1, 2, 3, 4, 5, 6), ("batch", 3)).tolist() == TABLE
    assert read("A.BIN", b"\x01\x00\xff\xff", (2,), "int16").tolist() == [1, -1]


@pytest.mark.parametrize(
    ("size", "shape", "message"),
    [
        (23, (2, 3), "23 bytes are not a whole number of float32"),
        (48, (2, 3), "holds 12 values, .* takes 6"),
        (20, ("batch", 3), "holds 5 values, .* takes a multiple of 3"),
        (24, ("rows", "columns"), "--shape"),
        (24, ("batch", 0), "holds 6 values"),
    ],
)
def test_raw_of_the_wrong_size(read, size, shape, message):
    with pytest.raises(Error, match=message):
        read("a.raw", bytes(size), shape)


def test_raw_bool_is_zero_or_one(read):
    assert read("a.raw", b"\0\1", (2,), "bool").tolist() == [False, True]
    with pytest.raises(Error, match="a bool is 0 or 1"):
        read("a.raw", b"\0\2", (2,), "bool")


def test_npz_takes_any_tensor_name(tmp_path):
    names = ["file", "allow_pickle", "/layer1/Conv:0", "../up", "a;b c", "名前", "x.npy", ""]
    write_npz(tmp_path / "out.npz", {name: np.array(index) for index, name in enumerate(names)})
    with np.load(tmp_path / "out.npz") as saved:
        assert [(name, saved[name].item()) for name in saved] == [(name, index) for index, name in enumerate(names)]


def test_bfloat16_is_saved_as_float32(tmp_path):
    write_npz(tmp_path / "out.npz", {"y": np.array([1.5, -2], ml_dtypes.bfloat16)})
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["y"], np.float32([1.5, -2]), strict=True)


def test_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.npz"
    path.write_bytes(b"old")
    with pytest.raises(Error, match="cannot hold the name"):
        write_npz(path, {"good": np.zeros(9), "bad\0": np.zeros(9)})
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"old"}


@pytest.mark.parametrize("name", ["absent/out.npz", "folder.npz"])
def test_unwritable_place(tmp_path, name):
    (tmp_path / "folder.npz").mkdir()
    with pytest.raises(Error, match=r"cannot write .*\.npz"):
        write_npz(tmp_path / name, {"y": np.zeros(1)})
    assert [file.name for file in tmp_path.iterdir()] == ["folder.npz"]
