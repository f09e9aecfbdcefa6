"""The base of operators that compute each output element from the matching input elements."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from opsmith import lang
from opsmith.ir import conditions
from opsmith.ir.operator import Operator, is_being_copied
from opsmith.ir.types import TensorType, common_dtype


class Elementwise(Operator, register=False):
    """Give `reference` and `formula`. The inputs broadcast, and chains of such operators fuse into one kernel."""

    in_place = True
    aligned_inputs = True
    cheap: ClassVar[bool] = False  # the formula is an instruction or two

    formula: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # The kernel is only as good as its formula.
        if cls.kernel in (None, Elementwise.kernel) and not is_being_copied():
            cls.kernel = Elementwise.kernel if getattr(cls, "formula", None) else None  # type: ignore[method-assign, assignment]

    def infer(self, *inputs: Any, **_: Any) -> TensorType:  # typed so that a subclass may name its own inputs
        return TensorType(common_dtype(*inputs), conditions.broadcast(*(x.shape for x in inputs)))

    def kernel(self, y: lang.Buffer, *inputs: lang.Buffer) -> None:
        lang.apply(self.formula, y, *inputs)

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self
