"""Walking a graph, with a callback for each type of operator."""

import difflib
from collections.abc import Callable
from typing import Any

from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.operator import Operator


class Visitor:
    """Subclass it, and define `visit_NAME(self, node)` for the operator that is `ops.NAME`.

    A base class's callback, such as `visit_elementwise`, takes the operators under it that have none of their own.
    """

    def visit(self, graph: Graph) -> None:
        """The inputs; then each node, after the nodes and constants that it reads; then the outputs."""
        if not isinstance(graph, Graph):
            raise Error(f"expected a graph, but got {type(graph).__name__}")
        _check_callbacks(self)
        graph = graph.stateless()
        constants = set(graph.constants())

        def announce(value: Value) -> None:
            if value in constants:
                constants.remove(value)
                self.on_constant(value)

        for name, value in graph.inputs.items():
            self.on_input(name, value)
        for node in graph.nodes:
            for value in node.inputs:
                announce(value)
            _callback(self, type(node.op))(node)
        for name, value in graph.outputs.items():
            announce(value)
            self.on_output(name, value)

    def on_input(self, name: str, value: Value) -> None:
        """Called for each input, used or not."""

    def on_constant(self, value: Value) -> None:
        """Called once for each constant, whose array is `value.data`."""

    def on_node(self, node: Node) -> None:
        """Called for each node that no `visit_` method takes."""

    def on_output(self, name: str, value: Value) -> None:
        """Called for each output."""


def _callback(visitor: Visitor, cls: type[Operator]) -> Callable[[Node], None]:
    bases: tuple[Any, ...] = cls.__mro__
    for base in bases:
        # LogSoftmax borrows code from Softmax, but is no softmax: a base with another meaning does not stand for it.
        agrees = hasattr(base, "function_name") and getattr(base, "reference", cls.reference) is cls.reference
        if agrees and (callback := getattr(visitor, f"visit_{base.function_name}", None)):
            return callback
    return visitor.on_node


def _check_callbacks(visitor: Visitor) -> None:
    """Not done when the class is made, since its operators may be defined after it."""
    known, classes = set(vars(Visitor)), Operator.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
        known.add(f"visit_{cls.function_name}")
    for name in dir(visitor):
        if name.startswith(("visit_", "on_")) and name not in known and callable(getattr(visitor, name)):
            ending = name.partition("_")[2].lower()
            exact = known & {f"visit_{ending}", f"on_{ending}"}
            close = sorted(exact) or difflib.get_close_matches(name.lower(), known, 1)
            advice = f"; did you mean {close[0]}?" if close else ""
            raise Error(f"{type(visitor).__name__}.{name} matches no operator or event, so it would never run{advice}")
