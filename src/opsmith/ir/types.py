"""What is known about a tensor before it has any data."""

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opsmith.ir import dims
from opsmith.ir.dims import Dim, Expr, Shape
from opsmith.ir.errors import Error
from opsmith.ir.quantization import Quantization

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

# Families of element types, by name, so that bfloat16 needs no import until a model has one.
FLOATS: tuple[str, ...] = ("float32", "float16", "bfloat16", "float64")
INTEGERS: tuple[str, ...] = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
NUMBERS: tuple[str, ...] = FLOATS + INTEGERS
ALL_DTYPES: tuple[str, ...] = (*NUMBERS, "bool")

# Types that are only converted and moved, with their bits. Each element takes a byte, as in `ml_dtypes`.
NARROW: Mapping[str, int] = {
    "float8_e4m3fn": 8, "float8_e4m3fnuz": 8, "float8_e5m2": 8, "float8_e5m2fnuz": 8, "float8_e8m0fnu": 8,
    "float6_e2m3fn": 6, "float6_e3m2fn": 6, "float4_e2m1fn": 4, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2,
}  # fmt: skip
STORABLE: tuple[str, ...] = (*ALL_DTYPES, *NARROW)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (dtype.kind not in "iub" and "float" in dtype.name)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def bit_width(dtype: DType) -> int:
    return NARROW.get(dtype.name, 8 * dtype.itemsize)


def working_type(dtype: DType) -> DType:
    """What arithmetic on this type is done in."""
    if dtype.itemsize >= 4 or dtype.kind in "iub":
        return dtype
    return FLOAT32 if is_float(dtype) else np.dtype("uint8" if dtype.name.startswith("u") else "int8")


def float_limits(dtype: DType) -> Any:
    """`np.finfo`, for the types that NumPy lacks too."""
    return importlib.import_module("ml_dtypes").finfo(dtype)


def element_type(dtype: DTypeLike) -> DType:
    """`np.dtype`, for the names that NumPy lacks too."""
    if isinstance(dtype, str) and (dtype == "bfloat16" or dtype in NARROW):
        importlib.import_module("ml_dtypes")  # it teaches NumPy the names
    return np.dtype(dtype)


def widened(array: Array) -> Array:
    """Half-precision floats as float32, so that sums keep their accuracy. Anything else is unchanged."""
    return array.astype(np.float32) if is_float(array.dtype) and array.itemsize < 4 else array


def unbroadcast(array: Array) -> Array:
    """`array` with each axis along which it only repeats itself cut to size 1."""
    return array[(*(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides), ...)]


@dataclass(frozen=True, init=False)
class TensorType:
    """An element type and a shape. A name in the shape is a free dimension.

    With a `quantization`, the elements are integers that stand for real numbers.
    """

    dtype: DType
    shape: Shape
    quantization: Quantization | None = field(default=None, kw_only=True)

    def __init__(self, dtype: DTypeLike, shape: Iterable[Dim | str], quantization: Quantization | None = None) -> None:
        try:
            dtype = element_type(dtype)
        except TypeError:
            raise Error(f"{dtype!r} is not an element type") from None
        object.__setattr__(self, "dtype", dtype if dtype.isnative else dtype.newbyteorder("="))
        object.__setattr__(self, "shape", tuple(map(_dimension, shape)))
        if quantization is not None:
            if not isinstance(quantization, Quantization):
                raise Error(f"a quantization is an opsmith.Quantization or None, not {quantization!r:.60}")
            quantization.check(self.dtype, self.shape)
            object.__setattr__(self, "quantization", quantization)

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        return cls(array.dtype, array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[Dim]) -> "TensorType":
        return TensorType(self.dtype, shape, self.quantization)

    def with_quantization(self, quantization: Quantization | None) -> "TensorType":
        return self if quantization == self.quantization else TensorType(self.dtype, self.shape, quantization)

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """The shape, once the free dimensions are known."""
        return tuple(dims.evaluate(size, sizes) for size in self.shape)

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        return normalize_axis(axis, self.rank)

    def __str__(self) -> str:
        return f"{self.dtype.name}{dims.show(self.shape)}{f' ({self.quantization})' if self.quantization else ''}"


def common_dtype(*types: TensorType | None) -> DType:
    """The one element type of the given tensors. Nothing is promoted silently."""
    given = [type for type in types if type is not None]
    if any(type.dtype != given[0].dtype for type in given):
        raise Error(f"the inputs must have one element type, but are {', '.join(map(str, given))}")
    return given[0].dtype


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(result)) < len(result):
        raise Error(f"axes {list(result)} name an axis twice")
    return result


def _dimension(size: Any) -> Dim:
    if isinstance(size, Expr):
        return size
    if isinstance(size, str):
        return dims.symbol(size)
    if not isinstance(size, int | np.integer) or size < 0:
        raise Error(f"a dimension is a name or an integer from 0 up, not {size!r}")
    return int(size)
