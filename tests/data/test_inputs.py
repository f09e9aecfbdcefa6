from pathlib import Path

import numpy as np
import pytest

from opsmith.data.inputs import read_inputs
from opsmith.ir.errors import Error
from opsmith.ir.types import TensorType

SCALAR = TensorType("float32", ())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("one.txt").write_text("1")
    Path("rate=2.txt").write_text("2")
    np.savez("both.npz", a=3.0, b=4.0, unrelated="text")


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["rate=2.txt"], {"a": 2}),
        (["b=one.txt", "a=rate=2.txt"], {"a": 2, "b": 1}),
        (["a=b=one.txt", "a=one.txt"], {"a": 1, "a=b": 1}),
        (["both.npz", "c=one.txt"], {"a": 3, "b": 4, "c": 1}),
        (["a=one.txt", "b=both.npz"], {"a": 1, "b": 4}),
    ],
)
def test_files_find_their_inputs(sources, expected):
    assert read_inputs(sources, dict.fromkeys(expected, SCALAR)) == expected


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["one.txt"], r"one.txt: the model's inputs are \['a', 'b'\]; say which"),
        (["c=one.txt"], r"'c=one.txt' is neither a file nor .* \['a', 'b'\]"),
        (["both.npz", "a=one.txt"], "one.txt: the input 'a' is given twice"),
        (["a=absent.txt"], "cannot read absent.txt: No such file"),
        (["a=."], r"cannot read \."),
    ],
)
def test_files_that_find_none(sources, message):
    with pytest.raises(Error, match=message):
        read_inputs(sources, {"a": SCALAR, "b": SCALAR})
