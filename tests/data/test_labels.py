import pytest

from opsmith.data.labels import read_labels
from opsmith.ir.errors import Error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
def test_each_line_is_a_class(tmp_path, encoding, newline):
    path = tmp_path / "labels.txt"
    path.write_bytes(newline.join(["tench, Tinca tinca ", "", "café #1", "form\ffeed", "", ""]).encode(encoding))
    assert read_labels(path) == ["tench, Tinca tinca", "", "café #1", "form\ffeed"]


@pytest.mark.parametrize(("content", "message"), [(b"\n \n", "holds no labels"), (b"caf\xe9", "not UTF-8")])
def test_unusable_file(tmp_path, content, message):
    path = tmp_path / "labels.txt"
    path.write_bytes(content)
    with pytest.raises(Error, match=rf"labels\.txt: {message}"):
        read_labels(path)
