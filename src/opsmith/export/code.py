"""Writes the LLVM IR around the kernels. A size is an i64 there, and a word is as wide as a pointer."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from opsmith.codegen.llvm_ir import word_type
from opsmith.export.interface import Interface, Status


class Function:
    """One that returns a status. `%context` is the caller's context."""

    def __init__(self, interface: Interface, name: str, parameters: str = "ptr %context") -> None:
        self.interface, self.name, self.parameters = interface, name, parameters
        self.word = word_type(interface.target)
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.failures: dict[int, None] = {}
        self._numbers = itertools.count()

    def add(self, *lines: str) -> None:
        self.lines += lines

    def emit(self, instruction: str) -> str:
        """The name of its result."""
        self.lines.append(f"{(name := f'%v{next(self._numbers)}')} = {instruction}")
        return name

    def slot(self, type: str) -> str:
        self.slots.append(f"{(name := f'%slot{next(self._numbers)}')} = alloca {type}")
        return name

    def element(self, array: str, index: int, type: str | None = None) -> str:
        return self.emit(f"getelementptr {type or self.word}, ptr {array}, i32 {index}") if index else array

    def offset(self, pointer: str, nbytes: str | int) -> str:
        return self.emit(f"getelementptr i8, ptr {pointer}, i64 {nbytes}")

    def narrowed(self, size: str) -> str:
        """A size as a word."""
        return size if self.word == "i64" else self.emit(f"trunc i64 {size} to {self.word}")

    def field(self, name: str, index: int = 0, context: str = "%context") -> str:
        return self.element(context, self.interface.position(name) + index)

    def read_pointer(self, field: str) -> str:
        return self.emit(f"load ptr, ptr {self.field(field)}")

    def read_size(self, field: str) -> str:
        word = self.emit(f"load {self.word}, ptr {self.field(field)}")
        return word if self.word == "i64" else self.emit(f"zext {self.word} {word} to i64")

    def write_size(self, field: str, size: str, index: int = 0) -> None:
        self.add(f"store {self.word} {self.narrowed(size)}, ptr {self.field(field, index)}")

    def move(self, destination: str, source: str, nbytes: str | int) -> None:
        arguments = f"ptr {destination}, ptr {source}, {self.word} {self.narrowed(str(nbytes))}, i1 false"
        self.add(f"call void @llvm.memcpy.p0.p0.{self.word}({arguments})")

    def label(self) -> str:
        return f"block{next(self._numbers)}"

    def leave_if(self, condition: str, label: str) -> None:
        self.add(f"br i1 {condition}, label %{label}, label %{(onward := self.label())}", f"{onward}:")

    def fail_if(self, condition: str, status: int) -> None:
        self.failures[int(status)] = None
        self.leave_if(condition, f"failed{int(status)}")

    def pass_on(self, status: str) -> None:
        """Returns a status, unless it is 0."""
        with self.when(self.emit(f"icmp ne i32 {status}, 0")):
            self.add(f"ret i32 {status}", f"{self.label()}:")

    def require_pointer(self, pointer: str, alignment: int) -> None:
        self.fail_if(self.emit(f"icmp eq ptr {pointer}, null"), Status.BAD_ARGUMENT)
        if alignment > 1:
            low = self.emit(f"ptrtoint ptr {pointer} to i{alignment.bit_length() - 1}")
            self.fail_if(self.emit(f"icmp ne i{alignment.bit_length() - 1} {low}, 0"), Status.BAD_ARGUMENT)

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, end = self.label(), self.label()
        self.add(f"br i1 {condition}, label %{then}, label %{end}", f"{then}:")
        yield
        self.add(f"br label %{end}", f"{end}:")

    def text(self, result: str = "0", attributes: str = "") -> str:
        failures = (line for status in self.failures for line in (f"failed{status}:", f"ret i32 {status}"))
        body = "\n  ".join([*self.slots, *self.lines, f"ret i32 {result}", *failures])
        return f"define i32 @{self.name}({self.parameters}) nounwind {attributes} {{\n  {body}\n}}"


def joined(modules: Iterable[str], name: str, public: Iterable[str]) -> str:
    """One module in which only the `public` functions can be seen, and they under the model's `name`."""
    shown, seen, lines = set(public), set(), [f'source_filename = "{name}"']
    for line in itertools.chain.from_iterable(text.split("\n") for text in modules):
        if match := re.match(r"(declare|define|)[^@;%]*@([\w.]+)", line) if line[:1] in ("d", "@") else None:
            kind, symbol = match.groups()
            if kind != "define" and symbol in seen:
                continue
            seen.add(symbol)
            if kind == "define" and symbol not in shown and not line.startswith("define internal"):
                line = line.replace("define", "define internal", 1)
        lines.append(line)
    return "\n".join([*lines, ""])
