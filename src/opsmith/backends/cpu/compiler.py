"""Turns a lowered graph into machine code and packed weights, or finds them in the cache."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from opsmith.backends.cache import Cache, digest
from opsmith.backends.cpu import pages
from opsmith.backends.lowering import Lowered, Weight
from opsmith.backends.plan import Plan
from opsmith.codegen import headroom, llvm
from opsmith.ir.types import Array
from opsmith.lang.targets import Target

_THREAD_BYTES = 256 << 20  # for a stack and a heap of its own, with room left for LLVM


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    objects: dict[str, bytes]  # by cache key
    weights: Array


def build(lowered: Lowered, target: Target, cache: Cache, key: str | None = None) -> Compiled:
    """With a `key`, `restore` can find the whole result again. Without, only the objects are kept."""
    weights = pages.allocate(lowered.plan.weight_bytes)
    # Processes may write one key at once. Named by their plan, the weights are never read with another's offsets.
    plan = lowered.plan.to_bytes() if key else b""
    weights_key = digest(key or "", plan)

    with packing(lowered.weights, weights, (lambda: cache.write(weights_key, weights.data)) if key else None):
        objects = dict(compile_cached(text, target, cache) for text in lowered.modules.values())
    if key:
        cache.write(key, " ".join([weights_key, *objects]).encode() + b"\n" + plan)
    return Compiled(lowered.plan, objects, weights)


@contextmanager
def packing(weights: Iterable[Weight], memory: Array, then: Callable[[], None] | None = None) -> Iterator[None]:
    """Packs while the body compiles, as NumPy and LLVM both release the GIL. If no thread can be had, it packs last."""
    abandoned = threading.Event()

    def work() -> None:
        pack_weights(itertools.takewhile(lambda _: not abandoned.is_set(), weights), memory)
        if then and not abandoned.is_set():
            then()

    with ThreadPoolExecutor(1) as background:
        try:
            headroom.require(_THREAD_BYTES, "start a thread")  # one that starts and then finds none hangs its starter
            finish: Callable[[], None] = background.submit(work).result
        except (MemoryError, RuntimeError):
            finish = work
        try:
            yield
            finish()
        finally:
            abandoned.set()  # so that an error or Ctrl-C waits for one weight only


def compile_cached(text: str, target: Target, cache: Cache) -> tuple[str, bytes]:
    """A module's cache key, and its object file."""
    key = digest(text, llvm.identity(target))
    image = cache.read(key)
    if image is None:
        image = llvm.compile_object(text, target)
        cache.write(key, image)
    return key, image


def restore(cache: Cache, key: str) -> Compiled | None:
    if (entry := cache.read(key)) is None:
        return None
    keys, _, text = entry.partition(b"\n")
    weights_key, *object_keys = keys.decode().split()
    objects = {}
    for object_key in object_keys:
        if (image := cache.read(object_key)) is None:
            return None
        objects[object_key] = image
    plan = Plan.from_bytes(text)
    weights = pages.allocate(plan.weight_bytes)
    return Compiled(plan, objects, weights) if cache.read_into(weights_key, weights.data) else None


def pack_weights(weights: Iterable[Weight], memory: Array) -> None:
    for weight in weights:
        weight.pack(memory[weight.offset : weight.end])
