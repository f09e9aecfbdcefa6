from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import opsmith
from opsmith.formats.onnx.tensors import TensorReader
from opsmith.ir.types import ALL_DTYPES, NARROW
from tests.formats.models import Builder, load, normal

WEIGHT = normal(2, 3)


def holding(tensor):
    builder = Builder()
    builder.initializers.append(tensor)
    return builder.model(tensor.name)


def external(folder, location="weights.bin", **entries):
    """The path of a model in `folder` whose one tensor lies in another file."""
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2, 3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True, parents=True)
    (folder / "model.onnx").write_bytes(holding(tensor).SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("name", ALL_DTYPES)
def test_every_element_type(name, raw):
    array = np.array([[0, 1, -3], [100, 7, -1]]).astype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, array.shape, array.ravel())
    data = load(holding(tensor)).outputs["w"].data
    assert (data.dtype, data.shape, data.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("count", [0, 1, 6, 7])
@pytest.mark.parametrize("name", NARROW)
def test_narrow_types_are_unpacked(name, count, raw):
    array = np.array([1, 2, 3, 1, 4, 6, 2][:count], np.float32).astype(getattr(ml_dtypes, name))
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, array.shape, array)
    data = load(holding(tensor)).outputs["w"].data
    assert (data.dtype, data.shape, data.tobytes()) == (array.dtype, array.shape, array.tobytes())


def sparse(places):
    values, indices = map(numpy_helper.from_array, (np.float32([5, 7]), np.int64(places)))
    return TensorReader(Path("model.onnx")).sparse(helper.make_sparse_tensor(values, indices, [2, 3]))


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_tensor(places):
    assert sparse(places).tolist() == [[0, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize("places", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1], [[0], [1]]])
def test_a_sparse_tensor_with_wrong_indices(places):
    with pytest.raises(opsmith.Error, match="sparse float32"):
        sparse(places)


def test_any_byte_but_zero_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[2], raw_data=b"\0\x07")
    assert load(holding(tensor)).outputs["w"].data.tobytes() == b"\0\1"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"dims": [2, 3], "raw_data": bytes(20)}, r"float32\[2, 3\] takes 24 bytes, but there are 20"),
        ({"dims": [2], "float_data": [1, 2, 3]}, "takes 8 bytes, but there are 12"),
        ({"dims": [2], "int64_data": [1]}, "takes 8 bytes, but there are 0"),
        ({"dims": [-2, -3], "raw_data": bytes(24)}, "not -2"),
        ({"dims": [2**40, 2**40, 0]}, "too large"),
        ({"dims": [1] * 70, "raw_data": bytes(4)}, "70 axes"),
        ({"data_type": 999}, "999 is not the number of an element type"),
    ],
)
def test_damaged_tensors(fields, complaint):
    with pytest.raises(opsmith.Error, match=f"model.onnx: tensor 'w': .*{complaint}"):
        load(holding(TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields})))


@pytest.mark.parametrize("entries", [{}, {"offset": 8, "length": 24}, {"offset": 3}], ids=str)
def test_external_data(tmp_path, entries):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(bytes(entries.get("offset", 0)) + WEIGHT.tobytes() + b"more")
    data = opsmith.load(external(tmp_path, "data/w", **entries)).outputs["w"].data
    np.testing.assert_array_equal(data, WEIGHT)
    assert data.flags.aligned


@pytest.mark.posix
def test_links_in_a_hugging_face_cache(tmp_path):
    external(tmp_path / "blobs").rename(tmp_path / "blobs/aa")
    (tmp_path / "blobs/bb").write_bytes(WEIGHT.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/aa")
    (snapshot / "weights.bin").symlink_to("../../blobs/bb")
    np.testing.assert_array_equal(opsmith.load(snapshot / "model.onnx").outputs["w"].data, WEIGHT)


@pytest.mark.parametrize("location", ["../outside", "a/../../outside", "{root}/outside", "link"])
@pytest.mark.posix
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    path = external(tmp_path / "model", location.format(root=tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    with pytest.raises(opsmith.Error, match="outside the model's folder"):
        opsmith.load(path)


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"offset": 4}, "ends at byte 28 of 'weights.bin', which has only 24"),
        ({"length": 20}, "takes 24 bytes, but there are 20"),
        ({"offset": -4}, "offset .* not '-4'"),
        ({"length": "many"}, "length .* not 'many'"),
        ({"location": "absent.bin"}, "absent.bin, but there is no such file"),
        ({"location": "."}, "no such file"),
        ({"location": ""}, "no usable location"),
        ({"location": "empty.bin"}, "which has only 0"),
    ],
)
def test_damaged_external_data(tmp_path, entries, complaint):
    (tmp_path / "weights.bin").write_bytes(WEIGHT.tobytes())
    (tmp_path / "empty.bin").touch()
    with pytest.raises(opsmith.Error, match=f"tensor 'w': .*{complaint}"):
        opsmith.load(external(tmp_path, **entries))
