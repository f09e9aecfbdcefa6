"""The functions that an application calls: run, measure and reset."""

from opsmith.backends.plan import ARENA, WEIGHTS, Plan
from opsmith.codegen.llvm_ir import word_type
from opsmith.codegen.step_loop import interpreter, machines
from opsmith.export import pool
from opsmith.export.arena import Arena
from opsmith.export.code import Function
from opsmith.export.data import Data
from opsmith.export.interface import ALIGNMENT, Interface, Port, Status
from opsmith.export.marks import Marks
from opsmith.export.steps import POOL, SHARED, Steps
from opsmith.ir import dims

_INTRINSICS = """
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare {{i64, i1}} @llvm.sadd.with.overflow.i64(i64, i64)
declare {{i64, i1}} @llvm.smul.with.overflow.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.{word}(ptr, ptr, {word}, i1)
declare void @llvm.memset.p0.{word}(ptr, i8, {word}, i1)"""


class Entries:
    def __init__(self, source: Plan, interface: Interface, arena: Arena, data: Data, marks: Marks) -> None:
        self.source, self.interface, self.arena, self.data, self.marks = source, interface, arena, data, marks
        self.steps = Steps(source, interface, arena, marks)
        self.sizes = self.steps.sizes
        self.public: list[str] = []

    def modules(self, weights: str) -> list[str]:
        """`weights` is the IR's name for those."""
        interface, steps = self.interface, self.steps
        steps.write_steps()
        finish, start = self._finish(), self._start()
        steps.write_setup()
        run = self._run(weights)
        modules = [_INTRINSICS.format(word=word_type(interface.target)), steps.module(), finish, start]
        modules.append(self._with_stack(run))
        if interface.arena_varies:
            modules.append(self._with_stack(self._begin("measure", "ptr %context")))
        if interface.state:
            modules.append(self._reset())
        if interface.has_heaps:
            modules.append(self._grow_heap())
        if interface.threads > 1:
            modules.append(pool.module(interface))
            self.public += [f"{interface.name}_pool_start", f"{interface.name}_pool_stop"]
        if any("@floor_divide" in text for text in modules):
            modules.append(interpreter.FLOOR_DIVIDE)
        if not interface.target.microcontroller:
            modules.append(machines.helpers(interface.target.architecture))
        return modules

    def _start(self) -> str:
        """Takes the sizes from the context, checks them, and tells the context what follows from them."""
        interface, sizes, growth = self.interface, self.sizes, self.interface.growth
        code = self.steps.function("all.start")
        for name, field in (interface.free | ({growth.length: "length"} if growth else {})).items():
            size = code.read_size(field)
            code.fail_if(code.emit(f"icmp slt i64 {size}, 0"), Status.TOO_LARGE)
            sizes.write(code, sizes.word(dims.symbol(name)), size)
        code.pass_on(code.emit(f"call i32 @all.setup({SHARED})"))
        if growth:
            is_full = code.emit(f"icmp sgt i64 {sizes.of(code, growth.after)}, {growth.capacity}")
            code.fail_if(is_full, Status.STATE_FULL)
        for rule in interface.signature.rules:
            self.steps.require(code, rule)
        for port in interface.ports:
            if not port.is_late:
                sizes.word(port.type.nbytes)  # which may overflow
                if port in interface.outputs:
                    self._tell_shape(code, port)
        if interface.arena_varies:
            code.write_size("arena_needed", sizes.read(code, self._needed()))
        return code.text()

    def _finish(self) -> str:
        """The state changes only here, so a failed run leaves it as it was."""
        interface, code = self.interface, self.steps.function("all.finish")
        self.sizes.recent.clear()
        for port in interface.outputs:
            if port.is_late:
                self._tell_shape(code, port)
        for held in interface.state:
            if not held.kept.block:
                code.move(self.steps.base(code, held.before), self.steps.base(code, held.after), held.nbytes)
        if interface.growth:
            code.write_size("length", self.sizes.of(code, interface.growth.after))
        return code.text()

    def _needed(self) -> int:
        return self.sizes.apply("+", self.steps.planned, self.sizes.word(sum(self.arena.capacities)))

    def _tell_shape(self, code: Function, port: Port) -> None:
        for axis, size in enumerate(() if port.is_fixed else port.type.shape):
            code.write_size(f"{port.label}_shape", self.sizes.of(code, size), axis)

    def _begin(self, verb: str, parameters: str) -> Function:
        code = Function(self.interface, f"{self.interface.name}_{verb}", parameters)
        code.require_pointer("%context", 1)
        code.pass_on(code.emit(f"call i32 @all.start({SHARED})"))
        return code

    def _with_stack(self, code: Function) -> str:
        self.public.append(code.name)
        code.slots.append(f"%bases = alloca [{self.interface.first_heap + len(self.arena.capacities)} x ptr]")
        code.slots.append(f"%sizes = alloca [{len(self.sizes.places)} x i64]")
        return code.text()

    def _run(self, weights: str) -> Function:
        interface, sizes, steps = self.interface, self.sizes, self.steps
        code = self._begin("run", ", ".join(["ptr %context", *(f"ptr %{port.label}" for port in interface.ports)]))
        for base, pointer in {WEIGHTS: weights, **self._bases(code)}.items():
            code.add(f"store ptr {pointer}, ptr {code.element('%bases', base)}")
        for word in sorted(sizes.changing.intersection(sizes.symbols.values())):
            sizes.write(code, word, code.read_size("seed") if word == sizes.ticket else "0")

        is_hosted = not interface.target.microcontroller
        mode = code.emit("call i64 @flush_denormals()") if is_hosted else ""
        if interface.threads > 1:
            taken = code.emit(f"call ptr @take.pool(ptr {code.read_pointer('pool')})")
            code.add(f"store ptr {taken}, ptr {code.element('%bases', POOL)}")
        with self.marks.run(code):
            status = code.emit(f"call i32 @all.steps({SHARED})")
        if interface.threads > 1:
            code.add(f"call void @free.pool(ptr {steps.base(code, POOL)})")
        if is_hosted:
            code.add(f"call void @set_mode(i64 {mode})")
        code.pass_on(status)

        code.pass_on(code.emit(f"call i32 @all.finish({SHARED})"))
        if sizes.ticket is not None:
            code.write_size("seed", sizes.read(code, sizes.ticket))
        for port, block in zip(interface.outputs, self.source.results, strict=False):
            if block is not None:
                code.add(f"store ptr {steps.base(code, interface.first_heap + steps.heaps[block])}, ptr %{port.label}")
        return code

    def _bases(self, code: Function) -> dict[int, str]:
        """Checks the caller's memory, and finds where everything lies in it."""
        interface, sizes, steps = self.interface, self.sizes, self.steps
        arena, needed = code.read_pointer("arena"), sizes.read(code, self._needed())
        code.fail_if(code.emit(f"icmp ult i64 {code.read_size('arena_bytes')}, {needed}"), Status.ARENA_TOO_SMALL)
        with code.when(code.emit(f"icmp ne i64 {code.read_size('arena_bytes')}, 0")):
            code.require_pointer(arena, ALIGNMENT)
        bases = {base: code.offset(arena, sizes.read(code, steps.offsets[it])) for base, it in self.arena.homes.items()}
        for port in interface.ports:
            with code.when("true" if port.is_late else code.emit(f"icmp ne i64 {sizes.of(code, port.type.nbytes)}, 0")):
                code.require_pointer(f"%{port.label}", 1 if port.is_late else min(port.type.dtype.itemsize, 4))
            bases[port.base] = f"%{port.label}"
        if interface.state:
            code.require_pointer(state := code.read_pointer("state"), ALIGNMENT)
            for held in interface.state:
                bases[held.before] = code.offset(state, held.offset)
                bases.setdefault(held.after, bases[held.before])
        top = sizes.read(code, steps.planned)
        for heap, nbytes in enumerate(self.arena.capacities):
            bases[interface.first_heap + heap] = code.offset(arena, top)
            sizes.write(code, steps.capacities[heap], str(nbytes))
            sizes.write(code, steps.top, top := code.emit(f"add i64 {top}, {nbytes}"))
        return {ARENA: arena, **bases}

    def _reset(self) -> str:
        """What grows is cleared too: attention reads whole blocks of a cache, and a stray NaN there would spread."""
        interface = self.interface
        code = Function(interface, f"{interface.name}_reset")
        code.require_pointer("%context", 1)
        code.require_pointer(state := code.read_pointer("state"), ALIGNMENT)
        code.add(f"call void @llvm.memset.p0.{code.word}(ptr {state}, i8 0, {code.word} {interface.state_bytes}, i1 0)")
        for held in interface.state:
            if any(held.kept.initial.tobytes()):
                code.move(code.offset(state, held.offset), self.data.add("state", held.kept.initial), held.nbytes)
        if interface.growth:
            code.write_size("length", "0")
        self.public.append(code.name)
        return code.text()

    def _grow_heap(self) -> str:
        """The highest heap grows where it is. Another moves above it, and doubles so that it seldom has to."""
        code = Function(self.interface, "grow.heap", "ptr %context, ptr %base, ptr %capacity, ptr %top, i64 %wanted")
        old, room, top = (code.emit(f"load {it}") for it in ("ptr, ptr %base", "i64, ptr %capacity", "i64, ptr %top"))
        with code.when(code.emit(f"icmp sgt i64 %wanted, {room}")):
            arena = code.read_pointer("arena")
            above = code.offset(arena, top)
            is_highest = code.emit(f"icmp eq ptr {code.offset(old, room)}, {above}")
            doubled = code.emit(f"call i64 @llvm.smax.i64(i64 %wanted, i64 {code.emit(f'shl i64 {room}, 1')})")
            size = code.emit(f"select i1 {is_highest}, i64 %wanted, i64 {doubled}")
            start = code.emit(f"select i1 {is_highest}, i64 {code.emit(f'sub i64 {top}, {room}')}, i64 {top}")
            end = code.emit(f"add i64 {start}, {size}")
            code.fail_if(code.emit(f"icmp ugt i64 {end}, {2 ** (int(code.word[1:]) - 1) - 1}"), Status.TOO_LARGE)
            code.write_size("arena_needed", end)
            code.fail_if(code.emit(f"icmp ugt i64 {end}, {code.read_size('arena_bytes')}"), Status.ARENA_TOO_SMALL)
            with code.when(code.emit(f"xor i1 {is_highest}, true")):
                code.move(above, old, room)
                code.add(f"store ptr {above}, ptr %base")
            code.add(f"store i64 {size}, ptr %capacity", f"store i64 {end}, ptr %top")
        return code.text()
