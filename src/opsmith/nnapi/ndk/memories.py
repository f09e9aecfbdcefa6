"""Memory: a mapped file, or a buffer of the driver's that a descriptor asks for."""

import mmap
import os
import stat
from dataclasses import dataclass

from opsmith.ir.errors import Error
from opsmith.nnapi.buffers import Buffer, Role, checked_dimensions
from opsmith.nnapi.ends import Dimensions, combined
from opsmith.nnapi.ndk import pointers
from opsmith.nnapi.ndk.compilations import Compilation
from opsmith.nnapi.ndk.results import Code, CodedError, bad_state
from opsmith.nnapi.ndk.table import exported, freed


@dataclass
class Memory:
    pool: memoryview | Buffer


class MemoryDesc:
    def __init__(self) -> None:
        self.roles: list[Role] = []
        self.dimensions: Dimensions = ()
        self.is_finished = False

    def change(self, roles: list[Role], dimensions: Dimensions) -> None:
        """A change that is refused leaves it as it was."""
        if (both := combined(self.dimensions, checked_dimensions(dimensions))) is None:
            raise Error(f"the dimensions {list(dimensions)} disagree with the earlier {list(self.dimensions)}")
        roles = self.roles + roles
        self.dimensions, self.roles = Buffer(roles, both).dimensions if roles else both, roles

    def add(self, compilation: Compilation, index: int, frequency: float, is_output: bool) -> None:
        self.check_open()
        if compilation.prepared is None:
            raise Error("the compilation has not finished")
        if not 0 < frequency <= 1:
            raise Error(f"the frequency must be above 0 and at most 1, but is {frequency}")
        self.change([Role(compilation.prepared, index, is_output)], ())

    def check_open(self) -> None:
        if self.is_finished:
            raise bad_state("the descriptor is finished, so it cannot change")


@exported("Memory_createFromFd(size_t size, int protect, int fd, size_t offset) -> Memory* memory")
def from_file(size: int, protect: int, fd: int, offset: int) -> Memory:
    if not size or fd < 0:
        raise Error(f"the size is {size} and the file descriptor {fd}")
    if protect & ~(mmap.PROT_READ | mmap.PROT_WRITE) or not protect:
        raise Error(f"the protection must be PROT_READ, PROT_WRITE or both, but is {protect:#x}")
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    try:
        status = os.fstat(fd)
        if stat.S_ISREG(status.st_mode) and offset + size > status.st_size:
            raise Error(f"the offset is {offset} and the size {size}, but the file has {status.st_size} bytes")
        # Always readable, so that reading what was declared write-only cannot crash.
        mapping = mmap.mmap(fd, size + skipped, prot=protect | mmap.PROT_READ, offset=offset - skipped)
    except (OSError, OverflowError, ValueError) as error:
        raise Error(f"file descriptor {fd} cannot be mapped: {error}") from error
    return Memory(memoryview(mapping)[skipped:])


@exported("Memory_createFromAHardwareBuffer(const AHardwareBuffer* ahwb) -> Memory* memory")
def from_hardware_buffer(_: int) -> Memory:
    raise CodedError(Code.UNMAPPABLE, "hardware buffers exist only on Android")


@exported("Memory_createFromDesc(const MemoryDesc* desc) -> Memory* memory")
def from_descriptor(descriptor: MemoryDesc) -> Memory:
    if not descriptor.is_finished:
        raise bad_state("the descriptor is not finished")
    return Memory(Buffer(descriptor.roles, descriptor.dimensions))


@exported("Memory_copy(const Memory* src, const Memory* dst)")
def copy(source: Memory, target: Memory) -> None:
    if isinstance(target.pool, Buffer):
        target.pool.copy_from(source.pool)
    elif isinstance(source.pool, Buffer):
        source.pool.copy_to(target.pool)
    elif target.pool.readonly:
        raise Error("the destination is read-only")
    elif len(source.pool) != len(target.pool):
        raise Error(f"the source has {len(source.pool)} bytes, and the destination {len(target.pool)}")
    else:
        target.pool[:] = source.pool


@exported("MemoryDesc_addInputRole(MemoryDesc* desc, const Compilation* compilation, uint32_t index, float frequency)")
def add_input_role(descriptor: MemoryDesc, compilation: Compilation, index: int, frequency: float) -> None:
    descriptor.add(compilation, index, frequency, is_output=False)


@exported("MemoryDesc_addOutputRole(MemoryDesc* desc, const Compilation* compilation, uint32_t index, float frequency)")
def add_output_role(descriptor: MemoryDesc, compilation: Compilation, index: int, frequency: float) -> None:
    descriptor.add(compilation, index, frequency, is_output=True)


@exported("MemoryDesc_setDimensions(MemoryDesc* desc, uint32_t rank, const uint32_t*? dimensions)")
def set_dimensions(descriptor: MemoryDesc, rank: int, dimensions: int) -> None:
    if rank and not dimensions:
        raise CodedError(Code.UNEXPECTED_NULL, f"the dimensions are null, but the rank is {rank}")
    descriptor.check_open()
    descriptor.change([], pointers.dimensions(dimensions, rank) if rank else ())


@exported("MemoryDesc_finish(MemoryDesc* desc)")
def finish(descriptor: MemoryDesc) -> None:
    descriptor.check_open()
    if not descriptor.roles:
        raise Error("the descriptor has no role")
    descriptor.is_finished = True


exported("MemoryDesc_create() -> MemoryDesc* desc")(MemoryDesc)
freed("MemoryDesc", "desc")
freed("Memory", "memory")
