"""Turns one source node into graph values, and collects what could not be turned."""

from collections.abc import Container
from pathlib import Path

from opsmith.formats import shapes
from opsmith.formats.cuts import listed
from opsmith.formats.limits import plausible
from opsmith.formats.missing import MissingNode, MissingOperatorsError, starting_command
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph, Node, Origin, Value, as_results, originating
from opsmith.ir.registry import Translation
from opsmith.ir.source import SourceNode
from opsmith.passes.constants import folded
from opsmith.passes.rewriting import rewrite

_MOST_NODES_LISTED = 8


def translate(translation: Translation, node: SourceNode, origin: Origin, wanted: Container[int]) -> dict[int, Value]:
    """The `wanted` outputs by position, with constants and shape arithmetic folded. Errors do not name the node."""
    try:
        with originating(origin):
            results = as_results(translation(node))
        if unread := node.unread_attributes():
            raise UnsupportedError(f"attribute {listed(unread)}")
        positions = [position for position in range(node.output_count) if position in wanted]
        if missing := [position for position in positions if position >= len(results)]:
            raise UnsupportedError(f"output {missing[0]}")
        inputs = {str(position): value for position, value in enumerate(node.inputs) if value is not None}
        graph = rewrite(Graph(inputs, {str(position): results[position] for position in positions}), _fold)
    except Error as error:
        raise type(error)(str(error).removeprefix(f"{origin}: ")) from None
    except (ArithmeticError, MemoryError, ValueError) as error:  # how NumPy refuses absurd constants
        raise Error(f"it cannot be computed: {error or type(error).__name__}") from error
    return dict(zip(positions, graph.outputs.values(), strict=True))


def _fold(node: Node, _: object) -> list[Value] | None:
    for output in node.outputs:
        plausible(output.type)
    return folded(node) or shapes.folded(node)


class Refusals:
    """All that a model needs and opsmith lacks, so that the user learns of it at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: dict[str, list[str]] = {}
        self._missing: dict[str, list[MissingNode]] = {}

    def add(self, origin: Origin, variant: str = "") -> None:
        self._names.setdefault(f"{origin.kind} with {variant}" if variant else origin.kind, []).append(origin.name)

    def add_missing(self, origin: Origin, node: MissingNode) -> None:
        """A node that only lacks an operator, which the user can write."""
        self.add(origin)
        self._missing.setdefault(origin.kind, []).append(node)

    def raise_any(self) -> None:
        if not self._names:
            return
        lines = ["these operators are not supported, at these nodes:"]
        for what, names in self._names.items():
            lines.append(f"  {what if what.isprintable() else repr(what)}: {listed(names, _MOST_NODES_LISTED)}")
        if self._missing:
            lines.append("To add one, start its file with this command, and then load that file with --plugin:")
            lines += (f"  {starting_command(kind, self._path)}" for kind in self._missing)
        raise MissingOperatorsError("\n".join(lines), self._missing)
