"""How an operation's operands are declared, and matched against those that a model gives it.

A form lists slots, as in "x:T[1-4] beta:real |1.2 axis -> y:T". A slot is `name:kind[ranks]`, and a bare name is an
INT32. After it, `?` allows the operand to be omitted and `*` allows any number of them. At `|1.2` the inputs may end,
and the rest need that version. Without `->` there is one output, of type T.

| Kind                 | Operand                                                                  |
| `T`                  | of the one type that the operation is used with                          |
| `filter`             | T, or per-channel if T is quantized                                      |
| `bias`, `box`        | T; but if that is quantized, TENSOR_INT32 and TENSOR_QUANT16_ASYMM       |
| `sizes`, `indices`   | TENSOR_INT32 that shapes the graph, and one that is only data            |
| `int`, `bool`        | a scalar                                                                 |
| `real`               | FLOAT16 if T is TENSOR_FLOAT16, and else FLOAT32                         |
| `element`            | a scalar that is data: a float like T's, or else INT32                   |
| `fused`, `layout`    | the activation of the result, and whether images are channels-first      |
| `any`, a type's name | just that                                                                |
"""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opsmith.ir.errors import Error
from opsmith.nnapi.codes import OperandType, OperationType, Version
from opsmith.nnapi.model import Lifetime, Model, Operand

F32, F16, I32 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_FLOAT16, OperandType.TENSOR_INT32
U8, S8 = OperandType.TENSOR_QUANT8_ASYMM, OperandType.TENSOR_QUANT8_ASYMM_SIGNED
MASK, PER_CHANNEL = OperandType.TENSOR_BOOL8, OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
FLOATS = (F32, F16)
REALS = (*FLOATS, U8, S8)
NUMBERS = (*REALS, I32)

_SLOT = re.compile(r"(\w+)(?::(\w+))?(?:\[(\d)(?:-(\d))?\])?([?*]?)")
_FIXED = {
    "sizes": I32,
    "indices": I32,
    "int": OperandType.INT32,
    "fused": OperandType.INT32,
    "bool": OperandType.BOOL,
    "layout": OperandType.BOOL,
    **OperandType.__members__,
}


@dataclass(frozen=True)
class Slot:
    name: str
    kind: str
    ranks: range | None
    suffix: str

    @property
    def is_attribute(self) -> bool:
        """Whether its translation gets it by name, as a Python value, and not among the inputs."""
        return self.kind == "real" or (self.kind in _FIXED and not _FIXED[self.kind].is_tensor)

    def types(self, main: OperandType) -> Collection[OperandType]:
        real = OperandType.FLOAT16 if main == F16 else OperandType.FLOAT32
        if self.kind in _FIXED:
            return [_FIXED[self.kind]]
        if self.kind == "any":
            return list(OperandType)
        if self.kind == "real":
            return [real]
        if self.kind == "element":
            return [real if main in FLOATS else OperandType.INT32]
        if self.kind == "T" or main in FLOATS:
            return [main]
        return {"filter": [main, PER_CHANNEL], "bias": [I32], "box": [OperandType.TENSOR_QUANT16_ASYMM]}[self.kind]

    def check_rank(self, rank: int) -> None:
        if self.ranks and rank not in self.ranks:
            wanted = f"{self.ranks[0]} to {self.ranks[-1]}" if len(self.ranks) > 1 else self.ranks[0]
            raise Error(f"{self.name} must have {wanted} dimensions, but has {rank}")


class Use(NamedTuple):
    """An operation's operands."""

    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    model: Model


class Form(NamedTuple):
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    since: Version


