"""Builds branches and loops from functions that read their bodies, for any format.

A body is read on the outer graph's own values, so their shape arithmetic folds inside it too. It is cut loose after.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opsmith.formats.ordering import WiringError
from opsmith.ir import dims, measures
from opsmith.ir.conditions import Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.control import If, Loop, Require
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Earlier, Graph, Node, Value, ancestors, constant, detached, numbered
from opsmith.ir.types import BOOL, TensorType

ENDLESS = 2**63 - 1
_MOST_COUNTED = 2**31  # a higher limit only means "no limit", so nothing is sized by it

Branch = Callable[[], Sequence[Value]]
# From the iteration's number and the carried values: whether to go on, then the carried and the stacked values.
Body = Callable[[Dim, Sequence[Value]], tuple[Dim, Sequence[Value]]]


@dataclass(frozen=True)
class _Draft:
    """A subgraph that still reads outer values."""

    outputs: Sequence[Value]
    sizes: dict[str, Value]
    rules: list[Rule]
    nodes: Sequence[Node]
    captured: list[Value]

    @classmethod
    def of(cls, read: Branch, own: Collection[Value] = ()) -> "_Draft":
        outer = Earlier()
        with measures.measuring() as inner:
            outputs = read()
        nodes = ancestors([*outputs, *inner.sizes.values()], outer, inner.sizes)
        used = dict.fromkeys([*(value for node in nodes for value in node.inputs), *outputs])
        captured = [value for value in used if value in outer and value.data is None and value not in own]
        return cls(outputs, inner.sizes, inner.rules, nodes, captured)

    def ranked_like(self, others: Sequence[TensorType]) -> "_Draft":
        """An empty tensor, such as `torch.empty(0)` for no detections, takes the rank of the other branch's result."""

        def ranked(y: Value, other: TensorType) -> Value:
            if y.rank == other.rank or y.type.size != 0 or other.size == 0 or not other.rank:
                return y
            shape = [size if isinstance(size, int) else 0 for size in other.shape]
            return constant(np.empty(shape if 0 in shape else [0, *shape[1:]], y.dtype))

        return replace(self, outputs=list(map(ranked, self.outputs, others)))

    def graph(self, inputs: Sequence[Value]) -> Graph:
        copies = detached(self.nodes, inputs)
        outputs, sizes = [copies.get(y, y) for y in self.outputs], {n: copies[y] for n, y in self.sizes.items()}
        return Graph(numbered(copies[x] for x in inputs), numbered(outputs), sizes=sizes, rules=self.rules)


def branch(condition: Dim, then: Branch, otherwise: Branch) -> Sequence[Value]:
    """The results of `then` where `condition` is not zero, else those of `otherwise`."""
    if isinstance(condition, int):
        return then() if condition else otherwise()
    drafts: list[_Draft] = []
    for read, other, is_other in (then, otherwise, 1 - condition), (otherwise, then, condition):
        try:
            drafts.append(_Draft.of(read))
        except (UnsupportedError, WiringError):
            raise
        except Error as error:
            # It may well be a branch for other sizes, which these never take.
            return _only(other, is_other, f"it takes a branch that cannot run: {error}")
    first, second = ([y.type for y in draft.outputs] for draft in drafts)
    if len(first) != len(second) or any(a.dtype != b.dtype for a, b in zip(first, second, strict=True)):
        raise Error(f"one branch gives {_listed(first)}, and the other {_listed(second)}")
    drafts = [drafts[0].ranked_like(second), drafts[1].ranked_like(first)]
    first, second = ([y.type for y in draft.outputs] for draft in drafts)
    if any(a.rank != b.rank for a, b in zip(first, second, strict=True)):
        # PyTorch writes a squeeze of a free axis so, and means the first branch.
        complaint = f"its second branch is not supported: it gives {_listed(second)} and the first {_listed(first)}"
        return _only(then, condition, f"{complaint}, but a rank must be known when the model is read")
    inner = {*drafts[0].sizes, *drafts[1].sizes}
    unknown: dict[tuple[Dim, Dim], Expr] = {}

    def either(a: Dim, b: Dim) -> Dim:
        return a if a == b and inner.isdisjoint(dims.symbols(a)) else unknown.setdefault((a, b), measures.fresh())

    types = [
        _outside(a.joined(b), inner) if isinstance(a, ContainerType) else a.with_shape(map(either, a.shape, b.shape))
        for a, b in zip(first, second, strict=True)
    ]
    inputs = list(dict.fromkeys(value for draft in drafts for value in draft.captured))
    graphs = [draft.graph(inputs) for draft in drafts]
    op = If(condition=condition, then=graphs[0], otherwise=graphs[1], types=tuple(types), unknown=(*unknown.values(),))
    return measures.define(Node(op, inputs))


