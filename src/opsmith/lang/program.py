"""A traced kernel: the form that code generators read.

Every instruction has an element type and a lane count. Its `detail` is given after the colon.

  constant: number               parameter: position            task, worker, group, member
  add sub mul div rem            and or xor shl shr             lt le eq ne
  udiv                           neg abs sqrt floor ceil round  fma(a, b, c)   select(condition, a, b)
  call(*scalars): name           a function of the C maths library
  convert   bitcast              pack(*scalars)                 shuffle(a, b): lane numbers into a, then b
  dot(a, b, total)               each lane of `total`, plus the products of its share of the lanes of `a` and `b`
  address(memory, offset)        or_zeros(memory, valid): size  local: size
  load(memory): offset           store(memory, value): offset   prefetch(memory): offset
  variable   read(variable)      write(variable, value)         check(condition): status to return if it is false
  loop(start, stop): step        if(condition)                  each with a `body`; a loop is its own counter
  shared: size                   barrier: whether it orders the arena too, and not only what is `shared`
  keep_order                     a hint, like prefetch

Offsets and sizes count elements.
Integer `div` and `rem` round towards zero and, like `udiv`, give 0 for a zero divisor.
A type that is not its own `working_type` is only moved and bitcast, or converted if the target `converts_float16`.
An instruction that stands for memory has no lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from opsmith.ir.blame import Line
from opsmith.ir.dims import Dim
from opsmith.ir.types import DType, TensorType


@dataclass(eq=False, slots=True)
class Scope:
    depth: int  # 0 holds what the stages of a kernel share
    body: list["Instruction"] = field(default_factory=list)
    known: dict[Any, "Instruction"] = field(default_factory=dict)  # results that need not be computed again
    open: bool = True
    line: Line | None = None  # where a kernel from outside opsmith opened it


@dataclass(eq=False, slots=True)
class Instruction:
    op: str
    dtype: DType
    lanes: int
    args: tuple["Instruction", ...]
    detail: Any
    number: int
    scope: Scope
    body: list["Instruction"] | None = None


@dataclass(frozen=True)
class Operand:
    """One of the buffers that the kernel was given."""

    position: int


@dataclass(frozen=True)
class Packed:
    """Constant operands, made into one array once by `fill(*originals, zeroed_result)`."""

    positions: tuple[int, ...]
    type: TensorType
    fill: Callable[..., object]


@dataclass(frozen=True)
class Scratch:
    nbytes: Dim


@dataclass(frozen=True)
class Size:
    """The value of an expression over free dimensions."""

    dim: Dim


Parameter = Operand | Packed | Scratch | Size


@dataclass(frozen=True)
class Stage:
    """Tasks that may run in any order or at once. All of them end before the next stage begins."""

    tasks: Dim
    body: list[Instruction]
    group: int | None = None  # on a device, so many tasks must run together; None leaves that to the backend


@dataclass
class Kernel:
    parameters: list[Parameter] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)  # status n means complaints[n - 1]
    choices: dict[str, tuple[int | str, ...]] = field(default_factory=dict)  # what a tuner may try, the default first
