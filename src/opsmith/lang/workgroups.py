"""Work-items that run together, share memory and wait for one another. On a processor a group has one member."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from numpy.typing import DTypeLike

from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import KernelError
from opsmith.ir.types import BOOL, INT64
from opsmith.lang import storage
from opsmith.lang.buffer import Buffer
from opsmith.lang.control import stage, when
from opsmith.lang.indices import Index, Span, index, require_sizes, unravel
from opsmith.lang.program import Instruction
from opsmith.lang.tracer import current, target
from opsmith.lang.values import Traced, supported


@dataclass
class Group:
    """The groups that are being traced."""

    count: Dim
    size: int
    number: Index
    member: Index
    local_bytes: int = 0  # taken so far
    uses_arena: bool = False  # for a shared array, so that barriers must order global memory too
    barriers: list[Instruction] = field(default_factory=list)


def groups(*shape: Dim, size: int) -> Iterator[tuple[Index, ...]]:
    """A grid with `size` members at each position. It gives the position, and then the member's number."""
    tracer, most = current(), target().group_size
    if not isinstance(size, int) or not 1 <= size <= most:
        raise KernelError(f"a group has from 1 to `lang.target().group_size` members, here {most}, not {size!r}")
    require_sizes(shape, "a grid's")
    count = dims.product(shape)
    for scope in stage(count * size, size if target().device else None):
        number = Index({tracer.effect("group" if size > 1 else "task", INT64, 1): 1})
        member = Index({tracer.effect("member", INT64, 1): 1}) if size > 1 else index(0)
        group = tracer.group = Group(count, size, number, member)
        yield (*unravel(number, shape), member)
        tracer.group = None
        _require_uniform_barriers(scope.body, set())
        for each in group.barriers:
            each.detail = group.uses_arena


def shared(shape: Sequence[int], dtype: DTypeLike | None = None) -> Buffer:
    """An uninitialised array for all members of a group: in local memory while there is any, else in the arena."""
    group, element, device = _group("shared"), supported(dtype), target().device
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise KernelError(f"a shared array has constant sizes from 0 up, not {tuple(shape)}")
    # Each array is counted with the padding that a driver may put before it.
    nbytes = math.ceil(math.prod(shape) * element.itemsize / storage.ALIGNMENT) * storage.ALIGNMENT
    if group.size == 1 and nbytes <= storage.LOCAL_BYTES:
        return storage.local(shape, element)
    if device is None or group.local_bytes + nbytes > device.local_bytes:
        group.uses_arena = True
        return storage.scratch((group.count, *shape), element).at(group.number)
    group.local_bytes += nbytes
    start = current().effect("shared", element, 0, (), math.prod(shape))
    return storage.dense(lambda: start, element, shape)


def barrier() -> None:
    """Wait for the whole group. Afterwards each member sees what the others stored in `shared` arrays."""
    if (group := _group("barrier")).size > 1:
        group.barriers.append(current().effect("barrier", BOOL, 1))


def fold_group(value: Traced, combine: Callable[[Traced, Traced], Traced]) -> Traced:
    """The values of all members combined, lane by lane and always in the same order. Every member gets the result."""
    group, lanes = _group("fold_group"), Span(0, value.lanes)
    if group.size == 1:
        return value
    # Two levels take fewer barriers than a binary tree, and a barrier costs more than a few loads.
    leaders = math.isqrt(group.size)
    values = shared((group.size, value.lanes), value.dtype)
    values[group.member, lanes] = value
    barrier()
    with when(group.member < leaders):
        whole = group.size // leaders * leaders
        values[group.member, lanes] = _paired(
            [values[group.member + n, lanes] for n in range(0, whole, leaders)], combine
        )
    barrier()
    result = _paired([values[n, lanes] for n in (*range(leaders), *range(whole, group.size))], combine)
    barrier()  # in a loop, the next turn stores here again
    return result


def _paired(values: Sequence[Traced], combine: Callable[[Traced, Traced], Traced]) -> Traced:
    half = len(values) // 2
    return combine(_paired(values[:half], combine), _paired(values[half:], combine)) if half else values[0]


def _group(user: str) -> Group:
    if (group := current().group) is None:
        raise KernelError(f"`lang.{user}` belongs inside `lang.groups`")
    return group


def _require_uniform_barriers(body: Sequence[Instruction], varying: set[Instruction], diverged: bool = False) -> None:
    """A barrier that only some members reach hangs a GPU. `varying` gathers what may differ between members."""
    for it in body:
        if it.op in ("member", "load", "read") or not varying.isdisjoint(it.args):
            varying.add(it)
        if it.op == "barrier" and diverged:
            raise KernelError(
                "every member must reach a barrier, so no loop or `when` around it may depend on the member's number, "
                "a load or a variable"
            )
        _require_uniform_barriers(it.body or (), varying, diverged or it in varying)
