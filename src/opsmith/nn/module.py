"""The base of every layer and model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from opsmith.ir.builder import GraphBuilder
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Value
from opsmith.ir.types import TensorType
from opsmith.nn import calls
from opsmith.nn.loading import fill
from opsmith.nn.parameter import Parameter
from opsmith.nn.sources import Source
from opsmith.nn.tree import Branch, joined, members
from opsmith.runtime.interchange import as_array


class Module(Branch):
    """Assign parameters and other modules in `__init__`, and define `forward`.

    Reading a parameter's attribute gives its array, or its constant while a graph is being built.
    """

    ignored_weights: ClassVar[tuple[str, ...]] = ()  # what checkpoints hold for this module and inference never reads

    forward: Callable[..., Any]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """On arrays, compute the result now. On graph values, add nodes."""
        call = calls.current.get()
        if call is None or not call.builds_graph:
            builds_graph = _holds_value([inputs, options])
            if call is None or builds_graph:
                call = calls.Call(self, builds_graph)
        return call.run(self, lambda: self._forward(inputs, options))

    def parameters(self) -> dict[str, Parameter]:
        """By dotted name. One that two layers share appears under both names."""
        return {path: member for path, member in members(self) if isinstance(member, Parameter)}

    def load(self, source: Source, *, ignore: Sequence[str] = ()) -> Self:
        """Fill every parameter, or change nothing and report all that is missing, extra or misshapen.

        `source` is a dict of arrays, a .safetensors or .npz file, a list of such files, or the folder or the index of
        a sharded checkpoint. Extra weights are let pass if they match a pattern in `ignore`, such as "*.inv_freq".
        """
        modules = [(path, member) for path, member in members(self) if isinstance(member, Module)]
        unused = {joined(path, name) for path, module in modules for name in module.ignored_weights}
        with located(type(self).__name__):
            fill(self.parameters(), source, unused, ignore)
        return self

    def free(self) -> None:
        """Drop every parameter's data. Graphs and compiled models made earlier keep working."""
        for parameter in self.parameters().values():
            parameter.data = None

    def graph(
        self, inputs: Mapping[str, TensorType], outputs: Sequence[str] | None = None, *, capacity: int | None = None
    ) -> Graph:
        """What `forward` does to `inputs`, which it gets by position, as a graph for `opsmith.compile`.

        Without `outputs`, a dict's keys name the results; or else "output", or "output_0", "output_1"...
        With a `capacity`, a session's `CachedAttention` layers remember up to so many tokens.
        """
        if not isinstance(inputs, Mapping) or not all(isinstance(type, TensorType) for type in inputs.values()):
            raise Error('inputs must be a dict of types, such as {"x": opsmith.TensorType("float32", ("batch", 3))}')
        builder = GraphBuilder(type(self).__name__, capacity=capacity)
        values = [builder.input(name, given.dtype, given.shape) for name, given in inputs.items()]
        results = calls.Call(self, True, builder).run(self, lambda: self._forward(values, {}))
        with located(type(self).__name__):
            for name, result in _named(results, outputs):
                builder.output(name, builder.constant(result) if isinstance(result, np.ndarray) else result)
            return builder.build()

    def _forward(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if not hasattr(self, "forward"):
            raise Error("it has no method `forward`")
        try:
            return self.forward(*map(_native, inputs), **{name: _native(item) for name, item in options.items()})
        except TypeError:
            signature = inspect.signature(self.forward)
            try:
                signature.bind(*inputs, **options)
            except TypeError as fault:
                raise Error(f"the call does not fit forward({', '.join(signature.parameters)}): {fault}") from None
            raise

    def __getattribute__(self, name: str) -> Any:
        item = super().__getattribute__(name)
        if isinstance(item, Parameter):
            return (calls.current.get() or calls.Call(self, builds_graph=False)).read(item, name)
        return item

    def __setattr__(self, name: str, item: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(item, Parameter | None):
            raise Error(f"{type(self).__name__}.{name} is a parameter; give it data through load()")
        if isinstance(item, Parameter | Module) and name in vars(Module):
            raise Error(f"{type(self).__name__} cannot have a member called {name!r}: every module uses that name")
        super().__setattr__(name, item)

    def __repr__(self) -> str:
        parameters = set(self.parameters().values())
        loaded = sum(parameter.data is not None for parameter in parameters)
        return f"<{type(self).__name__} with {len(parameters)} parameters, {loaded} loaded>"


def _holds_value(item: Any) -> bool:
    if isinstance(item, list | tuple | dict):
        return any(map(_holds_value, item.values() if isinstance(item, dict) else item))
    return isinstance(item, Value)


def _native(item: Any) -> Any:
    """Another library's tensor as a NumPy array, so that `forward` need not know of it."""
    return as_array(item) if hasattr(item, "__dlpack__") else item


def _named(results: Any, names: Sequence[str] | None) -> list[tuple[str, Any]]:
    if isinstance(results, tuple | list):
        results = {f"output_{position}": result for position, result in enumerate(results)}
    elif not isinstance(results, Mapping):
        results = {"output": results}
    if names is None:
        return list(results.items())
    if not isinstance(names, tuple | list) or len(names) != len(results):
        raise Error(f"outputs must be a list of {len(results)} names, one for each result of forward, not {names!r}")
    return list(zip(names, results.values(), strict=True))
