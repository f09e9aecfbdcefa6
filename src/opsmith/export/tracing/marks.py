"""Which events an exported model writes, and where."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from opsmith.backends.plan import Plan
from opsmith.codegen.llvm_ir import word_type
from opsmith.export.code import Function
from opsmith.export.interface import Field
from opsmith.export.marks import Marks
from opsmith.export.tracing import writer
from opsmith.export.tracing.scripts import Live, script
from opsmith.ir import dims
from opsmith.lang.storage import WORKERS
from opsmith.lang.targets import Target
from opsmith.trace.events import Event, builtin
from opsmith.trace.events.fields import encode
from opsmith.trace.outline import Outline

FORMATS = ("ctf", "text")
_LONGEST_TEXT = 96  # bytes of a tag, a name or a piece of the outline: an event is put together on the stack
_THREAD = {"cpu_id": 0, "thread_id": Live.THREAD}
_CALL = {"callee": Live.FUNCTION, "caller": Live.CALLER, "mode": 0, "cpu": 0, "thread_id": Live.THREAD}


class Tracing(Marks):
    fields = (Field("opsmith_tracer *", "tracer", "Where a run's events go, or NULL for none."),)

    def __init__(self, format: str, name: str, target: Target, plan: Plan, threads: int) -> None:
        self.format, self.name, self.word = format, name, word_type(target)
        self.public = [f"{name}_trace_{verb}" for verb in ("describe", "enter", "exit")]
        self.model_id = zlib.crc32(name.encode()) or 1  # names differ, since the models link into one program
        self.outline = replace(Outline.from_text(plan.notes.outline).sized({}), name=name)
        self._operators = dict(_operators(plan, self.outline, threads))
        self._functions = {f"{name}_run": None}
        self._constants: list[str] = []
        self._longest = 0

    @contextmanager
    def run(self, code: Function) -> Iterator[None]:
        events = builtin.INFERENCE_ENTER, builtin.INFERENCE_EXIT
        with self._call(code, f"{self.name}_run", "null"), self._span(code, events, model_id=self.model_id):
            yield

    @contextmanager
    def step(self, code: Function, position: int) -> Iterator[None]:
        if not (fields := self._operators.get(position)):
            yield
            return
        is_wide = max(fields["op_idx"], fields["subgraph_idx"]) > 0xFFFF or fields["arena_used_bytes"] > builtin.UNKNOWN
        events = (builtin.WIDE_ENTER, builtin.WIDE_EXIT) if is_wide else (builtin.TFLM_ENTER, builtin.TFLM_EXIT)
        with self._span(code, events, **fields):
            yield

    @contextmanager
    def stage(self, code: Function, function: str) -> Iterator[None]:
        self._functions[function] = None
        with self._call(code, function, f"@{self.name}_run"):
            yield

    def module(self) -> str:
        for verb, event in ("enter", builtin.FUNCTION_ENTER), ("exit", builtin.FUNCTION_EXIT):
            self._constant([self._script(event, **_CALL, thread_name="")], f"@trace.{verb}")
        hooks = [
            f"define void @{self.name}_trace_{verb}(ptr %tracer, ptr %function, ptr %caller) nounwind {{\n"
            f"  call void @trace.{inner}(ptr %tracer, ptr %function, ptr %caller)\n  ret void\n}}"
            for verb, inner in (("enter", "entered"), ("exit", "left"))
        ]
        describe = self._describe()
        return "\n".join([describe, *hooks, writer.functions(self.word, self._longest), *self._constants])

    def types(self) -> str:
        return writer.TRACER

    def declarations(self) -> str:
        call = "(opsmith_tracer *tracer, const void *function, const void *caller);"
        return f"""\
