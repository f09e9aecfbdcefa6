"""What the layers share during one call of a model: their names, and whether a graph is being built."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from opsmith.ir.builder import GraphBuilder
from opsmith.ir.errors import Error, locate
from opsmith.ir.graph import Value, constant, scoped
from opsmith.ir.types import Array
from opsmith.nn.parameter import Parameter
from opsmith.nn.tree import Branch, members
from opsmith.ops.blocks.encodings import Encoded

current: ContextVar["Call | None"] = ContextVar("call", default=None)


class Call:
    def __init__(self, root: Branch, builds_graph: bool, builder: GraphBuilder | None = None) -> None:
        self.builds_graph, self.builder = builds_graph, builder
        self._root = root
        self._constants: dict[tuple[Parameter, str], Value] = {}
        self._located: Error | None = None

    @cached_property
    def _paths(self) -> dict[int, str]:
        """The first name of each member. An eager call needs them only if it fails."""
        return {id(member): path for path, member in reversed(list(members(self._root)))}

    def run(self, module: Branch, forward: Callable[[], Any]) -> Any:
        token = current.set(self)
        try:
            if not self.builds_graph or id(module) not in self._paths:
                return forward()
            with scoped(self._paths[id(module)]):
                return forward()
        except Error as error:
            if error is self._located:  # by a layer further in, which is the one to name
                raise
            path, kind = self._paths.get(id(module)), type(module).__name__
            self._located = locate(error, f"{kind} {path!r}" if path else kind)
            raise self._located from None
        finally:
            current.reset(token)

    def read(self, parameter: Parameter, attribute: str) -> Any:
        """Its array, or a constant that shares the array's memory. An encoded one is decoded."""
        data = self._loaded(parameter, attribute)
        return self._given(parameter, attribute, "values", data.decoded if isinstance(data, Encoded) else lambda: data)

    def read_stored(self, parameter: Parameter, attribute: str) -> tuple[str, Any]:
        """The encoding of a float32 parameter, and its bytes as an array or a constant."""
        data = self._loaded(parameter, attribute)
        if isinstance(data, Encoded):
            return data.encoding.name, self._given(parameter, attribute, "bytes", lambda: data.raw)
        return "f32", self._given(parameter, attribute, "bytes", lambda: data.view("uint8"))

    def _loaded(self, parameter: Parameter, attribute: str) -> Array | Encoded:
        if parameter.data is None:
            name = self._paths.get(id(parameter), attribute)
            raise Error(f"the parameter {name!r} ({parameter.type}) is not loaded; call load() first")
        return parameter.data

    def _given(self, parameter: Parameter, attribute: str, form: str, array: Callable[[], Array]) -> Any:
        if not self.builds_graph:
            return array()
        if (parameter, form) not in self._constants:
            self._constants[parameter, form] = constant(array(), self._paths.get(id(parameter), attribute))
        return self._constants[parameter, form]
