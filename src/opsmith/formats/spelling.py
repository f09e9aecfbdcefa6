"""The way out of opsmith: how each operator is spelt in another format's nodes."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from opsmith.formats.cuts import listed_nodes
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Node, Origin, Results, Value, originating
from opsmith.ir.names import Names
from opsmith.ir.operator import Operator
from opsmith.passes.composition import expand


@dataclasses.dataclass
class TargetNode:
    """A node as a file will have it. Between the nodes of one spelling, new `Value`s stand for the tensors."""

    kind: str
    inputs: Sequence[Value | None]  # None where an optional input is left out
    outputs: Sequence[Value]
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    origins: tuple[Origin, ...] = ()  # `spelt` fills them in


# It has no effect but its result, and raises `UnsupportedError` with the variant that the format lacks.
Spelling: TypeAlias = Callable[[Node], Iterable[TargetNode]]
S = TypeVar("S", bound=Callable[..., Iterable[TargetNode]])

spellings: dict[tuple[str, type[Operator]], Spelling] = {}


def spells(format: str, *operators: type[Operator]) -> Callable[[S], S]:
    def register(spelling: S) -> S:
        spellings.update({(format, operator): spelling for operator in operators})
        return spelling

    return register


# Called as `rewrite(op, *inputs)`, like a `compose` for one format. It gives None to leave the node as it is.
Rewrite: TypeAlias = Callable[..., Results | None]
R = TypeVar("R", bound=Rewrite)

rewritings: dict[tuple[str, type[Operator]], Rewrite] = {}


def rewrites(format: str, *operators: type[Operator]) -> Callable[[R], R]:
    """For a writer that builds an operator from others, which its passes then see, before any is spelt."""

    def register(rewrite: R) -> R:
        rewritings.update({(format, operator): rewrite for operator in operators})
        return rewrite

    return register


def spell(format: str, node: Node) -> list[TargetNode]:
    """By its operator's registered spelling, or else by the plain mapping in its `source_names`."""
    cls = type(node.op)
    if spelling := spellings.get((format, cls)):
        with originating(*node.origins):
            return [dataclasses.replace(target, origins=node.origins) for target in spelling(node)]
    if kind := vars(cls).get("source_names", {}).get(format):
        attributes = {field.name: getattr(node.op, field.name) for field in dataclasses.fields(cls)}
        return [TargetNode(kind, node.inputs, node.outputs, attributes, node.origins)]
    raise UnsupportedError("")


def opened(graph: Graph, spelling: Spelling) -> Graph:
    """With constants folded, and each node that has no spelling replaced by what it is composed of."""

    def has_spelling(node: Node) -> bool:
        try:
            list(spelling(node))
        except UnsupportedError:
            return False
        return True

    return expand(graph, has_spelling)


def spelt(graph: Graph, spelling: Spelling, format_name: str) -> list[TargetNode]:
    """All of the graph, or an error that lists each source node that the format cannot express."""
    return [target for targets in spelt_nodes(graph.nodes, spelling, format_name).values() for target in targets]


def spelt_nodes(nodes: Iterable[Node], spelling: Spelling, format_name: str) -> dict[Node, list[TargetNode]]:
    """`spelt`, node by node."""
    targets: dict[Node, list[TargetNode]] = {}
    refused: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for node in nodes:
        try:
            targets[node] = list(spelling(node))
        except UnsupportedError as error:
            what = f"{node.op.kind} with {error}" if str(error) else node.op.kind
            refused[what] |= {origin.name or origin.kind: None for origin in node.origins}
    if refused:
        lines = (f"  {what}: {listed_nodes(names)}" for what, names in refused.items())
        raise Error("\n".join([f"{format_name} cannot express these operators, at these nodes:", *lines]))
    return targets


def with_names_in_origins(graph: Graph) -> Graph:
    """Passes keep a node's origins, but not the names of its outputs. So call this before any, for `tensor_names`."""
    found: dict[Value, Value] = {}
    for node in graph.nodes:
        *others, last = node.origins
        names = tuple(y.name for y in node.outputs)
        with originating(*others, dataclasses.replace(last, tensors=names) if all(names) else last):
            found |= zip(node.outputs, Node(node.op, [found.get(x, x) for x in node.inputs]).outputs, strict=True)
    return graph.rebuilt(found)


def tensor_names(
    targets: Sequence[TargetNode],
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    names: Names | None = None,
    *,
    terse: bool = False,
) -> dict[Value, str]:
    """A name of its own for every tensor, the source file's where there is one.

    A value that is an input and an output, or several outputs, gets the first of those names.
    `names` knows those that are taken elsewhere in the file, and learns these. With `terse`, a tensor that the
    source lacks is only numbered, for a format that repeats a name at each use.
    """
    names = names or Names([*inputs, *outputs])
    found = {value: name for name, value in reversed([*inputs.items(), *outputs.items()])}
    values = [value for target in targets for value in (*target.inputs, *target.outputs) if value is not None]
    wanted = [(value, value.name) for value in values]
    # Passes drop the names of values. The last node that stands for a source node gives what that one gave.
    last = {origin: target for target in targets for origin in target.origins}
    last = {origin: target for origin, target in last.items() if origin == target.origins[-1]}  # else it was merged
    kept = {*inputs, *outputs, *(value.name for value in values)}
    for origin, target in last.items():
        if len(target.outputs) == len(origin.tensors):
            wanted += [pair for pair in zip(target.outputs, origin.tensors, strict=True) if pair[1] not in kept]
    wanted += [(value, "t") for value in values if terse]
    for target in targets:
        stem = next((f"{origin.name}/" for origin in target.origins if origin.name), "") + target.kind
        wanted += [(value, f"{stem}/input{place}") for place, value in enumerate(target.inputs) if value is not None]
        wanted += [(value, stem) for value in target.outputs]
    for value, name in wanted:
        if name and value not in found:
            found[value] = names.unique(name)
    return found
