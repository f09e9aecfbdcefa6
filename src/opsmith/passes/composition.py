"""Replaces operators by what they are composed of."""

from collections.abc import Callable, Sequence

from opsmith.ir.blame import blamed
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, Value, numbered, originating
from opsmith.ir.types import TensorType
from opsmith.ops.views import Reshape
from opsmith.passes.constants import folded
from opsmith.passes.rewriting import rewrite

_DEEPEST = 32


def expand(graph: Graph, keep: Callable[[Node], bool], depth: int = 0) -> Graph:
    """Fold constants, and open up each node that has a `compose` unless `keep` holds for it."""

    def rule(node: Node, _: object) -> Sequence[Value] | None:
        if (constants := folded(node)) is not None or not node.op.compose or keep(node):
            return constants
        if depth == _DEEPEST:
            raise Error(f"{node.label}: {node.op.kind} is composed of itself")
        return list(expand(composition(node), keep, depth + 1).outputs.values())

    return rewrite(graph, rule)


def composition(node: Node) -> Graph:
    """The graph from a node's inputs to what its `compose` makes of them."""
    assert node.op.compose
    with located(node.label), originating(*node.origins), blamed():
        returned = node.op.compose(*node.inputs)
        results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if not all(isinstance(result, Value) for result in results):
            raise Error(f"{node.op.kind}.compose must return graph values, not {returned!r}")
    stated, made = ([value.type for value in values] for values in (node.outputs, results))
    if len(stated) != len(made) or not all(map(_may_agree, stated, made)):
        composed, inferred = (", ".join(map(str, types)) for types in (made, stated))
        raise Error(f"{node.label}: {node.op.kind}.compose gives {composed}, but infer says {inferred}")
    # Sizes that are equal may be spelt differently, and what follows was typed with the stated spelling.
    with originating(*node.origins):
        results = tuple(v if v.type == t else Reshape(shape=t.shape)(v) for v, t in zip(results, stated, strict=True))
    return Graph(numbered(node.inputs), numbered(results))


def _may_agree(a: TensorType, b: TensorType) -> bool:
    known = (isinstance(m, Expr) or isinstance(n, Expr) or m == n for m, n in zip(a.shape, b.shape, strict=True))
    return a.dtype == b.dtype and a.rank == b.rank and all(known)
