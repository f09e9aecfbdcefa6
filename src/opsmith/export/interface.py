"""What the header and the object agree on: a run's parameters, the context's fields, the state and the statuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from opsmith.backends.plan import FIRST_INPUT, Plan
from opsmith.export import c_text
from opsmith.ir import dims
from opsmith.ir.names import Names
from opsmith.ir.types import TensorType
from opsmith.lang.targets import Target
from opsmith.passes.memory import aligned
from opsmith.runtime.signature import Signature
from opsmith.runtime.state import Kept

ALIGNMENT = 16  # bytes, of the arena and the state: what malloc gives on a 64-bit system


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    ARENA_TOO_SMALL = 2
    STATE_FULL = 3
    TOO_LARGE = 4
    NO_THREADS = 5
    SELF_TEST_FAILED = 6
    FIRST_NODE_ERROR = 16  # from here on, each is some node's complaint


class Field(NamedTuple):
    """A member of the context. Each is a `size_t` or a pointer, or an array of them, so that nothing is padded."""

    type: str
    name: str
    remark: str
    length: int = 0  # for an array


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    label: str  # such as input0
    name: str  # in the model
    parameter: str
    type: TensorType
    base: int
    is_late: bool = False  # its size depends on data, so the caller gets a pointer into the arena

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.type.shape)


@dataclass(frozen=True)
class Held:
    """A tensor of the state."""

    kept: Kept
    before: int  # its bases
    after: int
    offset: int
    nbytes: int


class Interface:
    def __init__(
        self, name: str, target: Target, signature: Signature, plan: Plan, threads: int, more: Sequence[Field] = ()
    ) -> None:
        self.name, self.target, self.signature, self.threads = name, target, signature, threads
        self.growth, names = signature.growth, Names()
        first_output = FIRST_INPUT + len(signature.inputs) + len(signature.state)

        def ports(role: str, types: dict[str, TensorType], first: int, late: Sequence[bool]) -> list[Port]:
            words = (c_text.identifier(f"{role.removesuffix('put')} {key}") for key in types)
            # Of a model called "in", the input "run" would hide the function.
            parameters = (names.unique(f"the_{it}" if it.startswith(f"{name}_") else it) for it in words)
            return [
                Port(f"{role}{n}", key, next(parameters), type, first + n, late[n])
                for n, (key, type) in enumerate(types.items())
            ]

        self.inputs = ports("input", signature.inputs, FIRST_INPUT, [False] * len(signature.inputs))
        self.outputs = ports("output", signature.outputs, first_output, [it is not None for it in plan.results])
        self.ports = [*self.inputs, *self.outputs]
        self.first_heap = first_output + len(plan.results)
        self.state: list[Held] = []
        self.state_bytes = 0
        for n, kept in enumerate(signature.state, -len(signature.state)):
            nbytes = self._room(kept)
            self.state.append(Held(kept, first_output + n, self.first_heap + n, self.state_bytes, nbytes))
            self.state_bytes += aligned(nbytes)
        # The field that holds each free dimension.
        self.free = {key: names.unique(c_text.identifier(f"dim {key}")) for key in free_sizes(signature)}
        self.has_heaps = bool(plan.heaps)
        self.fields = [*self._fields(), *more]

    @property
    def arena_varies(self) -> bool:
        return bool(self.free or self.growth or self.has_heaps)

    def position(self, field: str) -> int:
        """In words from the start of the context."""
        count = [it.name for it in self.fields].index(field)
        return sum(it.length or 1 for it in self.fields[:count])

    @property
    def context_words(self) -> int:
        return sum(it.length or 1 for it in self.fields)

    def _room(self, kept: Kept) -> int:
        if not (kept.block and self.growth):
            return kept.initial.nbytes
        row = TensorType(kept.initial.dtype, kept.initial.shape[1:])
        return dims.evaluate(dims.ceil_divide(self.growth.capacity, kept.block) * row.nbytes, {})

    def _fields(self) -> list[Field]:
        macro = self.name.upper()
        fields = [
            Field(
                "void *",
                "arena",
                f"Working memory, aligned to {macro}_ALIGNMENT. No run needs what another left there.",
            ),
            Field("size_t ", "arena_bytes", "Its size."),
            Field("size_t ", "seed", "Of random operators. Each use advances it."),
        ]
        if self.arena_varies:
            fields.append(Field("size_t ", "arena_needed", f"Set by {self.name}_measure, and by each run."))
        if self.state:
            fields.append(Field("void *", "state", f"{macro}_STATE_BYTES bytes, aligned like the arena."))
        if self.growth:
            fields.append(Field("size_t ", "length", "The entries in the state. Lower it to forget the last ones."))
        if self.threads > 1:
            fields.append(Field(f"{self.name}_pool *", "pool", "A started pool, or NULL for the calling thread alone."))
        fields += [Field("size_t ", field, f"The free dimension {key!r}.") for key, field in self.free.items()]
        for port in self.outputs:
            if not port.is_fixed:
                setter = "each run" if port.is_late else f"{self.name}_measure, and by each run"
                fields.append(Field("size_t ", f"{port.label}_shape", f"Set by {setter}.", port.type.rank))
        return fields


def free_sizes(signature: Signature) -> list[str]:
    """The dimensions that the caller chooses."""
    names = (name for type in signature.inputs.values() for size in type.shape for name in sorted(dims.symbols(size)))
    return [name for name in dict.fromkeys(names) if not (signature.growth and name == signature.growth.length)]


def plausible_sizes(signature: Signature) -> dict[str, int]:
    """Small values of the free dimensions that the model accepts, if such are easily found. The state is empty."""
    empty = {signature.growth.length: 0} if signature.growth else {}
    batches = {str(type.shape[0]) for type in signature.inputs.values() if type.shape}
    guesses = [
        empty | {name: 1 if keeps_batch and name in batches else size for name in free_sizes(signature)}
        for keeps_batch in (True, False)
        for size in (1, 2, 4, 8, 16, 32, 64, 128, 224, 256, 512)
    ]
    return next((it for it in guesses if not any(rule.failure(it) for _, rule in signature.rules)), guesses[0])
