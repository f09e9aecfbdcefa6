"""A `MODEL` event as a graph to draw: its inputs, operators and outputs, and what each weighs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opsmith.tools.report.gathering import spelled

_STRUCTURE = {"op_name", "name", "index", "subgraph_idx", "inputs", "outputs", "parameters", "flops", "bytes"}


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: str
    shape: str
    nbytes: int | None
    quantization: str

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Tensor":
        shape, dtype, nbytes = given.get("shape"), str(given.get("dtype", "")), given.get("size")
        is_known = shape is not None and all(isinstance(size, int) and size >= 0 for size in shape)
        if nbytes is None and is_known and dtype in np.sctypeDict:
            nbytes = math.prod(given["shape"]) * np.dtype(dtype).itemsize
        scale, zero_point = given.get("quantization") or (0, 0)
        return cls(
            str(given.get("name", "")),
            dtype,
            "" if shape is None else "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar",
            None if nbytes is None else int(nbytes),
            f"scale {scale:.4g}, zero point {zero_point}" if scale else "",
        )


@dataclass
class Node:
    role: str  # "input", "operator" or "output"
    type: str
    name: str
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    flops: int | None = None
    traffic: int | None = None  # bytes read and written


class ModelGraph:
    """Nodes are numbered so that every edge goes to a higher number."""

    def __init__(self, given: Mapping[str, Any], number: int) -> None:
        self.id = given.get("id")
        self.name = str(given.get("name") or f"Model {number}")
        self.nodes: list[Node] = []
        self.operators: dict[tuple[int, int], int] = {}  # by subgraph and index
        self.edges: dict[tuple[int, int], None] = {}
        self._makers: dict[Tensor, list[int]] = {}  # each part of a concatenation may be written in place

        tensors: dict[tuple[int, int], Tensor] = {}
        shared: dict[tuple[int, str], Tensor] = {}  # one that crosses into a subgraph is listed again there
        for it in given.get("tensors", ()):
            tensor = shared.setdefault((it["index"], it.get("name")), Tensor.of(it))
            tensors[it.get("subgraph_idx", 0), it["index"]] = tensor
        by_name = {it.name: it for it in reversed(tensors.values())}

        def ends(role: str) -> Iterator[tuple[str, Tensor]]:
            for it in given.get(role, ()):
                yield str(it["name"]), by_name.get(it.get("name_long")) or by_name.get(it["name"]) or Tensor.of(it)

        for name, tensor in ends("inputs"):
            self._add(Node("input", "input", name, outputs=[tensor]))
        for op in given.get("ops", ()):
            subgraph = op.get("subgraph_idx", 0)
            # An operand that is left out has the index -1.
            read, made = (
                [tensors[subgraph, index] for index in op.get(role, ()) if (subgraph, index) in tensors]
                for role in ("inputs", "outputs")
            )
            inputs, weights = [it for it in read if it in self._makers], [it for it in read if it not in self._makers]
            counts = (None if op.get(key) is None else int(op[key]) for key in ("flops", "bytes"))
            self.operators[subgraph, op["index"]] = len(self.nodes)
            name = str(op.get("name") or "")
            self._add(Node("operator", str(op["op_name"]), name, inputs, made, weights, _facts(op), *counts))
        for name, tensor in ends("outputs"):
            self._add(Node("output", "output", name, inputs=[tensor]))

    def _add(self, node: Node) -> None:
        number = len(self.nodes)
        self.edges |= {(maker, number): None for it in node.inputs for maker in self._makers.get(it, ())}
        for it in node.outputs:
            self._makers.setdefault(it, []).append(number)
        self.nodes.append(node)


def _facts(op: Mapping[str, Any]) -> list[tuple[str, str]]:
    own = {key: it for key, it in op.items() if key not in _STRUCTURE and not key.endswith(("_types", "_shapes"))}
    return [(key, spelled(key, value)) for key, value in (own | dict(op.get("parameters") or {})).items()]
