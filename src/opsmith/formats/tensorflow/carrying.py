"""Loops and conditionals whose values may be lists.

How a list is best held shows only once the body is read. So a body is read again whenever that has changed.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from opsmith.formats import control
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.tensorflow.lists import Form, IsRead, Items, Log, Ragged, is_list, opened
from opsmith.ir import dims, measures
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value

Values = Sequence[Value]


class _Revised(Exception):
    """A list needs another form than the body was read with."""


class _Forms(dict[int, Form]):
    """Those of the lists among some values, by position."""

    def widen(self, values: Mapping[int, Value], inner: Container[str]) -> bool:
        """Make room for these values too, and tell if that changed anything."""
        before = dict(self)
        for position, value in values.items():
            if is_list(value):
                form = Form.of(opened(value), inner)
                self[position] = self.get(position, form).joined(form)
        return self != before

    def flattened(self, values: Mapping[int, Value]) -> list[Value]:
        parts = (self[n].applied(opened(x)).parts if n in self else [x] for n, x in values.items())
        return [part for own in parts for part in own]

    def restored(self, positions: Iterable[int], flat: list[Value]) -> dict[int, Value]:
        """It takes what it needs off the front of `flat`."""
        values = {}
        for position in positions:
            if (form := self.get(position)) is None:
                values[position] = flat.pop(0)
            else:
                parts = tuple(flat.pop(0) for _ in range(3 if form.kind is Ragged else 1))
                values[position] = form.kind(parts, form.grows).bundled()
        return values


def branch(condition: Dim, then: control.Branch, otherwise: control.Branch) -> Values:
    if isinstance(condition, int):
        return then() if condition else otherwise()
    forms, counts = _Forms(), list[int]()

    def flat(read: control.Branch) -> control.Branch:
        def flattened() -> Values:
            results = dict(enumerate(read()))
            if forms.widen(results, measures.current().sizes) and counts:
                raise _Revised
            if counts and counts[0] != len(results):
                raise Error(f"one branch has {counts[0]} results, and the other {len(results)}")
            counts.append(len(results))
            return forms.flattened(results)

        return flattened

    while True:
        try:
            results = list(control.branch(condition, flat(then), flat(otherwise)))
            return list(forms.restored(range(counts[0]), results).values())
        except _Revised:
            counts.clear()


def repeat(holds: Callable[[Values], Dim], step: Callable[[Values], Values], initial: Values) -> Values:
    """Apply `step` to the values for as long as `holds` says 1 of them."""
    loop = _Loop(holds, step, initial)
    while True:
        try:
            return loop.built()
        except _Revised:
            pass
        except IsRead as read:
            if read.mark not in loop.marks.values():
                raise  # it is an outer loop's
            loop.marks = {position: mark for position, mark in loop.marks.items() if mark is not read.mark}


class _Loop:
    def __init__(self, holds: Callable[[Values], Dim], step: Callable[[Values], Values], initial: Values) -> None:
        self._holds, self._step, self._initial = holds, step, initial
        self._first, self._forms = holds(initial), _Forms()
        self._lists = {position: opened(x) for position, x in enumerate(initial) if is_list(x)}
        # The lists that are taken to be only written to.
        self.marks = {position: Value(items.parts[0].type) for position, items in self._lists.items()}

    def built(self) -> Values:
        carried = {position: x for position, x in enumerate(self._initial) if position not in self.marks}
        self._forms.widen(carried, ())
        flat = self._forms.flattened(carried)

        def iterate(_: Dim, state: Values) -> tuple[Dim, Values]:
            varying = _symbols(state) - _symbols(flat)
            return self._iteration(self._forms.restored(carried, list(state)), varying)

        results = list(control.repeat(control.ENDLESS, self._first, flat, iterate))
        values = self._forms.restored(carried, results)
        for position in self.marks:
            indices, items = (_as_one_write(results.pop(0)) for _ in range(2))
            values[position] = self._lists[position].written(indices, items).bundled()
        return [values[position] for position in range(len(self._initial))]

    def _iteration(self, carried: Mapping[int, Value], varying: set[str]) -> tuple[Dim, Values]:
        logs = {position: Log((mark,), self._lists[position].grows) for position, mark in self.marks.items()}
        results = self._step([logs[n].bundled() if n in logs else carried[n] for n in range(len(self._initial))])
        if any(is_list(y) != (position in self._lists) for position, y in enumerate(results)):
            raise Error("a value that it carries changes between a tensor and a list")
        again, inner = self._holds(results), varying | set(measures.current().sizes)
        writes = [part for position, log in logs.items() for part in _write(log, opened(results[position]), inner)]
        for position, log in logs.items():  # in TensorFlow 2, it is the write that says whether the list grows
            if opened(results[position]).grows and not log.grows:
                self._lists[position] = replace(self._lists[position], grows=True)
                raise _Revised
        following = {position: results[position] for position in carried}
        if self._forms.widen(following, inner):
            raise _Revised
        return again, [*self._forms.flattened(following), *writes]


def _write(log: Log, after: Items, inner: set[str]) -> Values:
    """What an iteration has written to a list, if all that iterations write can be stacked."""
    if after.parts[0] is not log.parts[0] or len(after.parts) == 1:
        raise IsRead(log)
    varies = [not inner.isdisjoint(dims.symbols(size)) for size in after.parts[2].shape]
    # If more than their first size comes from data, only stacking can hold the items, and checks that they agree.
    if varies[0] or (any(varies[1:2]) and not any(varies[2:])):
        raise IsRead(log)
    return after.parts[1:]


def _as_one_write(stack: Value) -> Value:
    return reshaped(stack, (stack.shape[0] * stack.shape[1], *stack.shape[2:]))


def _symbols(values: Values) -> set[str]:
    return {name for x in values for size in x.shape for name in dims.symbols(size)}