def _only(read: Branch, is_taken: Dim, complaint: str) -> Sequence[Value]:
    """One branch, inline. Its guard is a rule of the graph, so that it speaks before the branch's own rules do."""
    guard = Node(Require(truth=is_taken, complaint=complaint), [constant(True)])
    measures.current().rules += (Rule(guard.label, condition) for condition in guard.conditions)
    return read()


def repeat(limit: Dim, first: Dim, initial: Sequence[Value], body: Body) -> Sequence[Value]:
    """The carried values after the last iteration, then the stacks."""
    count = measures.fresh()
    carried, unknown = [x.type for x in initial], [count]
    while True:
        state, (draft, again) = _iteration(body, count, carried)
        loosened = [_loosened(old, y.type, unknown) for old, y in zip(carried, draft.outputs, strict=False)]
        varying = {*draft.sizes, *map(str, unknown)}
        loosened = [_outside(type, varying) if isinstance(type, ContainerType) else type for type in loosened]
        if loosened == carried:
            break
        carried = loosened
    if any(isinstance(y.type, ContainerType) for y in draft.outputs[len(carried) :]):
        raise Error("only tensors can be stacked")

    def outside(size: Dim) -> Dim:
        if varying.isdisjoint(dims.symbols(size)):
            return size
        unknown.append(measures.fresh())
        return unknown[-1]

    is_counted = first == again == 1 and dims.typical(limit) < _MOST_COUNTED
    length = limit if is_counted else count
    stacks = [y.type.with_shape((length, *map(outside, y.shape))) for y in draft.outputs[len(carried) :]]
    op = Loop(
        body=draft.graph([*state, *draft.captured]),
        carried=len(carried),
        count=count,
        limit=limit,
        first=first,
        again=again,
        types=(*carried, *stacks, TensorType(BOOL, (count, 0))),
        unknown=tuple(unknown),
    )
    return measures.define(Node(op, [*initial, *draft.captured]))[:-1]


def _iteration(body: Body, count: Dim, carried: Sequence[TensorType]) -> tuple[list[Value], tuple[_Draft, Dim]]:
    state, again = [Value(type) for type in carried], list[Dim]()

    def read() -> Sequence[Value]:
        proceed, outputs = body(count, state)
        again.append(proceed)
        return outputs

    return state, (_Draft.of(read, state), again[0])


def _loosened(old: TensorType, new: TensorType, unknown: list[Expr]) -> TensorType:
    """A carried value's type, with a new unknown for each dimension that an iteration changes."""
    if isinstance(old, ContainerType):
        return old.joined(new)
    if old.dtype != new.dtype:
        raise Error(f"a value that it carries changes from {old} to {new}")
    if old.rank != new.rank:
        raise UnsupportedError(f"a carried value whose rank changes, from {old} to {new}")
    shape = [a if a == b or a in unknown else measures.fresh() for a, b in zip(old.shape, new.shape, strict=True)]
    unknown += [size for size, a in zip(shape, old.shape, strict=True) if isinstance(size, Expr) and size != a]
    return old.with_shape(shape)


def _outside(type: ContainerType, inner: set[str]) -> ContainerType:
    """Without the sizes that mean something only inside a subgraph."""
    sizes = type.sizes and tuple(None if size is None or inner & dims.symbols(size) else size for size in type.sizes)
    return type.changed(sizes=sizes)


def _listed(types: Sequence[TensorType]) -> str:
    return ", ".join(map(str, types)) or "nothing"
