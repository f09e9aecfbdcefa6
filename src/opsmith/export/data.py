"""An object's constant arrays. They never pass through LLVM, which takes minutes over a language model's weights."""

from dataclasses import dataclass, field

import numpy as np

from opsmith.ir.types import Array


@dataclass
class Data:
    """The IR has an empty section for each kind of array, so that a linker can drop the kinds that nothing uses."""

    name: str
    alignment: int
    _kinds: dict[str, list[Array]] = field(default_factory=dict)

    def add(self, kind: str, array: Array) -> str:
        """The array's address, as a constant of the IR."""
        pieces, offset = self._kinds.setdefault(kind, []), self.nbytes(kind)
        pieces.append(np.zeros(gap := -offset % self.alignment, np.uint8))
        pieces.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return f"getelementptr (i8, ptr @data.{kind}, i64 {offset + gap})"

    def nbytes(self, kind: str) -> int:
        return sum(map(len, self._kinds.get(kind, ())))

    def sections(self) -> dict[str, list[Array]]:
        return {self._section(kind): pieces for kind, pieces in self._kinds.items()}

    def module(self) -> str:
        return "\n".join(
            f"@data.{kind} = private externally_initialized constant [1 x i8] zeroinitializer, "
            f'section "{self._section(kind)}", align {self.alignment}'
            for kind in self._kinds
        )

    def _section(self, kind: str) -> str:
        return f".rodata.{self.name}_{kind}"
