"""What the backends say that they can run: of a model's operations, and in general."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opsmith import ops
from opsmith.backends.interface import Backend
from opsmith.ir import dims
from opsmith.ir.builder import GraphBuilder
from opsmith.ir.control import If, Loop
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node
from opsmith.ir.types import TensorType
from opsmith.nnapi import translation
from opsmith.nnapi.codes import OperandType, Version
from opsmith.nnapi.model import Model
from opsmith.runtime import placement


class Support(NamedTuple):
    """Whether an operation can run; and where, or why not."""

    supported: bool
    reason: str

    def __bool__(self) -> bool:
        return self.supported


class Performance(NamedTuple):
    """Relative to Android's own CPU code, lower being better."""

    time: float
    power: float


class Capabilities(NamedTuple):
    """What a HAL version does not report is None."""

    operands: Mapping[OperandType, Performance]
    relaxed: Performance | None
    if_: Performance | None
    while_: Performance | None


# Ranks and not measurements: Android only compares them, to choose a device.
_NATIVE, _SLOW = Performance(0.5, 0.5), Performance(10.0, 10.0)
_NEVER = Performance(*[float(np.finfo(np.float32).max)] * 2)


def answers(model: Model, backends: Sequence[Backend]) -> list[Support]:
    return [_answer(found, backends) for found in translation.survey(model)]


def check_known_operations(model: Model, backends: Sequence[Backend]) -> None:
    """Raises what compiling would, for each operation that need not wait for a request."""
    for found in translation.survey(model):
        if isinstance(found, Graph):
            placement.assign(found, backends)
        elif found is not None:
            raise found


def capabilities(version: Version, backends: Sequence[Backend]) -> Capabilities:
    if version < Version.V1_2:
        types = [OperandType.TENSOR_FLOAT32, OperandType.TENSOR_QUANT8_ASYMM]
    else:
        types = [type for type in OperandType if type.since <= version and type != OperandType.SUBGRAPH]
    operands = {type: _performance(_sample(type).nodes[-1], backends) for type in types}
    relaxed = operands[OperandType.TENSOR_FLOAT32] if version >= Version.V1_1 else None
    if version < Version.V1_3:
        return Capabilities(operands, relaxed, None, None)
    return Capabilities(operands, relaxed, *(_performance(node, backends) for node in _control_samples()))


def _answer(found: Graph | Error | None, backends: Sequence[Backend]) -> Support:
    if found is None:
        return Support(True, "its shapes or parameters come with a request, and the backends are asked then")
    if isinstance(found, Error):
        return Support(False, str(found))
    try:
        assignments = placement.assign(found, backends).values()
    except Error as error:
        return Support(False, " ".join(str(error).split()))
    names = dict.fromkeys(it.backend.name for it in assignments)
    refusals = dict.fromkeys(refusal for it in assignments for refusal in it.refusals)
    where = f"it runs on {' and '.join(names)}" if names else "it needs no computing"
    return Support(True, f"{where} ({'; '.join(refusals)})" if refusals else where)


def _performance(node: Node, backends: Sequence[Backend]) -> Performance:
    backend = next((it for it in backends if it.refusal(node) is None), None)
    return _NEVER if backend is None else _SLOW if backend.is_slow else _NATIVE


def _sample(type: OperandType) -> Graph:
    builder = GraphBuilder()
    x = builder.input("x", type.dtype, (4,))
    builder.output("y", ops.maximum(x, x) if type.dtype.kind != "b" else ops.logical_and(x, x))
    return builder.build()


def _control_samples() -> tuple[Node, Node]:
    body = _sample(OperandType.TENSOR_FLOAT32)
    x, count = body.inputs["x"], dims.symbol("count")
    branch = If(types=(x.type,), condition=1, then=body, otherwise=body)
    types = x.type, TensorType("bool", (count, 0))
    loop = Loop(types=types, unknown=(count,), body=body, carried=1, count=count, limit=2, first=1, again=1)
    return Node(branch, [x]), Node(loop, [x])
