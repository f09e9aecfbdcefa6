"""Turns one source node into graph values, and collects what could not be turned."""

import itertools
from collections import Counter
from collections.abc import Callable, Container, MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from opsmith.formats.cuts import listed, listed_nodes
from opsmith.formats.limits import plausible
from opsmith.formats.meanings import broadcasting, shapes
from opsmith.formats.missing import MissingNode, MissingOperatorsError, starting_command
from opsmith.ir import conditions, measures
from opsmith.ir.conditions import Rule
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Earlier, Node, Origin, Results, Value, ancestors, as_results, originating
from opsmith.ir.registry import Translation, translates
from opsmith.ir.source import SourceNode
from opsmith.passes.constants import folded
from opsmith.passes.rewriting import replacements

F = TypeVar("F", bound=Callable[[Any], Results])
Manner = TypeVar("Manner")


class Manners(dict[Any, Manner]):
    """How each of a format's own translations is to see tensors. A user's is not among them."""

    def __init__(self, format: str) -> None:
        self._format = format

    def decorator(self, manner: Manner) -> Callable[..., Callable[[F], F]]:
        """Like `translates`, for translations of this manner."""

        def named(*names: str) -> Callable[[F], F]:
            def register(translation: F) -> F:
                self[translates(self._format, *names)(translation)] = manner
                return translation

            return register

        return named


def translate(
    translation: Translation,
    node: SourceNode,
    origin: Origin,
    wanted: Container[int],
    variables: MutableMapping[str, Value] | None = None,
) -> dict[int, Value]:
    """The `wanted` outputs by position, with constants and shape arithmetic folded. Errors do not name the node.

    What it assigns to `variables` is folded with them, so that the two go on sharing their nodes.
    """
    earlier, sizes, variables = Earlier(), measures.current().sizes, {} if variables is None else variables
    count = len(sizes)
    try:
        with originating(origin), conditions.collecting() as required:
            results = as_results(translation(node))
        if unread := node.unread_attributes():
            raise UnsupportedError(f"attribute {listed(unread)}")
        positions = [position for position in range(node.output_count) if position in wanted]
        if missing := [position for position in positions if position >= len(results)]:
            raise UnsupportedError(f"output {missing[0]}")
        own = {name: sizes[name] for name in itertools.islice(reversed(sizes), len(sizes) - count)}
        ends = [*(results[position] for position in positions), *own.values(), *variables.values()]
        nodes = ancestors(ends, earlier, own)
        folds = replacements(nodes, Counter(), _fold)
        sizes |= {name: folds.get(value, value) for name, value in own.items()}
        variables.update({name: folds.get(value, value) for name, value in variables.items()})
        measures.current().rules += (Rule(str(origin), condition) for condition in required)
    except Error as error:
        raise type(error)(str(error).removeprefix(f"{origin}: ")) from None
    except (ArithmeticError, MemoryError, ValueError) as error:  # how NumPy refuses absurd constants
        raise Error(f"it cannot be computed: {error or type(error).__name__}") from error
    return {position: folds.get(results[position], results[position]) for position in positions}


def _fold(node: Node, _: object) -> Sequence[Value]:
    for output in node.outputs:
        measures.current().dimensions.update(plausible(output.type).shape)
    made = broadcasting.loosened(node)
    # The graph keeps these even if a node goes: its output's shape may have been read, and is right only if they hold.
    measures.current().rules += (Rule(it.label, condition) for it in made for condition in it.conditions)
    return folded(node) or shapes.folded(node) or made[-1].outputs


class Refusals:
    """All that a model needs and opsmith lacks, so that the user learns of it at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0
        self._names: dict[str, dict[str, None]] = {}
        self._missing: dict[str, list[MissingNode]] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, origin: Origin, variant: str = "") -> None:
        self._count += 1
        self._names.setdefault(f"{origin.kind} with {variant}" if variant else origin.kind, {})[origin.name] = None

    def add_missing(self, origin: Origin, node: MissingNode) -> None:
        """A node that only lacks an operator, which the user can write."""
        self.add(origin)
        self._missing.setdefault(origin.kind, []).append(node)

    def raise_any(self) -> None:
        if not self._names:
            return
        lines = ["these operators are not supported, at these nodes:"]
        for what, names in self._names.items():
            lines.append(f"  {what if what.isprintable() else repr(what)}: {listed_nodes(names)}")
        if self._missing:
            lines.append("To add one, start its file with this command, and then load that file with --plugin:")
            lines += (f"  {starting_command(kind, self._path)}" for kind in self._missing)
        raise MissingOperatorsError("\n".join(lines), self._missing)
