"""What there is to say about each operator. All of it is derived from the definition."""

import dataclasses
import inspect
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from opsmith.backends import catalogue
from opsmith.backends.interface import Backend
from opsmith.ir import attributes, registry
from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, FLOATS, INTEGERS, STORABLE
from opsmith.tools.catalogue.sources import Sources, sources
from opsmith.tools.checker.cases import Template, is_likely, sized
from opsmith.tools.checker.examples import derived


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    default: str | None  # as Python writes it; None if there is none

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + (f" = {self.default}" if self.default else "")


@dataclass(frozen=True)
class Entry:
    name: str
    operator: str
    summary: str
    inputs: list[str]
    attributes: list[Attribute]
    dtypes: list[str]
    backends: dict[str, list[str]]  # the element types in which each takes one of the examples
    sources: Sources

    def backends_in_words(self) -> str:
        return ", ".join(
            name if dtypes == self.dtypes else f"{name} ({in_words(dtypes)})" for name, dtypes in self.backends.items()
        )

    def sources_in_words(self) -> str:
        return "; ".join(f"{format}: {', '.join(names) or '(as a part)'}" for format, names in self.sources.items())


def entries(*, only: Sequence[type[Operator]] = ()) -> list[Entry]:
    """Of every operator, or `only` of these built-in ones, as if nothing else were installed."""
    registry.discover()
    # What is generated must not depend on the devices of the machine that does it.
    usable = [catalogue.named(name) for name in (("cpu", "ref") if only else catalogue.names())]
    operators, found = only or [operator for _, operator in sorted(registry.operators.items())], sources(only)
    return [_entry(operator, usable, found) for operator in operators]


def in_words(dtypes: Sequence[str]) -> str:
    if set(dtypes) == set(STORABLE):
        return "all, narrow"
    if set(dtypes) == set(ALL_DTYPES):
        return "all"
    words = list(dtypes)
    for word, family in ("floats", FLOATS), ("integers", INTEGERS):
        if set(family) <= set(words):
            words = list(dict.fromkeys(word if dtype in family else dtype for dtype in words))
    return ", ".join(words)


def _entry(operator: type[Operator], usable: Iterable[Backend], found: Mapping[type[Operator], Sources]) -> Entry:
    hints = typing.get_type_hints(operator)
    return Entry(
        name=operator.function_name,
        operator=operator.__name__,
        summary=" ".join(inspect.cleandoc(operator.__doc__ or "").partition("\n\n")[0].split()),
        inputs=[str(p.replace(annotation=p.empty)) for p in operator.input_parameters()],
        attributes=[
            Attribute(
                f.name,
                attributes.describe(hints[f.name]),
                None if f.default is dataclasses.MISSING else repr(f.default),
            )
            for f in dataclasses.fields(operator)
        ],
        dtypes=list(operator.dtypes),
        backends=_support(operator, list(usable)),
        sources=found.get(operator, {}),
    )


def _templates(operator: type[Operator], examples: Iterable[Example], dtype: str) -> list[Template]:
    """Those that are quickly seen to take this type, if any are: a search for sizes in vain is slow."""
    templates = []
    for example in examples:
        with suppress(Exception):
            templates.append(Template.of(operator, example, dtype))
    return [template for template in templates if template.dtype == dtype and is_likely(template)] or templates


def _support(operator: type[Operator], usable: Sequence[Backend]) -> dict[str, list[str]]:
    taken: dict[str, list[str]] = {backend.name: [] for backend in usable}
    examples = operator.examples or derived(operator)[:1]
    for dtype in operator.dtypes:
        takers = {"ref"}
        for template in _templates(operator, examples, dtype):
            if takers >= taken.keys():
                break
            with suppress(Exception):  # a broken operator is still listed; `opsmith op check` says what is wrong
                node = next(sized(template, seed=0)).node()
                if not node.inputs or node.inputs[0].dtype.name == dtype:
                    takers |= {backend.name for backend in usable if backend.refusal(node) is None}
        for name in takers & taken.keys():
            taken[name].append(dtype)
    return {name: dtypes for name, dtypes in taken.items() if dtypes}
