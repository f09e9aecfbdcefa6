import pytest

from opsmith.data.images import ImageOptions
from opsmith.data.inputs import read_inputs
from opsmith.ir.types import TensorType


@pytest.fixture
def read(tmp_path):
    """Put `content` in a file called `name`, and read it for an input of the given type."""

    def read(name, content, shape, dtype="float32", **image):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        array = read_inputs([str(path)], {"x": TensorType(dtype, shape)}, ImageOptions(**image))["x"]
        assert array.dtype == dtype
        return array

    return read
