"""What an exported model needs of flash and RAM."""

from dataclasses import dataclass

from opsmith.export.rounding import described
from opsmith.ir.errors import Error

_MOST_LISTED = 8


@dataclass(frozen=True)
class Report:
    """Sizes are in bytes. Where the arena depends on free dimensions, it is given for the `sizes` stated."""

    name: str
    target: str
    files: tuple[str, ...]
    kept: tuple[str, ...]  # those that were not written, because the folder has the user's own
    code_bytes: int
    weight_bytes: int
    other_bytes: int  # tables, constants, the first state and the self-test's vector
    arena_bytes: int  # with scratch; on a microcontroller, with the inputs and outputs too
    state_bytes: int
    stack_bytes: int | None  # known only for a microcontroller
    sizes: dict[str, int]
    arena_may_grow: bool  # some sizes depend on data, and have no known bound
    peak_node: str  # where the most of the arena is in use
    peak_tensors: tuple[tuple[str, int], ...]  # what is in it then
    largest_weights: tuple[tuple[str, int], ...]  # by the node that reads them
    rounding: tuple[str, ...]  # whose integer arithmetic the quantized nodes match
    needs: tuple[str, ...]  # the symbols that the linker must find elsewhere

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + self.weight_bytes + self.other_bytes

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.state_bytes + (self.stack_bytes or 0)

    def __str__(self) -> str:
        lines = [f"{self.name} for {self.target}", *self._flash(), *self._ram()]
        lines += [described(self.rounding)] if self.rounding else []
        return "\n".join([*lines, f"It links against: {', '.join(self.needs) or 'nothing'}"])

    def _flash(self) -> list[str]:
        parts = ("code", self.code_bytes), ("weights", self.weight_bytes), ("other constants", self.other_bytes)
        return [f"Flash: {self.flash_bytes:,} bytes", *_table(parts)]

    def _ram(self) -> list[str]:
        parts = ("arena", self.arena_bytes), ("state", self.state_bytes), ("stack", self.stack_bytes)
        lines = [f"RAM: {self.ram_bytes:,} bytes", *_table(tuple((name, size) for name, size in parts if size))]
        if sizes := ", ".join(f"{name!r} = {size}" for name, size in self.sizes.items()):
            lines.append(f"The arena is given for {sizes}.")
        if self.arena_may_grow:
            lines.append("Sizes that depend on data may need a larger arena.")
        if self.peak_tensors:
            lines += [f"The arena is fullest at {self.peak_node or 'a copy'}:", *_table(self.peak_tensors)]
        return lines


def check_limits(report: Report, ram: int | None, flash: int | None) -> None:
    lines = []
    if ram is not None and report.ram_bytes > ram:
        lines += [f"it needs {report.ram_bytes:,} bytes of RAM, but the limit is {ram:,}:", *report._ram()[1:]]
    if flash is not None and report.flash_bytes > flash:
        lines += [f"it needs {report.flash_bytes:,} bytes of flash, but the limit is {flash:,}:", *report._flash()[1:]]
        lines += ["The largest weights are those of:", *_table(report.largest_weights)] * bool(report.largest_weights)
    if lines:
        raise Error("\n".join(lines))


def _table(rows: tuple[tuple[str, int], ...]) -> list[str]:
    if len(rows) > _MOST_LISTED + 1:
        rest = rows[_MOST_LISTED:]
        rows = (*rows[:_MOST_LISTED], (f"{len(rest)} more", sum(nbytes for _, nbytes in rest)))
    return [f"{nbytes:>15,}  {name}" for name, nbytes in rows]
