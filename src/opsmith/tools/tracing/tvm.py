"""microTVM's function names, and the graph JSON of its graph executor."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opsmith import files
from opsmith.ir.errors import Error

_PREFIX = re.compile(r"tvmgen_(?:(.+?)_(?=fused_)|([^_]+)_)")


def split(function: str) -> tuple[str | None, str]:
    """The module and the rest of `tvmgen_{module}_{rest}`."""
    match = _PREFIX.match(function)
    return (match[1] or match[2], function[match.end() :]) if match else (None, function)


def describe(path: Path, kind: Callable[[str], str]) -> dict[str, Any] | None:
    head = files.head(path)
    if not head.lstrip().startswith(b"{") or not re.search(rb'"op"\s*:\s*"(?:tvm_op|null)"|"list_shape"', head):
        return None
    with files.reading(path) as content:
        try:
            return _described(json.loads(content), kind)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Error(f"it is not a whole microTVM graph: {type(error).__name__}: {error}") from None


def _described(graph: dict[str, Any], kind: Callable[[str], str]) -> dict[str, Any]:
    nodes, shapes, dtypes = graph["nodes"], graph["attrs"]["shape"][1], graph["attrs"]["dltype"][1]
    rows = graph.get("node_row_ptr") or range(len(nodes) + 1)  # where each node's outputs begin among the tensors
    tensors, ops, inputs, module = [], [], [], None
    for number, node in enumerate(nodes):
        outputs = range(rows[number], rows[number + 1])
        for index in outputs:
            bits = int(re.sub(r"\D", "", dtypes[index].partition("x")[0]) or 8)
            size = math.prod(map(int, shapes[index])) * -(-bits // 8)
            tensors.append(
                {"name": node["name"], "index": index, "shape": shapes[index], "dtype": dtypes[index], "size": size}
            )
        if node["op"] != "null":
            attributes = node["attrs"]
            module = module or split(attributes["func_name"])[0]
            layouts = {key: value for key, value in attributes.items() if key.endswith("layout") and value}
            op = {"op_name": kind(attributes["func_name"]), "index": number}
            op |= {"inputs": [rows[source] + output for source, output, *_ in node["inputs"]], "outputs": [*outputs]}
            ops.append(op | {"parameters": {"flatten": attributes.get("flatten_data") == "1", **layouts}})
        elif not re.fullmatch(r"p[0-9]+", node["name"]):  # what TVM calls its weights
            inputs.append(rows[number])
    heads = [rows[source] + output for source, output, *_ in graph["heads"]]
    return {"module": module, "inputs": inputs, "outputs": heads, "tensors": tensors, "ops": ops}
