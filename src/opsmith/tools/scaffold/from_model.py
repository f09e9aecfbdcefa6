"""The file for an operator that a model lacks, with what its nodes tell filled in."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from opsmith import formats
from opsmith.formats.cuts import Cuts, listed
from opsmith.formats.missing import MissingNode, MissingOperatorsError
from opsmith.ir import registry
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import DType
from opsmith.tools.scaffold.literals import annotation, field_names, literal

_WIDTH = 120
_MOST_SPELT_OUT = 16  # elements of an integer constant, which may well be axes or indices

_HEAD = '''"""The {name} operator, started from a model. ITS RESULTS ARE WRONG until every `placeholder` is replaced.

Test it with `opsmith op check {function}.py`.
Use it with `--plugin {function}.py`, or import it.
"""

import warnings

{imports}


def placeholder(x):
    warnings.warn("{name} is still a placeholder, so the model's results are wrong", stacklevel=1)
    return x


class {name}(opsmith.{base}):
    """Say what it computes."""
'''


def missing_nodes(model: Path, name: str) -> Sequence[MissingNode]:
    """`name` may leave out the domain."""
    try:
        with located(str(model)):
            missing = _missing(model)
    except OSError as error:
        raise Error(f"cannot read {model}: {error.strerror}") from error
    matches = [name] if name in missing else [kind for kind in missing if kind.rpartition(".")[2] == name]
    if len(matches) != 1:
        raise Error(f"{name!r} does not name one operator to add for {model}. Those to add are: {listed(missing)}")
    return missing[matches[0]]


def _missing(model: Path) -> dict[str, Sequence[MissingNode]]:
    try:
        formats.identify(model).read(model, Cuts())
    except MissingOperatorsError as error:
        return dict(error.nodes)
    return {}


def source(name: str, kind: str, nodes: Sequence[MissingNode]) -> str:
    return _Draft(name, kind, nodes).text()


class _Draft:
    """One operator for all the nodes: it has every attribute that any has, and inputs that some lack are optional."""

    def __init__(self, name: str, kind: str, nodes: Sequence[MissingNode]) -> None:
        self.name, self.kind = name, kind
        self.node = max(nodes, key=lambda node: (len(_given(node)), node.has_real_types))
        attributes = {key: value for node in (*nodes[::-1], self.node) for key, value in node.source.attributes.items()}
        # A field cannot hold a tensor, so such an attribute becomes a further input.
        self.tensors = {key: value for key, value in attributes.items() if isinstance(value, np.ndarray)}
        self.defaults = {key: value for key, value in attributes.items() if key not in self.tensors}
        self.values = [*_given(self.node), *map(constant, self.tensors.values())]
        self.inputs = [f"x{number or ''}" for number in range(len(self.values))]
        self.required = len(self.values) if self.tensors else max(1, min(len(_given(node)) for node in nodes))
        self.fields = field_names(self.defaults, self.inputs)
        self.outputs = max(node.source.output_count for node in nodes)
        has_gaps = any(x is None for node in nodes for x in node.source.inputs[: len(_given(node))])
        self.maps_plainly = not (self.tensors or has_gaps or any(key != field for key, field in self.fields.items()))
        if kind == "elementwise" and (self.outputs > 1 or not self.inputs):
            raise Error("an element-wise operator has inputs and one output, unlike this one; choose another --kind")

    def text(self) -> str:
        blocks = [self._fields(), self._traits(), *self._methods()]
        body = "".join("\n" + "".join(f"    {line}\n" for line in block) for block in map(list, blocks) if block)
        body += "" if self.maps_plainly else self._translation()
        dtypes = {value.dtype.name for value in self.values}
        uses_numpy = not self.inputs or self.kind == "elementwise" or any(map(self._is_spelt_out, self.values))
        libraries = ["import ml_dtypes  # noqa: F401"] * ("bfloat16" in dtypes) + ["import numpy as np"] * uses_numpy
        own = ["import opsmith"] + ["from opsmith import lang"] * (self.kind == "kernel" and bool(self.inputs))
        imports = "\n".join(libraries + own)
        base = "Elementwise" if self.kind == "elementwise" else "Operator"
        return _HEAD.format(name=self.name, function=registry.snake_case(self.name), imports=imports, base=base) + body

    def _fields(self) -> Iterator[str]:
        if self.fields:
            yield "# These defaults are the model's values. Where another node leaves one out, it gets the same."
        for key, field in self.fields.items():
            yield f"{field}: {annotation(self.defaults[key])} = {literal(self.defaults[key])}"

    def _traits(self) -> Iterator[str]:
        if self.maps_plainly:
            yield f"source_names = {{{literal(self.node.format)}: {literal(self.node.source.kind)}}}"
        if self.values:
            yield f"dtypes = {literal((self.values[0].dtype.name,))}  # what the first input may be"
        if not self.node.has_real_types:
            yield "# These types are guesses, since the node follows another that is not supported."
        inputs = [self._example_input(value, self.values[0].dtype) for value in self.values]
        line = f"examples = [opsmith.Example({', '.join(inputs)})]"
        if len(line) + 4 <= _WIDTH:
            yield line
        else:
            yield from ["examples = [", "    opsmith.Example(", *(f"        {x}," for x in inputs), "    )", "]"]

    def _is_spelt_out(self, value: Value) -> bool:
        return value.data is not None and value.dtype.kind in "iu" and 0 < value.data.size <= _MOST_SPELT_OUT

    def _example_input(self, value: Value, first: DType) -> str:
        if self._is_spelt_out(value):
            return f"np.array({np.asarray(value.data).tolist()}, np.{value.dtype.name})"
        shape = literal(tuple(size if isinstance(size, int) else str(size) for size in value.shape))
        return shape if value.dtype == first else f"opsmith.TensorType({literal(value.dtype.name)}, {shape})"

    def _methods(self) -> Iterator[list[str]]:
        parameters = [name if number < self.required else f"{name}=None" for number, name in enumerate(self.inputs)]

        def method(name: str, doc: str, *lines: str, leading: Sequence[str] = ()) -> list[str]:
            signature = ", ".join(["self", *leading, *parameters])
            return [f"def {name}({signature}):", f'    """{doc}"""', *(f"    {line}" for line in lines)]

        def returning(result: str) -> str:
            return f"return {', '.join([result] * self.outputs)}"

        if self.kind == "elementwise":
            given = ", ".join(self.inputs[: self.required])
            yield method("reference", "The meaning, in NumPy.", f"return placeholder(np.broadcast_arrays({given})[0])")
            yield method("formula", "One element, in the kernel language.", "return placeholder(x)")
            return
        type, array = ("x", "x") if self.inputs else ('opsmith.TensorType("float32", ())', "np.float32(0)")
        yield method("infer", "The outputs' types. Refuse wrong inputs here, with opsmith.Error.", returning(type))
        yield method("reference", "The meaning, in NumPy.", returning(f"placeholder({array})"))
        if self.inputs and self.kind == "composed":
            doc = "The same in `opsmith.ops`, which makes it native. Without this method, `reference` runs."
            yield method("compose", doc, returning("placeholder(x)"))
        elif self.inputs:
            outputs = [f"y[{number}]" for number in range(self.outputs)] if self.outputs > 1 else ["y"]
            copies = (f"lang.copy({y}, placeholder(x))" for y in outputs)
            yield method("kernel", "Fill `y`, in the kernel language.", *copies, leading=["y"])

    def _translation(self) -> str:
        lines = [
            f"@opsmith.translates({literal(self.node.format)}, {literal(self.node.source.kind)})",
            "def translate(node):",
            '    """The node does not map onto the class one to one."""',
            f"    op = {self.name}(" + ")" * (not self.fields),
            *(f"        {f}=node.attribute({literal(key)}, {self.name}.{f})," for key, f in self.fields.items()),
            *["    )"] * bool(self.fields),
            "    inputs = [x for x in node.inputs if x is not None]",
            *(f"    inputs.append(node.attribute({literal(key)}))" for key in self.tensors),
            "    return op(*inputs)",
        ]
        return "\n\n" + "".join(f"{line}\n" for line in lines)


def _given(node: MissingNode) -> list[Value]:
    return [value for value in node.source.inputs if value is not None]
