"""An operator under check, with its cases."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from opsmith.ir.example import Example
from opsmith.ir.operator import Operator
from opsmith.ir.types import ALL_DTYPES, STORABLE
from opsmith.tools.checker.cases import Case, Template, is_likely, is_refused, sized
from opsmith.tools.checker.examples import derived, loosened, preferred_dtypes
from opsmith.tools.checker.trials import Fault, calling

Family = list[Case]  # one template in several sizes, an odd one first


@dataclass(frozen=True)
class Subject:
    operator: type[Operator]
    seed: int
    quick: bool  # vector widths share out the cases, where each would run them all
    main: list[Family]  # each example in the first element type that it takes
    others: dict[str, list[Family]]  # the rest, by element type

    @property
    def families(self) -> list[Family]:
        return [*self.main, *(family for families in self.others.values() for family in families)]

    @property
    def untried_dtypes(self) -> list[str]:
        tried = {family[0].template.dtype for family in self.families}
        return [] if tried == {""} else [dtype for dtype in self.operator.dtypes if dtype not in tried]


def subject_of(operator: type[Operator], seed: int, quick: bool) -> Subject:
    main: list[Family] = []
    others: dict[str, list[Family]] = {}
    for example, is_stated in _examples(operator):
        dtypes = preferred_dtypes(operator)[: None if any(isinstance(x, tuple) for x in example.inputs) else 1]
        try:
            with calling(operator):
                templates = [Template.of(operator, example, dtype) for dtype in dtypes]
        except Fault as fault:
            if is_stated:
                raise Fault(f"{example} cannot be used: {fault}", fault.line) from None
            continue
        families = _families(templates, seed)
        if is_stated and not families and (refusal := _refusal(operator, example)):
            raise Fault(f"{example} is refused: {refusal}", refusal.line)
        main += families[:1]
        for family in families[1:]:
            others.setdefault(family[0].template.dtype, []).append(family)
    if not main:
        guess = Example(*[(3, "n")] * len(operator.input_parameters()))
        required = [f"{f.name}=..." for f in dataclasses.fields(operator) if f.default is dataclasses.MISSING]
        arguments = ", ".join(['(3, "n")'] * len(guess.inputs) + required)
        line = f"examples = [opsmith.Example({arguments})]"
        reason = "" if required or not (refusal := _refusal(operator, guess)) else f" ({refusal})"
        raise Fault(f"no inputs that it accepts were found{reason}. Give the class an example:\n{line}", operator)
    return Subject(operator, seed, quick, main, others)


def _families(templates: list[Template], seed: int) -> list[Family]:
    """A search for sizes is slow, and in vain where it is the element type that is refused. So once some type has
    sizes, another is tried only if it takes one of them."""
    likely = list(filter(is_likely, templates))
    first = next((family for template in likely or templates if (family := list(sized(template, seed)))), [])
    hopeful = (t for t in templates if t in likely or not all(is_refused(case.but(template=t)) for case in first))
    return [family for t in hopeful if (family := first if first and t is first[0].template else list(sized(t, seed)))]


def _refusal(operator: type[Operator], example: Example) -> Fault | None:
    try:
        with calling(operator):
            template = Template.of(operator, example, preferred_dtypes(operator)[0])
            case = Case(template, dict.fromkeys(template.names, 8))
            case.op.output_types(case.types)
    except Fault as fault:
        return fault
    return None


def _examples(operator: type[Operator]) -> Iterator[tuple[Example, bool]]:
    stated, dtypes = operator.examples, operator.dtypes
    if not isinstance(dtypes, list | tuple) or not dtypes or not all(dtype in STORABLE for dtype in dtypes):
        raise Fault(f"`dtypes` must be a tuple of names from {', '.join(ALL_DTYPES)}; not {dtypes!r}", operator)
    if not isinstance(stated, list | tuple) or not all(isinstance(example, Example) for example in stated):
        raise Fault(f"`examples` must be a list of opsmith.Example, not {stated!r}", operator)
    for example in stated or derived(operator):
        if loose := loosened(example):
            yield loose, False  # first, since a failure with named sizes can be shrunk
        yield example, bool(stated)
