"""A request, as the HAL describes one: where in its pools each input and output lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opsmith.nnapi.buffers import Buffer, as_memory, checked_dimensions
from opsmith.nnapi.codes import Version
from opsmith.nnapi.ends import Bound, End
from opsmith.nnapi.status import DriverError
from opsmith.nnapi.validation import MOST_BYTES, is_whole


@dataclass(frozen=True)
class Argument:
    """A stretch of a pool. `dimensions` gives those that the model leaves unknown."""

    pool: int = 0
    offset: int = 0
    length: int = 0
    dimensions: tuple[int, ...] = ()
    has_no_value: bool = False


@dataclass(frozen=True)
class Request:
    """A pool is a `Buffer` or any contiguous memory, such as a bytearray, an mmap or an array."""

    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    pools: Sequence[Any]


def bind(request: Request, inputs: list[End], outputs: list[End], version: Version) -> tuple[list[Bound], list[Bound]]:
    if not isinstance(request, Request) or not isinstance(request.pools, tuple | list):
        raise DriverError(f"expected a Request with a list of pools, but got {request!r:.60}")
    pools = [pool if isinstance(pool, Buffer) else as_memory(pool) for pool in request.pools]

    def bound(what: str, arguments: Sequence[Argument], ends: list[End]) -> list[Bound]:
        if not isinstance(arguments, tuple | list) or not all(isinstance(it, Argument) for it in arguments):
            raise DriverError(f"the request's {what} must be a list of Arguments, not {arguments!r:.60}")
        if len(arguments) != len(ends):
            raise DriverError(f"the model has {len(ends)} {what}, but the request has {len(arguments)}")
        return [_bound(argument, end, pools, version) for argument, end in zip(arguments, ends, strict=True)]

    return bound("inputs", request.inputs, inputs), bound("outputs", request.outputs, outputs)


def stretch(pool: memoryview, offset: int, length: int, label: str) -> memoryview:
    if offset + length > len(pool):
        raise DriverError(f"{label} has offset {offset} and length {length}, but its pool has {len(pool)} bytes")
    return pool[offset : offset + length]


def _bound(argument: Argument, end: End, pools: list[Buffer | memoryview], version: Version) -> Bound:
    given = checked_dimensions(argument.dimensions)
    if argument.has_no_value:
        if argument.pool or argument.offset or argument.length or given:
            raise DriverError(f"{end.label} has no value, so it cannot have a place or dimensions")
        return Bound()
    if not is_whole(argument.pool, 0, len(pools) - 1):
        raise DriverError(f"{end.label} lies in pool {argument.pool!r}, but there are {len(pools)} pools")
    if not (is_whole(argument.offset, 0, MOST_BYTES) and is_whole(argument.length, 0, MOST_BYTES)):
        raise DriverError(
            f"{end.label} has offset {argument.offset!r} and length {argument.length!r}; "
            f"both must be whole numbers from 0 to {MOST_BYTES}"
        )
    pool, offset, length = pools[argument.pool], int(argument.offset), int(argument.length)
    dimensions = end.narrowed(given)
    if isinstance(pool, Buffer):
        return pool._bind(end, offset, length, dimensions)
    if end.is_output and version < Version.V1_2 and not end.nbytes(dimensions):
        raise DriverError(f"before HAL 1.2, {end.label} needs all its dimensions, but has {list(dimensions)}")
    return end.bind(stretch(pool, offset, length, end.label), dimensions)
