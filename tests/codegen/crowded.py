"""Links code where the first free pages are 3 GB apart, as in a large process, and prints what it returns."""

import ctypes
import mmap

from opsmith.codegen import llvm

MODULE = """
@table = private constant [2 x i64] [i64 7, i64 42]
define i64 @entry(i64 %n) nounwind {
  %at = getelementptr i64, ptr @table, i64 %n
  %value = load i64, ptr %at
  ret i64 %value
}
"""
GAP, HOLES = 3 << 30, 64

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t


def reserve(nbytes):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(None, ctypes.c_size_t(nbytes), 0, flags, -1, ctypes.c_size_t(0))


image = llvm.compile_object(MODULE, llvm.host_targets()[0])
llvm.Library([image], ["entry"])  # so that LLVM has made all its own mappings
start = reserve(GAP * HOLES)
while reserve(mmap.PAGESIZE) > start:  # Linux gives out the highest free page.
    pass
for number in range(HOLES):
    libc.munmap(ctypes.c_size_t(start + GAP * number + mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE))
library = llvm.Library([image], ["entry"])
print(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.address("entry"))(1))
