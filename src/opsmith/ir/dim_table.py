"""JSON for data that holds dimensions.

Each distinct expression is written once, in a table: spelt out, expressions can double in length with every layer.
"""

import json
from typing import Any

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr


def dumps(data: Any) -> str:
    """`data` is made of lists, tuples, numbers, text and dimensions; not of dicts."""
    rows: list[str] = []  # each after those that it mentions
    numbers: dict[Expr, int] = {}

    def reference(dim: Expr) -> dict[str, int]:
        for part in dims.inner_first(dim, numbers) if dim not in numbers else ():
            rows.append(json.dumps(part.terms, default=reference))
            numbers[part] = len(rows) - 1
        return {"row": numbers[dim]}

    body = json.dumps(data, default=reference)
    return "\n".join([*rows, body])


def loads(text: str) -> Any:
    """What `dumps` was given, with tuples for its lists."""
    found: list[Dim] = []

    def parse(line: str) -> Any:
        return _frozen(json.loads(line, object_hook=lambda reference: found[reference["row"]]))

    *rows, body = text.split("\n")
    for row in rows:
        found.append(dims.settled(Expr(parse(row))))
    return parse(body)


def _frozen(item: Any) -> Any:
    return tuple(map(_frozen, item)) if isinstance(item, list) else item
