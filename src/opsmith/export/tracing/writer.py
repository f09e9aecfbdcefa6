"""The code that writes events, as LLVM IR. All its state is in the application's `opsmith_tracer`."""

from opsmith.export.tracing.scripts import DECIMAL, END, MOST_DIGITS, Live
from opsmith.trace.reading.layouts import START_TAG

TRACER = f"""\
#ifndef OPSMITH_TRACE_START
/* Send this first after a reset, so that `opsmith trace capture` can tell where a trace begins. */
#define OPSMITH_TRACE_START "{START_TAG.decode()}"

/* Zero it, and set `clock` and `write`: without both it records nothing. Any number of models may share one, but each
   thread needs its own. */
typedef struct opsmith_tracer {{
    uint64_t (*clock)(void *user);                              /* nanoseconds; it must never go back */
    void (*write)(void *user, const void *bytes, size_t count); /* gets one whole event at a time */
    void *user;
    uintptr_t trigger;  /* a function's address: record calls from its entry on, and no other events */
    uintptr_t stopper;  /* until this function returns; 0 stands for the trigger */
    uint32_t thread_id;
    uint32_t wall_time; /* unless this is set, times leave out all that was spent on tracing */
    struct {{ uint64_t spent; uintptr_t entered; uint32_t writing, stoppers; }} own;
}} opsmith_tracer;
#endif"""

# `entered` is the trigger while calls are being recorded, so that a new trigger ends the recording.
_MEMBERS = {
    **{"clock": "ptr", "write": "ptr", "user": "ptr", "trigger": "$word", "stopper": "$word", "thread": "i32"},
    **{"wall": "i32", "spent": "i64", "entered": "$word", "writing": "i32", "stoppers": "i32"},
}


def functions(word: str, longest: int) -> str:
    """`longest` bounds the bytes of an event. The module must define the scripts @trace.enter and @trace.exit.

    @trace.is.off(tracer) says whether it, its clock or its sink is null.
    @trace.write(tracer, script, function, caller) writes an event, and returns the script that follows.
    @trace.event(tracer, script) does so unless the tracer is off or has a trigger.
    @trace.entered(tracer, function, caller) and @trace.left record a call, between the trigger and the stopper.
    """
    tracer = f"{{{', '.join(_MEMBERS.values())}}}"
    members = "\n".join(
        f"  %{name}.at = getelementptr {tracer}, ptr %tracer, i32 0, i32 {n}" for n, name in enumerate(_MEMBERS)
    )
    parts = _is_off(members), _write(members, longest), _digits(), _event(members), *_calls(members)
    return "\n".join(parts).replace("$word", word)


def _is_off(members: str) -> str:
    return f"""
define internal i1 @trace.is.off(ptr %tracer) nounwind {{
{members}
  %is.absent = icmp eq ptr %tracer, null
  br i1 %is.absent, label %absent, label %present
absent:
  ret i1 true
present:
  %clock = load ptr, ptr %clock.at
  %write = load ptr, ptr %write.at
  %lacks.clock = icmp eq ptr %clock, null
  %lacks.write = icmp eq ptr %write, null
  %is.off = or i1 %lacks.clock, %lacks.write
  ret i1 %is.off
}}"""


def _write(members: str, longest: int) -> str:
    values = "\n".join(
        f"  %{it.name}.at = getelementptr i64, ptr %values, i32 {it.value}\n  store i64 %{it.name}, ptr %{it.name}.at"
        for it in Live
    )
    return f"""
define internal ptr @trace.write(ptr %tracer, ptr %script, i32 %function, i32 %caller) nounwind {{
start:
  %line = alloca [{longest} x i8]
  %values = alloca [{len(Live)} x i64]
{members}
  store i32 1, ptr %writing.at
  %clock = load ptr, ptr %clock.at
  %user = load ptr, ptr %user.at
  %began = call i64 %clock(ptr %user)
  %spent = load i64, ptr %spent.at
  %TIME = sub i64 %began, %spent
  %thread = load i32, ptr %thread.at
  %THREAD = zext i32 %thread to i64
  %FUNCTION = zext i32 %function to i64
  %CALLER = zext i32 %caller to i64
{values}
  br label %piece
piece:
  %at = phi ptr [%script, %start], [%next, %raw], [%next, %digits]
  %out = phi ptr [%line, %start], [%after.raw, %raw], [%after.digits, %digits]
  %count.byte = load i8, ptr %at
  %count = zext i8 %count.byte to $word
  %known = getelementptr i8, ptr %at, i32 1
  call void @llvm.memcpy.p0.p0.$word(ptr %out, ptr %known, $word %count, i1 false)
  %gap = getelementptr i8, ptr %out, $word %count
  %code.at = getelementptr i8, ptr %known, $word %count
  %next = getelementptr i8, ptr %code.at, i32 1
  %code.byte = load i8, ptr %code.at
  %code = zext i8 %code.byte to $word
  %style = and $word %code, 15
  %which = lshr $word %code, 4
  %value.at = getelementptr i64, ptr %values, $word %which
  %ends = icmp eq $word %style, {END}
  br i1 %ends, label %send, label %fill
fill:
  %is.raw = icmp ult $word %style, {DECIMAL}
  br i1 %is.raw, label %raw, label %digits
raw:
  call void @llvm.memcpy.p0.p0.$word(ptr %gap, ptr %value.at, $word %style, i1 false)
  %after.raw = getelementptr i8, ptr %gap, $word %style
  br label %piece
digits:
  %value = load i64, ptr %value.at
  %is.decimal = icmp eq $word %style, {DECIMAL}
  %after.digits = call ptr @trace.digits(ptr %gap, i64 %value, i1 %is.decimal)
  br label %piece
send:
  %first = ptrtoint ptr %line to $word
  %last = ptrtoint ptr %gap to $word
  %length = sub $word %last, %first
  %write = load ptr, ptr %write.at
  call void %write(ptr %user, ptr %line, $word %length)
  %wall = load i32, ptr %wall.at
  %pauses = icmp eq i32 %wall, 0
  br i1 %pauses, label %pause, label %done
pause:
  %ended = call i64 %clock(ptr %user)
  %spent.now = sub i64 %ended, %TIME
  store i64 %spent.now, ptr %spent.at
  br label %done
done:
  store i32 0, ptr %writing.at
  ret ptr %next
}}"""


