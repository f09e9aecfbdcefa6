"""Checks a caller's arrays against a model's inputs, and works out the free dimensions from them."""

import base64
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from opsmith.ir import dim_table, dims
from opsmith.ir.conditions import Condition, Pending, Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Expr
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph
from opsmith.ir.growth import Growth
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import FLOAT32, Array, TensorType, is_float
from opsmith.runtime.interchange import as_array
from opsmith.runtime.state import Kept


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    rules: list[Rule]  # those that the inputs' shapes settle
    meetings: list[tuple[int, str]]  # where inputs first come together: a bit for each input, and the node's label
    state: tuple[Kept, ...] = ()  # the program's further inputs and outputs; those that grow are last
    growth: Growth | None = None

    @classmethod
    def of(cls, graph: Graph) -> "Signature":
        inputs, outputs = ({name: v.type for name, v in ends.items()} for ends in (graph.inputs, graph.outputs))
        state = tuple(
            Kept(it.after.type, np.array(it.initial, order="C"), it.block if it.capacity else 0)
            for it in graph.state.values()
        )
        growth, graph = graph.growth, graph.stateless()
        free = {size.name for x in graph.inputs.values() for size in x.shape if isinstance(size, Expr)}
        for value in (*graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)):
            if (
                unknown := {name for size in value.shape for name in dims.symbols(size) if name not in graph.sizes}
                - free
            ):
                raise Error(f"the size {min(unknown)!r} in {value.type} is not a dimension of any input")
        return cls(inputs, outputs, Pending(graph.rules, graph.sizes).at_once, _meetings(graph), state, growth)

    def program_ends(self) -> tuple[int, list[TensorType]]:
        """How many inputs the program has, and the types of its outputs. State is among both."""
        return len(self.inputs) + len(self.state), [*self.outputs.values(), *(it.after for it in self.state)]

    @functools.cached_property
    def boxes(self) -> bool:
        """Whether a list or an optional is among the inputs or outputs."""
        return any(isinstance(type, ContainerType) for type in (*self.inputs.values(), *self.outputs.values()))

    @functools.cached_property
    def minds_length(self) -> bool:
        """Whether the state's length bears on what inputs fit, or on how much a run adds to it."""
        if self.growth is None:
            return False
        sizes = [self.growth.after - dims.symbol(self.growth.length)]
        sizes += [size for type in self.inputs.values() for size in type.shape]
        sizes += [size for _, condition in self.rules for size in (condition.left, condition.right)]
        return any(self.growth.length in dims.symbols(size) for size in sizes)

    def to_json(self) -> str:
        ends = [[(name, *_fields(t)) for name, t in types.items()] for types in (self.inputs, self.outputs)]
        rules = [(label, astuple(condition)) for label, condition in self.rules]
        state = [(_fields(t), x.shape, base64.b64encode(x.tobytes()).decode(), block) for t, x, block in self.state]
        return dim_table.dumps([*ends, rules, self.meetings, state, self.growth and tuple(self.growth)])

    @classmethod
    def from_json(cls, text: str) -> "Signature":
        *ends, conditions, meetings, kept, growth = dim_table.loads(text)
        inputs, outputs = ({name: _type(*fields) for name, *fields in types} for types in ends)
        rules = [Rule(label, Condition(*fields)) for label, fields in conditions]
        state = tuple(
            Kept(_type(*fields), np.frombuffer(base64.b64decode(data), fields[0]).reshape(shape), block)
            for fields, shape, data, block in kept
        )
        return cls(inputs, outputs, rules, list(meetings), state, growth and Growth(*growth))

    def ordered(self, named: Mapping[str, Any]) -> list[Any]:
        if type(named) is not dict and not isinstance(named, Mapping):  # the second test alone is slow
            raise Error(f"expected a dict of arrays by name ({self.listing()}), but got {type(named).__name__}")
        if named.keys() != self.inputs.keys():
            faults = [f"{name!r} is missing" for name in self.inputs if name not in named]
            faults += [f"there is no input {name!r}" for name in named if name not in self.inputs]
            raise Error(f"{', and '.join(faults)}; the inputs are {self.listing()}")
        return [named[name] for name in self.inputs]

    def arrays(self, given: Sequence[Any]) -> list[Array]:
        """Each input as a C-contiguous array of its own element type."""
        if len(given) != len(self.inputs):
            count = f"{len(self.inputs)} input{'s' * (len(self.inputs) != 1)}"
            raise Error(f"expected {count} ({self.listing()}), but got {len(given)}")
        return [
            item
            if type(item) is np.ndarray and item.dtype == expected.dtype and item.flags.c_contiguous and not self.boxes
            else _converted(name, item, expected)
            for (name, expected), item in zip(self.inputs.items(), given, strict=True)
        ]

    def sizes(self, shapes: Sequence[tuple[int, ...]], length: int = 0) -> dict[str, int]:
        """The free dimensions, once every shape and every node's rules agree with them. `length` is the state's."""
        sizes = dims.Memo({self.growth.length: length} if self.growth else {})
        pairs = list(zip(self.inputs.items(), shapes, strict=True))
        for (_, type), shape in pairs:
            for expected, size in zip(type.shape, shape, strict=False):
                if isinstance(expected, Expr) and expected.name is not None:
                    sizes.setdefault(expected.name, size)
        for (name, type), shape in sorted(pairs, key=lambda pair: len(pair[1]) == pair[0][1].rank):
            if len(shape) != type.rank or shape != type.sized(sizes):
                known = sorted(set().union(*map(dims.symbols, type.shape))) if len(shape) == type.rank else []
                where = "".join(f", {symbol} being {sizes[symbol]}" for symbol in known)
                fault = f"input {name!r} must have shape {dims.show(type.shape)}{where}, but has {dims.show(shape)}"
                raise Error(fault + (self._meeting(name, shape, sizes) if known else ""))
        for label, condition in self.rules:
            if failure := condition.failure(sizes):
                raise Error(f"{label}: {failure}, with {', '.join(f'{k} = {v}' for k, v in sizes.items())}")
        return dict(sizes)

    def _meeting(self, name: str, shape: tuple[int, ...], sizes: Mapping[str, int]) -> str:
        """The input that a free dimension of this one disagrees with, and the first node that needs both."""
        names, pairs = list(self.inputs), zip(self.inputs[name].shape, shape, strict=True)
        disputed = next((it for it, size in pairs if isinstance(it, Expr) and dims.evaluate(it, sizes) != size), None)
        other = next((other for other in names if disputed in self.inputs[other].shape), name)
        both = 1 << names.index(name) | 1 << names.index(other)
        label = next((label for inputs, label in self.meetings if inputs & both == both), None)
        place = f", which it meets at {label}" if label else ""
        return "" if other == name else f"; it disagrees with input {other!r}{place}"

    def listing(self) -> str:
        return ", ".join(f"{name!r}: {type}" for name, type in self.inputs.items()) or "none"


