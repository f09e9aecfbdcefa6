import dataclasses
import re
from typing import Literal

import numpy as np
import pytest

from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator

n = dims.symbol("n")


class Sample(Operator, register=False):
    count: int = 1
    scale: float = 1.0
    flag: bool = False
    text: str = ""
    mode: Literal["near", "far"] = "near"
    bits: Literal[1, 8] = 8
    axes: tuple[int, ...] | None = None
    pads: tuple[tuple[Dim, Dim], ...] = ()


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("count", np.int64(3), 3),
        ("count", np.array(3), 3),
        ("scale", 2, 2.0),
        ("scale", np.float32(0.5), 0.5),
        ("flag", 1, True),
        ("flag", np.False_, False),
        ("mode", np.str_("far"), "far"),
        ("bits", True, 1),
        ("axes", None, None),
        ("axes", [], ()),
        ("axes", range(2), (0, 1)),
        ("axes", np.array([2, -1]), (2, -1)),
        ("axes", [np.int32(2)], (2,)),
        ("pads", [[n, 1], np.array([0, 2])], ((n, 1), (0, 2))),
    ],
)
def test_a_value_takes_its_plain_hashable_form(name, given, kept):
    op, plain = Sample(**{name: given}), Sample(**{name: kept})
    assert repr(getattr(op, name)) == repr(kept)
    assert (op, hash(op)) == (plain, hash(plain))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("count", 1.5, "int"),
        ("count", "1", "int"),
        ("count", None, "int"),
        ("count", n, "int"),
        ("count", np.array([1]), "int"),
        ("scale", "1.0", "float"),
        ("scale", 10**400, "float"),
        ("flag", "yes", "bool"),
        ("text", b"bytes", "str"),
        ("mode", "middle", "'near' | 'far'"),
        ("axes", 1.5, "tuple[int, ...] | None"),
        ("axes", "12", "tuple[int, ...] | None"),
        ("axes", [1, 2.5], "tuple[int, ...] | None"),
        ("pads", [(1, 2, 3)], "tuple[tuple[int, int], ...]"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_value_is_refused_with_what_was_expected(name, given, expected):
    with pytest.raises(Error, match=re.escape(f"Sample attribute {name!r} must be {expected}, not {given!r}")):
        Sample(**{name: given})


def test_an_operator_never_changes_and_a_replacement_is_checked():
    op = Sample(count=2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.count = 3
    assert op.replace(axes=[1]) == Sample(count=2, axes=(1,)) != op
    with pytest.raises(Error, match="must be int"):
        op.replace(count=0.5)


def test_free_sizes_in_attributes_are_found_and_filled_in():
    op = Sample(pads=[(0, n // 2)])
    filled = op.sized({"n": 7})
    assert (op.is_symbolic, filled.is_symbolic, filled) == (True, False, Sample(pads=[(0, 3)]))


@pytest.mark.parametrize("annotation", [list[int], list, dict, np.ndarray, tuple, tuple[list, ...], int | list])
def test_an_attribute_that_could_change_is_refused_with_its_class(annotation):
    with pytest.raises(Error, match=r"Bad attribute 'sizes' cannot be .*tuple\[int, ...\]"):
        type("Bad", (Operator,), {"__annotations__": {"sizes": annotation}, "sizes": [1]}, register=False)


def test_an_attribute_needs_its_annotation():
    class Bare(Operator, register=False):
        alpha = 1.0

    with pytest.raises(Error, match="no attribute 'alpha', since it has no type annotation"):
        Bare(alpha=2)