def _digits() -> str:
    return f"""
define internal ptr @trace.digits(ptr %out, i64 %value, i1 %is.decimal) nounwind {{
start:
  %room = alloca [{MOST_DIGITS} x i8]
  %base = select i1 %is.decimal, i64 10, i64 16
  br label %digit
digit:
  %rest = phi i64 [%value, %start], [%higher, %digit]
  %done = phi $word [0, %start], [%count, %digit]
  %tens = udiv i64 %rest, 10
  %sixteens = lshr i64 %rest, 4
  %higher = select i1 %is.decimal, i64 %tens, i64 %sixteens
  %whole = mul i64 %higher, %base
  %lowest = sub i64 %rest, %whole
  %number = trunc i64 %lowest to i8
  %is.letter = icmp ugt i8 %number, 9
  %origin = select i1 %is.letter, i8 {ord("a") - 10}, i8 {ord("0")}
  %character = add i8 %origin, %number
  %count = add $word %done, 1
  %place = sub $word {MOST_DIGITS}, %count
  %first = getelementptr i8, ptr %room, $word %place
  store i8 %character, ptr %first
  %more = icmp ne i64 %higher, 0
  br i1 %more, label %digit, label %copy
copy:
  call void @llvm.memcpy.p0.p0.$word(ptr %out, ptr %first, $word %count, i1 false)
  %end = getelementptr i8, ptr %out, $word %count
  ret ptr %end
}}"""


def _event(members: str) -> str:
    return f"""
define internal void @trace.event(ptr %tracer, ptr %script) nounwind {{
{members}
  %is.off = call i1 @trace.is.off(ptr %tracer)
  br i1 %is.off, label %done, label %on
on:
  %trigger = load $word, ptr %trigger.at
  %wanted = icmp eq $word %trigger, 0
  br i1 %wanted, label %write, label %done
write:
  call ptr @trace.write(ptr %tracer, ptr %script, i32 0, i32 0)
  br label %done
done:
  ret void
}}"""


def _calls(members: str) -> list[str]:
    """The application's clock and sink may be instrumented too, so calls during a write are ignored."""
    start = f"""(ptr %tracer, ptr %function, ptr %caller) nounwind {{
{members}
  %is.off = call i1 @trace.is.off(ptr %tracer)
  br i1 %is.off, label %done, label %present
present:
  %writing = load i32, ptr %writing.at
  %is.writing = icmp ne i32 %writing, 0
  %trigger = load $word, ptr %trigger.at
  %lacks.trigger = icmp eq $word %trigger, 0
  %ignores = or i1 %is.writing, %lacks.trigger
  br i1 %ignores, label %done, label %decide
decide:
  %address = ptrtoint ptr %function to $word
  %low = ptrtoint ptr %function to i32
  %from = ptrtoint ptr %caller to i32
  %given = load $word, ptr %stopper.at
  %is.given = icmp ne $word %given, 0
  %stopper = select i1 %is.given, $word %given, $word %trigger
  %is.stopper = icmp eq $word %address, %stopper
  %step = zext i1 %is.stopper to i32
  %stoppers = load i32, ptr %stoppers.at
  %entered = load $word, ptr %entered.at
  %is.on = icmp eq $word %entered, %trigger"""
    end = """
  br label %done
done:
  ret void
}"""
    entered = """
  %is.trigger = icmp eq $word %address, %trigger
  %wanted = or i1 %is.on, %is.trigger
  br i1 %wanted, label %record, label %done
record:
  store $word %trigger, ptr %entered.at
  %before = select i1 %is.on, i32 %stoppers, i32 0
  %open = add i32 %before, %step
  store i32 %open, ptr %stoppers.at
  call ptr @trace.write(ptr %tracer, ptr @trace.enter, i32 %low, i32 %from)"""
    # Only the outermost call of the stopper stops, or one that began before the trigger.
    left = """
  br i1 %is.on, label %record, label %done
record:
  %is.outermost = icmp ule i32 %stoppers, 1
  %stops = and i1 %is.stopper, %is.outermost
  %open = sub i32 %stoppers, %step
  store i32 %open, ptr %stoppers.at
  %stays = select i1 %stops, $word 0, $word %trigger
  store $word %stays, ptr %entered.at
  call ptr @trace.write(ptr %tracer, ptr @trace.exit, i32 %low, i32 %from)"""
    return [
        f"define internal void @trace.{name}{start}{body}{end}" for name, body in (("entered", entered), ("left", left))
    ]