#define {self.name.upper()}_MODEL_ID {self.model_id:#010x}u /* in its events */
#define {self.name.upper()}_LONGEST_EVENT {self._longest} /* bytes */
/* Writes the model's layers and the names of its functions, so that a trace needs no other file. Once is enough. */
void {self.name}_trace_describe(opsmith_tracer *tracer);
/* Record a call of one of the application's functions. They suit the hooks of -finstrument-functions. */
void {self.name}_trace_enter{call}
void {self.name}_trace_exit{call}"""

    @contextmanager
    def _span(self, code: Function, events: tuple[Event, Event], **fields: Any) -> Iterator[None]:
        enter, leave = (self._constant([self._script(event, **_THREAD, **fields)]) for event in events)
        code.add(f"call void @trace.event(ptr {code.read_pointer('tracer')}, ptr {enter})")
        yield
        code.add(f"call void @trace.event(ptr {code.read_pointer('tracer')}, ptr {leave})")

    @contextmanager
    def _call(self, code: Function, function: str, caller: str) -> Iterator[None]:
        code.add(f"call void @trace.entered(ptr {code.read_pointer('tracer')}, ptr @{function}, ptr {caller})")
        yield
        code.add(f"call void @trace.left(ptr {code.read_pointer('tracer')}, ptr @{function}, ptr {caller})")

    def _describe(self) -> str:
        """It has sections of its own, so that a linker can drop the outline where nothing sends it."""
        text = "".join(self.outline.pieces())
        pieces = [text[start : start + _LONGEST_TEXT] for start in range(0, len(text), _LONGEST_TEXT)]
        outline = self._constant(
            [
                self._script(builtin.MODEL, model_id=self.model_id, remaining=len(pieces) - count, outline=piece)
                for count, piece in enumerate(pieces, 1)
            ],
            section="outline",
        )
        symbols = "\n".join(
            f"  call ptr @trace.write(ptr %tracer, ptr {self._symbol(name)}, i32 ptrtoint (ptr @{name} to i32), i32 0)"
            for name in self._functions
        )
        return f"""
define void @{self.name}_trace_describe(ptr %tracer) nounwind section ".text.{self.name}_outline" {{
start:
  %is.off = call i1 @trace.is.off(ptr %tracer)
  br i1 %is.off, label %done, label %piece
piece:
  %script = phi ptr [{outline}, %start], [%next, %piece]
  %left = phi i32 [{len(pieces)}, %start], [%fewer, %piece]
  %next = call ptr @trace.write(ptr %tracer, ptr %script, i32 0, i32 0)
  %fewer = sub i32 %left, 1
  %more = icmp ne i32 %fewer, 0
  br i1 %more, label %piece, label %symbols
symbols:
{symbols}
  br label %done
done:
  ret void
}}"""

    def _symbol(self, function: str) -> str:
        symbol = self._script(builtin.SYMBOL, address=Live.FUNCTION, name=_shortened(function))
        return self._constant([symbol], section="outline")

    def _script(self, event: Event, **fields: Any) -> bytes:
        made = script(self.format, event, **fields)
        self._longest = max(self._longest, made.longest)
        return made.code

    def _constant(self, scripts: Sequence[bytes], name: str = "", section: str = "events") -> str:
        name, content = name or f"@trace.script{len(self._constants)}", b"".join(scripts)
        spelt = "".join(f"\\{byte:02X}" for byte in content)
        place = f'section ".rodata.{self.name}_{section}", align 1'
        self._constants.append(f'{name} = private constant [{len(content)} x i8] c"{spelt}", {place}')
        return name


def _operators(plan: Plan, outline: Outline, threads: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """The fields of each operator's events, by its position in the plan."""
    usage = plan.notes.usage()
    known = {str(WORKERS): threads}
    fixed = (slot for slot in plan.slots if dims.symbols(slot.nbytes) <= known.keys())
    sizes = {slot.block: dims.evaluate(slot.nbytes, known) for slot in fixed}

    def total(blocks: Sequence[int]) -> int:
        return sum(sizes[block] for block in blocks) if sizes.keys() >= set(blocks) else builtin.UNKNOWN

    for number, step, (position, scratch) in zip(itertools.count(), outline.steps, usage.steps):
        place = {"subgraph_idx": step.subgraph, "op_idx": number, "tag": _shortened(step.tag)}
        yield position, place | {"arena_used_bytes": total(usage.alive(position)), "arena_tail_usage": total(scratch)}


def _shortened(text: str) -> str:
    return encode(text, _LONGEST_TEXT).decode()
