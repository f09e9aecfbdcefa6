"""The one table of the C API's functions. The header, the library and the dispatch in Python all follow from it."""

import functools
import itertools
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from opsmith.ir.errors import Error
from opsmith.nnapi import exiting
from opsmith.nnapi.ndk import pointers
from opsmith.nnapi.ndk.results import Code, CodedError, code_of

Body = TypeVar("Body", bound=Callable[..., Any])

HANDLES = ("Device", "Memory", "MemoryDesc", "Model", "Compilation", "Execution", "Burst", "Event")
_STORED_AS = {"uint32_t": "I", "int32_t": "i", "int64_t": "q"}  # anything else is a pointer

log = logging.getLogger("opsmith.nnapi")


class Parameter(NamedTuple):
    type: str
    name: str
    may_be_null: bool

    @property
    def kind(self) -> str | None:
        """What it is a handle of."""
        found = re.fullmatch(r"(?:const )?(\w+)\*", self.type)
        return found[1] if found and found[1] in HANDLES else None


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    parameters: list[Parameter]
    result: Parameter | None  # what is written through a further, last parameter
    body: Callable[..., Any]
    handles: list[tuple[int, str]]  # the position and kind of each parameter that the body gets as an object


functions: dict[str, Function] = {}

# A handle is a number that is never used again, so one that is stale or of another kind is found out.
_objects: dict[int, Any] = {}
_numbers = itertools.count(1 << 16, 16)


def exported(prototype: str) -> Callable[[Body], Body]:
    """`prototype` is C, with the prefix ANeuralNetworks left out and a `?` after a pointer that may be null.

    The body gets handles as objects of the class of that name, and other pointers as addresses. What it returns is
    stored in the parameter after `->`, or else is the result code.
    """
    found = re.fullmatch(r"(\w+)\((.*)\)(?: -> (.+))?", prototype)
    assert found, prototype
    parameters = [_parameter(text) for text in found[2].split(", ") if text]
    name, result = found[1], _parameter(found[3]) if found[3] else None
    is_free = name.endswith("_free")  # it gets the number itself
    handles = [(position, it.kind) for position, it in enumerate(parameters) if it.kind and not is_free]

    def register(body: Body) -> Body:
        functions[name] = Function(name, parameters, result, body, handles)
        return body

    return register


def freed(kind: str, name: str) -> None:
    """Exports the usual `_free`."""
    exported(f"{kind}_free({kind}*? {name})")(functools.partial(release, kind))


def call(name: str, *given: Any) -> int:
    """The library has already refused null pointers."""
    try:
        function, arguments = functions[name], list(given)
        for position, kind in function.handles:
            arguments[position] = find(arguments[position], kind)
        if function.result is None:
            return function.body(*arguments) or 0
        place = arguments.pop()
        value = function.body(*arguments)
        if not isinstance(value, int):
            value = handle_for(value)
        pointers.store(_STORED_AS.get(function.result.type, "P"), place, value)
        return 0
    except Exception as error:
        code, is_ours = code_of(error), not isinstance(error, Error | MemoryError)
        if code != Code.OUTPUT_INSUFFICIENT_SIZE:  # which is how a client asks for shapes
            log.error("ANeuralNetworks%s: %s: %s", name, code.name, error, exc_info=is_ours)
        return code


def handle_for(item: object) -> int:
    _objects[handle := next(_numbers)] = item
    return handle


def find(handle: int, kind: str) -> Any:
    if type(item := _objects.get(handle)).__name__ != kind:
        raise Error(f"{handle:#x} is not an ANeuralNetworks{kind}, or has been freed")
    return item


def find_all(address: int, count: int, kind: str) -> list[Any]:
    handles = pointers.load("P", address, count) if count else ()
    if 0 in handles:
        raise CodedError(Code.UNEXPECTED_NULL, f"item {handles.index(0)} of the list is null")
    return [find(handle, kind) for handle in handles]


def release(kind: str, handle: int) -> None:
    """Whatever still uses the object keeps it alive."""
    find(handle, kind)
    if not exiting.has_begun:  # freeing code calls LLVM too
        del _objects[handle]


def _parameter(text: str) -> Parameter:
    type, name = text.rsplit(" ", 1)
    return Parameter(type.removesuffix("?"), name, type.endswith("?"))