def _fields(type: TensorType) -> tuple[Any, ...]:
    return type.dtype.name, type.shape, type.quantization and astuple(type.quantization)


def _type(dtype: str, shape: tuple[Any, ...], quantization: tuple[Any, ...] | None) -> TensorType:
    return TensorType(dtype, shape, Quantization(*quantization) if quantization else None)


def _meetings(graph: Graph) -> list[tuple[int, str]]:
    reaching = {value: 1 << position for position, value in enumerate(graph.inputs.values())}
    meetings: dict[int, str] = {}
    for node in graph.nodes:
        inputs = functools.reduce(operator.or_, (reaching.get(value, 0) for value in node.inputs), 0)
        reaching |= dict.fromkeys(node.outputs, inputs)
        if inputs.bit_count() > 1 and inputs not in meetings:
            meetings[inputs] = node.label
    return list(meetings.items())


def _converted(name: str, item: Any, expected: TensorType) -> Array:
    with located(f"input {name!r} must be {expected}"):
        if isinstance(expected, ContainerType):
            return expected.checked(item)
        array = as_array(item)
    acceptable = array.dtype.name == expected.dtype.name or (array.dtype.name, expected.dtype) == ("float64", FLOAT32)
    # Plain Python numbers have no element type of their own. But floats for a quantized input are meant as real values.
    kinds = "iu" if expected.quantization else "iuf"
    if not acceptable and isinstance(item, int | float | list | tuple) and array.dtype.kind in kinds:
        with np.errstate(invalid="ignore"):
            acceptable = is_float(expected.dtype) or bool((array.astype(expected.dtype) == array).all())
    if not acceptable:
        came = type(item).__name__ if array.dtype.kind in "OUS" and not array.ndim else TensorType.of(array)
        advice = "; ops.quantize converts real values" if expected.quantization and is_float(array.dtype) else ""
        advice = "; to give inputs by name, call run" if isinstance(item, Mapping) else advice
        raise Error(f"input {name!r} must be {expected}, but is {came}{advice}")
    with np.errstate(over="ignore"):
        return np.asarray(array, expected.dtype, order="C")
