"""Native code against the NumPy reference, on a large case."""

import time
from dataclasses import dataclass

from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims
from opsmith.ir.graph import Graph
from opsmith.runtime.model import Model
from opsmith.tools.benchmark import measure
from opsmith.tools.checker.cases import Case, is_refused
from opsmith.tools.checker.comparing import expected, output_types
from opsmith.tools.checker.subject import Subject
from opsmith.tools.checker.trials import Declined, calling

_MOST_ELEMENTS = 1 << 20
_SLOWEST_REFERENCE = 0.05  # seconds; a case stops growing there
_SECONDS = 0.1


@dataclass(frozen=True)
class Speed:
    """Median seconds for a call. Native code has one thread, as most of NumPy does."""

    case: str
    numpy: float
    native: float | None


def speed(subject: Subject) -> Speed:
    case = _grown(max((family[0] for family in subject.main), key=lambda case: bool(case.sizes)))
    case = case.but(constants=tuple(range(1, len(case.types))) if _has_weights(case) else ())
    types, node, backend = output_types(case), case.node(), CpuBackend(checked=False)
    if not node.inputs:
        raise Declined  # it is computed when compiling

    def in_numpy() -> object:
        results = case.op.evaluate(case.arrays, types)
        return [y.copy() for y in results] if case.op.view else results  # a model's outputs are new arrays

    with calling(type(case.op)):
        numpy = measure(in_numpy, _SECONDS).median
        if backend.refusal(node):
            return Speed(str(case), numpy, None)
        inputs = {x.name: x for x in node.inputs if x.data is None}
        model = Model(Graph(inputs, {f"y{n}": y for n, y in enumerate(node.outputs)}), [backend], 1)
        arrays = case.arrays[: len(inputs)]
        return Speed(str(case), numpy, measure(lambda: model(*arrays), _SECONDS).median)


def _has_weights(case: Case) -> bool:
    return any(type.shape != case.types[0].shape for type in case.types)


def _grown(case: Case) -> Case:
    """Double one size after another, the last first."""
    growing = list(case.sizes)[::-1]
    case = next(c for c in (case.but(sizes=dict.fromkeys(case.sizes, 8)), case) if c is case or not is_refused(c))
    while growing:
        name = growing.pop(0)
        larger = case.but(sizes={**case.sizes, name: 2 * case.sizes[name]})
        try:
            elements = max(larger.elements, *(dims.evaluate(type.size, {}) for type in output_types(larger)))
            if elements > _MOST_ELEMENTS or larger.sizes[name] > _MOST_ELEMENTS:
                continue
            _, start = larger.arrays, time.perf_counter()
            expected(larger)
        except Declined:
            continue
        case = larger
        if time.perf_counter() - start > _SLOWEST_REFERENCE:
            break
        growing.append(name)
    return case
