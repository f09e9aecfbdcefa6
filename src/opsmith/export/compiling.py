"""From a graph to its kernels, and from all the IR to one object that keeps the promises made of it."""

import re

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.backends.lowering import Lowered
from opsmith.codegen import llvm
from opsmith.export.elf import Object
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Graph, listed
from opsmith.lang.targets import Target

# Besides memcpy and its kin: the compiler's own library, which every link has, and the pool's threads.
_ALLOWED = re.compile(
    r"mem(cpy|move|set|cmp)|__\w+|_GLOBAL_OFFSET_TABLE_|pthread_\w+|sched_yield|nanosleep|clock_gettime"
)
_MOST_LISTED = 10


def lowered(graph: Graph, target: Target, threads: int) -> Lowered:
    backend = CpuBackend(checked=False).for_threads(threads)
    backend.target = target
    if refused := [f"{node.label}: {reason}" for node in graph.nodes if (reason := backend.refusal(node))]:
        more = [f"and {len(refused) - _MOST_LISTED} more"] * (len(refused) > _MOST_LISTED)
        start = "these nodes cannot be native code; an operator needs `compose`, a formula or a kernel to be exported:"
        raise UnsupportedError("\n  ".join([start, *refused[:_MOST_LISTED], *more]))
    return backend.lower(graph)


def compiled(text: str, source: Lowered, target: Target) -> Object:
    """LLVM adds calls as it selects instructions, so only the object can say what it needs."""
    image = Object(llvm.compile_object(text, target))
    if foreign := _foreign(image):
        needs = {name: _foreign(Object(llvm.compile_object(ir, target))) for name, ir in source.modules.items()}
        lines = {
            f"{listed(it.origins)}: {', '.join(needs[it.kernel])}" for it in source.plan.launches if needs[it.kernel]
        }
        start = f"on {target.name}, these nodes would call the C library, which an exported model does without:"
        raise UnsupportedError("\n  ".join([start, *(sorted(lines)[:_MOST_LISTED] or foreign)]))
    return image


def _foreign(image: Object) -> list[str]:
    return [name for name in image.undefined() if not _ALLOWED.fullmatch(name)]
