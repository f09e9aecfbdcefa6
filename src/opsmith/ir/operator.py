"""The interface of an operator. Built-in operators and users' operators are written the same way."""

import dataclasses
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from opsmith.ir import attributes, dims, registry
from opsmith.ir.blame import blamed
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Graph, Node, Value, as_values, is_building
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOATS, Array, TensorType


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator:
    """Annotated fields are the attributes. The methods below take one argument for each input.

    Every operator has:
      `infer(*types)`        its output types; raises `Error` with the reason for inputs that it cannot take
      `reference(*arrays)`   its meaning in plain NumPy, and the `ref` backend

    It may have:
      `prepare(*constants)`  a generator for `ref`: given the constant inputs (None for the others), it yields a
                             function to use instead of `reference`; it resumes, to clean up, when the model closes

    One of these makes it native:
      `compose(*values)`     itself in terms of other operators
      `formula(*elements)`   one output element, in the kernel language (see `Elementwise`)
      `kernel(y, *buffers)`  a portable kernel that fills `y`
      `view(layout)`         its output as a `Layout` of its input's memory, or None if the input must be dense first
      `inverse_view(layout, type)`  with `view`: where its input must lie for its output to have this layout
      `parts(layout, *types)`  where in its output's layout each input lies, if it only joins them
    """

    dtypes: ClassVar[tuple[str, ...]] = FLOATS  # those that the first input may have
    source_names: ClassVar[Mapping[str, str]] = {}  # format -> name, where inputs and attributes map one to one
    examples: ClassVar[Sequence[Example]] = ()  # what `opsmith op check` runs; without any, it searches for some
    # The kernel stores each element of its one output once and never reads it, so element-wise work can fuse onto it.
    takes_epilogue: ClassVar[bool] = False
    # Output element i reads only element i of each input, so the output may overwrite an input that is done with.
    in_place: ClassVar[bool] = False
    # Its output is its first input with more rows. The kernel finds that input in `y` already, and stores the changes.
    extends: ClassVar[bool] = False
    # `reference` also works on arrays of dimensions, so a model's shape arithmetic folds through it.
    folds_dims: ClassVar[bool] = False
    # Every input's axes line up with the output's, so `permuted` speaks of all inputs and not only of the first.
    aligned_inputs: ClassVar[bool] = False
    # `infer` knows of quantization. Any other operator is given the real values of a quantized tensor.
    takes_quantized: ClassVar[bool] = False

    # Saved files state it. Raise it when attributes are renamed or change their meaning, and write `upgraded`.
    version: ClassVar[int] = 1

    function_name: ClassVar[str]
    infer: ClassVar[Callable[..., Any]]
    reference: ClassVar[Callable[..., Any]]
    compose: ClassVar[Callable[..., Any] | None] = None
    kernel: ClassVar[Callable[..., Any] | None] = None
    prepare: ClassVar[Callable[..., Any] | None] = None
    view: ClassVar[Callable[..., Any] | None] = None
    inverse_view: ClassVar[Callable[..., Any] | None] = None
    parts: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(cls, *, name: str = "", register: bool = True) -> None:
        """`name` is that of the function in `opsmith.ops`. A base class for other operators says `register=False`."""
        if is_being_copied():
            return
        cls.function_name = name or registry.snake_case(cls.__name__)
        if declared := inspect.get_annotations(cls):  # otherwise the inherited methods serve, and importing is quick
            attributes.check_annotations(cls)
            dataclasses.dataclass(frozen=True, kw_only=True)(cls)
            if taken := [f.name for f in dataclasses.fields(cls) if f.name in declared and f.name in _RESERVED]:
                raise Error(
                    f"{cls.__name__} cannot have an attribute called {taken[0]!r}: every operator uses that name"
                )
        if "reference" in vars(cls):
            # A new meaning: what was written for an ancestor's reference would compute the wrong thing.
            for form in _FORMS:
                owner = next((base for base in cls.__mro__ if form in vars(base)), cls)
                if owner is not cls and hasattr(owner, "reference"):
                    setattr(cls, form, None)
            for trait in _QUANTIZING:
                owner = next(base for base in cls.__mro__ if trait in vars(base))
                if owner is not cls and hasattr(owner, "reference"):
                    setattr(cls, trait, vars(Operator)[trait])
        if register:
            if missing := [method for method in ("infer", "reference") if not hasattr(cls, method)]:
                raise Error(f"the operator {cls.__name__} needs a method `{missing[0]}`")
            registry.add_operator(cls)
            for format, source_name in vars(cls).get("source_names", {}).items():
                registry.translates(format, source_name)(cls._from_source)

    def __new__(cls, /, *inputs: Any, **given: Any) -> Self:
        if inputs:
            raise Error(f"{cls.__name__}(...) takes attributes, by keyword; inputs go in a second call: op(x)")
        if unknown := given.keys() - attribute_types(cls).keys():
            hint = ", since it has no type annotation" if hasattr(cls, min(unknown)) else ""
            raise Error(f"{cls.__name__} has no attribute {min(unknown)!r}{hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in attribute_types(type(self)).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, attributes.coerce(value, annotation))
            except TypeError:
                expected = attributes.describe(annotation)
                raise Error(f"{self.kind} attribute {name!r} must be {expected}, not {value!r}") from None

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """On arrays, compute the result now. With a graph value among the inputs, add a node.

        Several outputs come back as a tuple.
        """
        if Value not in map(type, inputs) and not is_building() and (inputs or not self.is_symbolic):
            return registry.call_eagerly(self, inputs, out)
        if out is not None:
            raise Error(f"{self.kind}: out= is for arrays, not for graph values")
        if not self.takes_quantized and any(type(x) is Value and x.type.quantization for x in inputs):
            return registry.apply_to_quantized(self, inputs)
        outputs = Node(self, as_values(inputs)).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    @classmethod
    def input_parameters(cls) -> tuple[inspect.Parameter, ...]:
        """The inputs are those of `reference`."""
        return _parameters(cls.reference)

    @classmethod
    def upgraded(cls, attributes: dict[str, Any], version: int) -> dict[str, Any]:
        """Today's attributes for those that a file holds of an earlier `version`."""
        raise Error(f"{cls.__name__} is now at version {cls.version}, and has no `upgraded` to read version {version}")

    def permuted(self, order: tuple[int, ...]) -> "Operator | None":
        """The operator `q` for which `self(x.transpose(order))` is `q(x).transpose(order)`, if there is one."""
        return None

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        """Arithmetic operations in one run, a multiply-add counting as two."""
        return 0 if self.view or self.parts else sum(output.size for output in outputs)

    def _touched(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> dict[int, Dim]:
        """For a profile: the elements that it uses of an operand, by position among the inputs and then the outputs."""
        return {0: 0, len(inputs): outputs[0].size - inputs[0].size} if self.extends else {}

    @property
    def quantizes(self) -> str | None:
        """How the quantizer treats it. Like the three traits below, it may be given as a plain class attribute.

        "rescale"  it works on integers, and its output has a range of its own
        "keep"     its output has the scale of its inputs
        "product"  it multiplies its first input's last axis by a weight, and may add a bias
        "float"    it and its neighbours are better left in floats, unless a full-integer model is asked for
        "exact"    its inputs are never rounded
        None       "rescale" if it has a fixed range or an integer form of its own, and otherwise "float"
        """
        return None

    @property
    def fixed_range(self) -> tuple[float, float] | None:
        """What its output lies within, whatever the inputs. The quantizer takes it in place of a measured range."""
        return None

    @property
    def usual_range(self) -> tuple[float, float]:
        """The quantizer's guess at its output when there are no samples."""
        return -15, 15

    @property
    def weight_axes(self) -> Mapping[int, int]:
        """The positions of the inputs that are weights if constant, each with the axis that its scales go along."""
        return {}

    def keeps_gains(self, *inputs: Any) -> bool:
        """Whether a positive gain for each channel (the last axis) of its first input comes out in its output."""
        return False

    @property
    def kind(self) -> str:
        return type(self).__name__

    @functools.cached_property
    def _key(self) -> tuple[type, str]:
        """For caches: unlike `==`, it tells 0.0 from -0.0."""
        return type(self), repr(self)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def output_types(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        """`infer`, after the checks that every operator needs."""
        fewest, most = _arity(type(self).reference)
        if not fewest <= len(inputs) <= (len(inputs) if most is None else most):
            count = f"at least {fewest}" if most is None else fewest if most == fewest else f"{fewest} to {most}"
            raise Error(f"{self.kind} takes {count} inputs, but got {len(inputs)}")
        if inputs and inputs[0].dtype.name not in self.dtypes:
            raise Error(f"{self.kind} takes {', '.join(self.dtypes)}, but got {inputs[0]}")
        if not self.takes_quantized and (quantized := [x for x in inputs if x.quantization]):
            raise Error(f"{self.kind} takes real values, but got {quantized[0]}")
        with blamed(refusals_pass=True):
            result = self.infer(*inputs)
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if not results or not all(isinstance(type, TensorType) for type in results):
            raise Error(f"{self.kind}.infer must return a TensorType, or a tuple of them, not {result!r}")
        return results

    def evaluate(
        self, inputs: Sequence[Array], outputs: Sequence[TensorType], function: Callable[..., Any] | None = None
    ) -> list[Array]:
        """`reference`, or the `function` that `prepare` gave, with each result as an array of its declared type."""
        with np.errstate(all="ignore"), blamed(refusals_pass=True):
            result = (function or self.reference)(*inputs)
            results = result if isinstance(result, tuple | list) else [] if result is None else [result]
            if len(results) != len(outputs):
                raise Error(f"{self.kind}.reference returns {len(results)} arrays, but infer says {len(outputs)}")
            return [np.asarray(array).astype(t.dtype, copy=False) for array, t in zip(results, outputs, strict=True)]

    @property
    def measures(self) -> tuple[str, ...]:
        """The dimensions of its outputs that only running it tells (see `ir/measures.py`)."""
        return ()

    @functools.cached_property
    def graphs(self) -> Mapping[str, Graph]:
        """The attributes that are subgraphs."""
        return {name: getattr(self, name) for name, kind in attribute_types(type(self)).items() if kind is Graph}

    @functools.cached_property
    def symbols(self) -> frozenset[str]:
        """The free dimensions in its attributes."""

        def found(value: Any) -> frozenset[str]:
            if isinstance(value, tuple):
                return frozenset().union(*map(found, value))
            return value.symbols if isinstance(value, Graph) else dims.symbols(value)

        return found(tuple(getattr(self, name) for name in attribute_types(type(self))))

    @property
    def is_symbolic(self) -> bool:
        """Whether it means nothing outside its graph: an attribute holds a free dimension, or a subgraph."""
        return bool(self.symbols or self.graphs)

    def sized(self, sizes: Mapping[str, int]) -> Self:
        """This operator with the free dimensions in its attributes filled in."""

        def fill(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(fill, value))
            return dims.evaluate(value, sizes) if isinstance(value, Expr) else value

        return self.replace(**{name: fill(getattr(self, name)) for name in attribute_types(type(self))})

    @classmethod
    def _from_source(cls, node: SourceNode) -> Value | tuple[Value, ...]:
        given = {}
        for field in dataclasses.fields(cls):
            if field.name in node.attributes or field.default is dataclasses.MISSING:
                given[field.name] = node.attribute(field.name)
        return cls(**given)(*node.all_inputs())


def is_being_copied() -> bool:
    """For `__init_subclass__`, which must then do nothing: cloudpickle makes a class empty, and later fills it in.

    Nothing but the caller tells of that.
    """
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in ("__init_subclass__", "__new__", "new_class"):
        frame = frame.f_back
    return frame.f_code.co_name == "_make_skeleton_class"


def attribute_types(cls: type) -> dict[str, Any]:
    """The attributes' types, by name."""
    if cls not in _ANNOTATIONS:
        # Not of the class itself, whose many class variables would take most of a millisecond.
        hints = {field.name: field.type for field in dataclasses.fields(cls)}
        try:
            _ANNOTATIONS[cls] = typing.get_type_hints(SimpleNamespace(__annotations__=hints), {"__builtins__": {}})
        except NameError:  # an annotation is a string, which means what it does where its class is defined
            _ANNOTATIONS[cls] = {name: hint for name, hint in typing.get_type_hints(cls).items() if name in hints}
    return _ANNOTATIONS[cls]


_ANNOTATIONS: dict[type, dict[str, Any]] = {}


@functools.cache
def _parameters(method: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    return tuple(p for p in inspect.signature(method).parameters.values() if p.kind is not p.KEYWORD_ONLY)[1:]


@functools.cache
def _arity(method: Callable[..., Any]) -> tuple[int, int | None]:
    named = [p for p in _parameters(method) if p.kind is not p.VAR_POSITIONAL]
    return sum(p.default is p.empty for p in named), len(named) if len(named) == len(_parameters(method)) else None


_FORMS = ("compose", "formula", "kernel", "prepare", "view", "inverse_view", "parts")
_QUANTIZING = ("quantizes", "fixed_range", "usual_range", "weight_axes", "keeps_gains")
_RESERVED = frozenset({*dir(Operator), *inspect.get_annotations(Operator), "formula", "out"})
