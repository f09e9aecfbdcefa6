"""Memory that the driver owns, which carries a tensor and its shape from one execution to another."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opsmith.ir.types import Array
from opsmith.nnapi.ends import Bound, Dimensions, End, combined
from opsmith.nnapi.status import DriverError, Status, failing_as
from opsmith.nnapi.validation import check_dimensions, is_whole

if TYPE_CHECKING:
    from opsmith.nnapi.prepared import PreparedModel


class Role(NamedTuple):
    """An input or output that a buffer may serve as."""

    model: "PreparedModel"
    position: int
    is_output: bool = False


class Buffer:
    """What `Driver.allocate` returns. It serves as a request's pool, with an offset and a length of 0."""

    def __init__(self, roles: Sequence[Role], dimensions: Sequence[int] = ()) -> None:
        self._ends = ends = [_end(role) for role in roles]
        if not ends or len(set(ends)) < len(ends):
            raise DriverError("a buffer needs at least one role, and each only once")
        self._initial = checked_dimensions(dimensions)
        for end in ends:
            if _element(end) != _element(ends[0]):
                raise DriverError(f"{end.label} and {ends[0].label} differ in type or quantization")
            self._initial = end.narrowed(self._initial)
        self._array: Array | None = None  # it is replaced and never written, so executions may share it

    @property
    def dimensions(self) -> Dimensions:
        """Those of its contents, or else what its roles tell."""
        return self._initial if self._array is None else self._array.shape

    def copy_from(self, source: Any, dimensions: Sequence[int] = ()) -> None:
        """Take the contents of another buffer, or of a pool. After a failure it has none."""
        if source is self:
            return
        end, self._array = self._ends[0], None
        if isinstance(source, Buffer):
            if _element(source._ends[0]) != _element(end):
                raise DriverError("the two buffers differ in type or quantization")
            array = source._contents()
            self._narrowed(array.shape)
        else:
            memory, shape = as_memory(source), self._narrowed(checked_dimensions(dimensions))
            if not 0 < end.nbytes(shape) == len(memory):
                raise end.misfit(shape, len(memory))
            array = np.ndarray(shape, end.dtype, memory).copy()
        self._array = array

    def copy_to(self, pool: Any) -> None:
        """Write its contents to a pool of just their length."""
        array, memory = self._contents(), as_memory(pool)
        if memory.readonly:
            raise DriverError("the pool is read-only")
        if len(memory) != array.nbytes:
            raise self._ends[0].misfit(array.shape, len(memory))
        np.ndarray(array.shape, array.dtype, memory)[...] = array

    def _bind(self, end: End, offset: int, length: int, dimensions: Dimensions) -> Bound:
        if end not in self._ends:
            raise DriverError(f"the buffer was not allocated for {end.label} of this prepared model")
        if offset or length:
            raise DriverError(f"{end.label} is a buffer, so its offset and length must be 0, not {offset} and {length}")
        return Bound(self._narrowed(dimensions), buffer=self)

    def _narrowed(self, dimensions: Dimensions) -> Dimensions:
        if (both := combined(self._initial, self._ends[0].narrowed(dimensions))) is None:
            raise DriverError(f"a buffer of dimensions {list(self._initial)} cannot hold {list(dimensions)}")
        return both

    def _contents(self, dimensions: Dimensions = ()) -> Array:
        if (array := self._array) is None:
            raise DriverError("the buffer is read before anything was written to it")
        if combined(array.shape, dimensions) != array.shape:
            raise DriverError(f"the buffer holds dimensions {list(array.shape)}, not {list(dimensions)}")
        return array


def as_memory(pool: Any) -> memoryview:
    try:
        return memoryview(pool).cast("B")
    except (TypeError, ValueError) as error:
        raise DriverError(f"a pool must be contiguous memory, such as a bytearray or an mmap ({error})") from None


def checked_dimensions(dimensions: Sequence[int]) -> Dimensions:
    if isinstance(dimensions, tuple) and not dimensions:  # as in most requests
        return ()
    with failing_as(Status.INVALID_ARGUMENT):
        check_dimensions(dimensions, 1)
    return tuple(map(int, dimensions))


def _end(role: Role) -> End:
    if not isinstance(role, Role) or not hasattr(role.model, "_outputs"):
        raise DriverError(f"expected a Role in a prepared model, but got {role!r:.60}")
    ends, what = (role.model._outputs, "output") if role.is_output else (role.model._inputs, "input")
    if not is_whole(role.position, 0, len(ends) - 1):
        raise DriverError(f"there is no {what} {role.position!r}: the model has {len(ends)}")
    return ends[role.position]


def _element(end: End) -> tuple[object, ...]:
    operand = end.operand
    return operand.type, operand.scale, operand.zero_point, tuple(operand.channel_scales), operand.channel_dim
