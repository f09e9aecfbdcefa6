"""Free and run-time sizes as tensors, which the model works out from its other tensors' shapes."""

import functools
from collections.abc import Iterable, Sequence

from opsmith.formats.tflite.writing.builtins import builtin, int_type, ints
from opsmith.ir import dims
from opsmith.ir.dims import Atom, Dim, Expr
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Value
from opsmith.ir.types import BOOL, TensorType

FIX = "fix the free dimensions with `inputs=` or --shape"
_FUNCTIONS = {"//": "FLOOR_DIV", "min": "MINIMUM", "max": "MAXIMUM"}
_LARGEST = 2**31 - 1
_ONE = int_type(1)


class SizeTensors:
    """Those of one subgraph. Each is an int32 vector, and is made of builtin operators."""

    def __init__(self) -> None:
        self.known: dict[Dim, Value] = {}
        self._seen: dict[Dim, tuple[Value, int]] = {}
        self._shapes: dict[Value, Value] = {}
        self._vectors: dict[tuple[Dim, ...], Value] = {}

    def see(self, values: Iterable[Value]) -> None:
        """Their sizes can be read off them from now on."""
        self._seen |= {size: (x, axis) for x in values for axis, size in enumerate(x.shape) if isinstance(size, Expr)}

    def vector(self, sizes: Sequence[Dim]) -> Value:
        if not any(isinstance(size, Expr) for size in sizes):
            return ints([max(min(dims.typical(size), _LARGEST), -_LARGEST) for size in sizes])
        parts, key = list(map(self.one, sizes)), tuple(sizes)
        if len(parts) > 1 and key not in self._vectors:
            self._vectors[key] = builtin("CONCATENATION", parts, int_type(len(parts)), axis=0)
        return self._vectors.get(key, parts[0])

    def one(self, size: Dim) -> Value:
        """As a vector of one element."""
        if not isinstance(size, Expr):
            return self.vector([size])
        if size in self._seen and size not in self.known:
            self.known[size] = self._read(*self._seen[size])
        for part in dims.inner_first(size, self.known):
            self.known[part] = self._read(*self._seen[part]) if part in self._seen else self._computed(part)
        return self.known[size]

    def scalar(self, size: Dim) -> Value:
        return builtin("RESHAPE", [self.one(size), ints([])], int_type()) if isinstance(size, Expr) else ints(size)

    def truth(self, size: Dim) -> Value:
        return builtin("NOT_EQUAL", [self.one(size), ints([0])], TensorType(BOOL, (1,)))

    def _read(self, x: Value, axis: int) -> Value:
        if x not in self._shapes:
            self._shapes[x] = builtin("SHAPE", [x], int_type(x.rank), dtype="int32")
        return builtin("STRIDED_SLICE", [self._shapes[x], ints([axis]), ints([axis + 1]), ints([1])], _ONE)

    def _computed(self, size: Expr) -> Value:
        if size.name:
            raise UnsupportedError(f"a size that no tensor tells; {FIX}")
        terms = []
        for atoms, coefficient in size.terms:
            factors = [*map(self._atom, atoms), *([self.one(coefficient)] if coefficient != 1 or not atoms else [])]
            terms.append(_combined("MUL", factors))
        return _combined("ADD", terms)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, str):
            return self.one(dims.symbol(atom))
        a, b = self.one(atom[1]), self.one(atom[2])
        if atom[0] == "broadcast":
            return builtin("SELECT_V2", [builtin("EQUAL", [a, ints([1])], TensorType(BOOL, (1,))), b, a], _ONE)
        return builtin(_FUNCTIONS[atom[0]], [a, b], _ONE)


def _combined(kind: str, values: Sequence[Value]) -> Value:
    return functools.reduce(lambda a, b: builtin(kind, [a, b], _ONE), values)
