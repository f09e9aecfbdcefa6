"""Turns a lowered graph into machine code and packed weights, or finds them in the cache."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from opsmith.backends.cache import Cache, digest
from opsmith.backends.cpu import pages
from opsmith.backends.lowering import Lowered, Weight
from opsmith.backends.plan import Plan
from opsmith.codegen import llvm
from opsmith.ir.types import Array
from opsmith.lang.targets import Target


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    objects: dict[str, bytes]  # by cache key
    weights: Array


def build(lowered: Lowered, target: Target, cache: Cache, key: str | None = None) -> Compiled:
    """With a `key`, `restore` can find the whole result again. Without, only the objects are kept."""
    weights = pages.allocate(lowered.plan.weight_bytes)

    def pack() -> None:
        pack_weights(lowered.weights, weights)
        if key:
            cache.write(digest(key, "weights"), weights.data)

    # NumPy and LLVM both release the GIL, so the two jobs overlap.
    with ThreadPoolExecutor(1) as background:
        packing = background.submit(pack)
        objects = dict(compile_cached(text, target, cache) for text in lowered.modules.values())
        packing.result()
    if key:
        cache.write(key, " ".join(objects).encode() + b"\n" + lowered.plan.to_bytes())
    return Compiled(lowered.plan, objects, weights)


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
    object_keys, _, text = entry.partition(b"\n")
    objects = {}
    for object_key in object_keys.decode().split():
        if (image := cache.read(object_key)) is None:
            return None
        objects[object_key] = image
    plan = Plan.from_bytes(text)
    weights = pages.allocate(plan.weight_bytes)
    return Compiled(plan, objects, weights) if cache.read_into(digest(key, "weights"), weights.data) else None


def pack_weights(weights: Iterable[Weight], memory: Array) -> None:
    for weight in weights:
        weight.pack(memory[weight.offset : weight.end])