@dataclass(frozen=True)
class Signature:
    types: Collection[OperandType]
    texts: Sequence[str]
    later: Mapping[OperandType, Version]
    rule: Callable[[Use], Version | None] | None

    @functools.cached_property
    def forms(self) -> list[Form]:
        return [form for text in self.texts for form in _parsed(text)]

    def match(self, use: Use) -> Form:
        """The form that these operands have, with a slot for each, and the first version that allows them."""
        operands, misfits = (*use.inputs, *use.outputs), []
        for form in self.forms:
            inputs, outputs = _spread(form.inputs, len(use.inputs)), _spread(form.outputs, len(use.outputs))
            if inputs is None or outputs is None:
                continue
            pairs = list(zip((*inputs, *outputs), operands, strict=True))
            main = next((operand.type for slot, operand in pairs if slot.kind == "T"), F32)
            if misfit := next(self._misfits(pairs, main, len(inputs)), None):
                misfits.append(misfit)
                continue
            _check_presence_and_ranks(pairs)
            ruled = self.rule(use) if self.rule else None
            versions = (form.since, self.later.get(main), ruled, *(operand.type.since for operand in operands))
            return Form(inputs, outputs, max(version or Version.V1_0 for version in versions))
        if misfits:
            raise Error(max(misfits)[1])  # the form that fitted longest is the one that was meant
        counts = " or ".join(dict.fromkeys(f"{_count(form.inputs)} and {_count(form.outputs)}" for form in self.forms))
        raise Error(f"it has {len(use.inputs)} inputs and {len(use.outputs)} outputs, but takes {counts}")

    def _misfits(self, pairs: list[tuple[Slot, Operand]], main: OperandType, count: int) -> Iterator[tuple[int, str]]:
        for position, (slot, operand) in enumerate(pairs):
            is_known = main in self.types
            if not is_known and slot.kind != "T":
                continue
            if operand.type not in (allowed := slot.types(main) if is_known else self.types):
                place = f"input {position}" if position < count else f"output {position - count}"
                names = " or ".join(type.name for type in allowed)
                yield position, f"{place} ({slot.name}) must be {names}, not {operand.type.name}"


SIGNATURES: dict[OperationType, Signature] = {}


def declare(
    names: str,
    types: Collection[OperandType],
    *forms: str,
    later: Mapping[OperandType, Version] | None = None,
    rule: Callable[[Use], Version | None] | None = None,
) -> None:
    """Give these operations their forms, in which T is one of `types`.

    `later` has the types that they took up only after both they and the type existed. A `rule` raises an `Error` for
    whatever else is invalid, and may give a version that the operands need.
    """
    for name in names.split():
        SIGNATURES[OperationType[name]] = Signature(types, forms, later or {}, rule)


def _parsed(text: str) -> Iterator[Form]:
    given, _, results = text.partition("->")
    inputs, outputs, since = list[Slot](), [_slot(word) for word in (results or "y:T").split()], Version.V1_0
    for word in given.split():
        if word.startswith("|"):
            yield Form(tuple(inputs), outputs, since)
            since = Version[f"V{word[1:].replace('.', '_')}"]
        else:
            inputs.append(_slot(word))
    yield Form(inputs, outputs, since)


def _slot(word: str) -> Slot:
    found = _SLOT.fullmatch(word)
    assert found, word
    name, kind, low, high, suffix = found.groups()
    return Slot(name, kind or "int", range(int(low), int(high or low) + 1) if low else None, suffix)


def _spread(slots: Sequence[Slot], count: int) -> list[Slot] | None:
    """One for each of `count` operands, if there can be so many."""
    spare = count - sum(slot.suffix != "*" for slot in slots)
    spread = [each for slot in slots for each in [slot] * (spare if slot.suffix == "*" else 1)]
    return spread if len(spread) == count else None


def _count(slots: Sequence[Slot]) -> str:
    least = sum(slot.suffix != "*" for slot in slots)
    return f"at least {least}" if least < len(slots) else str(least)


def _check_presence_and_ranks(pairs: Sequence[tuple[Slot, Operand]]) -> None:
    for slot, operand in pairs:
        if operand.lifetime == Lifetime.NO_VALUE and slot.suffix != "?" and slot.kind != "any":
            raise Error(f"{slot.name} cannot be omitted")
        may_be_omitted = slot.suffix == "?" and operand.lifetime == Lifetime.SUBGRAPH_INPUT  # by a request
        if operand.dimensions and not may_be_omitted and operand.lifetime != Lifetime.NO_VALUE:
            slot.check_rank(len(operand.dimensions))
