"""Numbers as text: plain lists, CSV and its relatives, or bracketed lists."""

import math
import re
from decimal import Decimal

import numpy as np

from opsmith.data.fitting import cast, shape_for
from opsmith.files import decode_lines
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, DType, TensorType, is_float

NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,4})?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)
COMMENT = re.compile(r"(^|\s)#(\s.*|$)")  # With the space, so that a spreadsheet's `#N/A` does not hide its row.
# Brackets say nothing that the input's shape does not. Word processors put in the typographic minus.
PLAIN = str.maketrans("[]\N{MINUS SIGN}", "  -")

Rows = dict[int, list[str]]  # The fields of each line that has any, by line number.


def decode_numbers(content: bytes, wanted: TensorType) -> Array:
    rows = _without_header(_split(decode_lines(content)))
    if not rows:
        raise Error("holds no numbers")
    values = [_number(field, line, wanted.dtype) for line, fields in rows.items() for field in fields]
    shape = shape_for(len(values), wanted)
    _check_widths(rows, shape)
    # Python's own integers, since 64 bits do not survive a float.
    return cast(np.array(values, float if is_float(wanted.dtype) else object), wanted.dtype).reshape(shape)


def _split(lines: list[str]) -> Rows:
    """A file has one separator, so that the decimal comma in `1,5;2,5` is not taken for another."""
    lines = [COMMENT.sub("", line).translate(PLAIN) for line in lines]
    text = "\n".join(line.strip() for line in lines).replace(",\t", ",")
    separator = next((mark for mark in ";\t," if mark in text), " +")
    rows = {}
    for number, line in enumerate(lines, 1):
        line = line.strip(" ") if separator == "\t" else line.strip()
        fields = [_unquote(field.strip()) for field in re.split(separator, line)]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            rows[number] = fields
    return rows


def _unquote(field: str) -> str:
    """Only a pair: the halves of `"1,5"` must not pass for numbers."""
    return field[1:-1] if len(field) > 1 and field[0] == field[-1] == '"' else field


def _without_header(rows: Rows) -> Rows:
    """A header names several columns. A lone word could as well be a missing value, such as `NA`."""
    first = next(iter(rows.values()), [])
    if len(set(first)) > 1 and all(field[:1].isalpha() and not NUMBER.fullmatch(field) for field in first):
        return dict(list(rows.items())[1:])
    return rows


def _number(field: str, line: int, dtype: DType) -> float | int:
    if not field:
        raise Error(f"line {line}: a value is missing")
    if not NUMBER.fullmatch(field):
        advice = "write numbers like -1234.5, with one kind of separator, and put '# ' before other text"
        raise Error(f"line {line}: {field[:40]!r} is not a number; {advice}")
    exact = Decimal(field)
    if is_float(dtype):
        if math.isfinite(value := float(field)) or not exact.is_finite():
            return value
    elif exact == exact.to_integral_value():
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low <= exact <= high:
            return int(exact)
    raise Error(f"line {line}: {field[:40]} does not fit in {dtype.name}")


def _check_widths(rows: Rows, shape: tuple[int, ...]) -> None:
    """The right count is not enough: a transposed table has it too, and one with a column too many may."""
    width = len(next(iter(rows.values())))
    for line, fields in rows.items():
        if len(fields) != width:
            raise Error(f"line {line} has {len(fields)} values, but the lines before it have {width}")
    widths = sorted({math.prod(shape[axis:]) for axis in range(len(shape) + 1)})
    if width not in widths:
        raise Error(f"has {width} values on a line, but the shape {list(shape)} takes {' or '.join(map(str, widths))}")
