"""The native loop that runs a model's instructions, and the thread pool that shares each kernel's step out.

    i32 opsmith_run(ptr frame, i64 first_instruction)      ptr opsmith_worker(ptr share)

An instruction is four 32-bit numbers: what to do, then a, b and c, which are mostly positions among the words.

    ADD MULTIPLY DIVIDE MIN MAX   a = f(b, c); division rounds down, and gives 0 for a zero divisor
    UNLESS_ONE   a = b, or c where that is 1
    LOAD      a = the int64 at address b; an address is two words: which base, and an offset from it
    COPY      c bytes to address a from address b, unless those are the same
    CALL      run the step at a
    JUMP      go on at instruction a, unless b < c
    REQUIRE   stop if b < c; if a is 1, also if b > c
    END

The result is 0 at the END. Otherwise it is a kernel's status or one of those below, and the frame says at which
instruction. Everything else is an array of 64-bit words:

    frame   the instructions, the words, the pool or 0, where it stopped, then the base addresses
    step    the stage's function, how far on its arguments lie, its tasks, the most pieces worth making, its cycles
    pool    a line for each of the fields below, then a line for each thread's share
    share   pieces left, the end of its pieces, the step, the frame, the step's piece count, the pool, the thread

Each thread starts on its own run of a step's pieces, so that from layer to layer it tends to meet the data that it
wrote, and then takes what others have left. A step ends when its pieces are done, not when every thread has come, so
a thread that the system has put aside delays nobody unless it holds a piece. Counters count down: a late thread can
only ever take a real piece of the current step.
"""

from string import Template

FRAME_CODE, FRAME_WORDS, FRAME_POOL, FRAME_AT, FRAME_BASES = range(5)
ADD, MULTIPLY, DIVIDE, MIN, MAX, UNLESS_ONE, LOAD, COPY, CALL, JUMP, REQUIRE, END = range(12)
UNMET, OVERFLOW, PAUSED = -1, -2, -3
PATIENCE = 1 << 26  # cycles after which a jump back pauses the run, so that the caller can cancel it

LINE = 16  # words: two cache lines, because processors fetch them in pairs
THREADS, UNFINISHED, STATUS, BUSY, SLEEPERS, MUTEX, CONDITION, SHARES = range(0, 8 * LINE, LINE)
SHARE_POOL, SHARE_THREAD = 5, 6

PIECES_PER_THREAD = 16
SPINS = 2000  # some tens of microseconds

# Denormals cost a hundred cycles each on some processors, so a run flushes them to zero and then restores the mode.
_MACHINE = {
    "x86_64": """
declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal void @relax() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}
define internal void @set_mode(i64 %mode) nounwind {
  %slot = alloca i64
  store i64 %mode, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
define internal i64 @flush_denormals() nounwind {
  %slot = alloca i64
  store i64 0, ptr %slot
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %mode = load i64, ptr %slot
  call void @set_mode(i64 u0x9FC0)
  ret i64 %mode
}""",
    "aarch64": """
declare void @llvm.aarch64.isb(i32)
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal void @relax() nounwind {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
define internal void @set_mode(i64 %mode) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
define internal i64 @flush_denormals() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  call void @set_mode(i64 u0x1000000)
  ret i64 %mode
}""",
}
_ANY_MACHINE = """
define internal void @relax() nounwind { ret void }
define internal void @set_mode(i64 %mode) nounwind { ret void }
define internal i64 @flush_denormals() nounwind { ret i64 0 }"""

_POSIX = """
declare i32 @sched_yield()
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)"""
# Without POSIX threads there is never a pool, so these are never called.
_NO_THREADS = "\n".join(
    f"{line.replace('declare', 'define internal')} {{ ret i32 0 }}" for line in _POSIX.split("\n")[1:]
)

_LOOP = Template("""
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i32 @opsmith_run(ptr %frame, i64 %start) nounwind {
entry:
  %mode = call i64 @flush_denormals()
  %pool.at = getelementptr i64, ptr %frame, i64 $FRAME_POOL
  %pool = load ptr, ptr %pool.at
  %pooled = call i1 @acquire(ptr %pool)
  %helpers = select i1 %pooled, ptr %pool, ptr null
  %result = call i32 @interpret(ptr %frame, i64 %start, ptr %helpers)
  call void @set_mode(i64 %mode)
  br i1 %pooled, label %release, label %leave
release:
  %busy = getelementptr i64, ptr %pool, i64 $BUSY
  store atomic i64 0, ptr %busy seq_cst, align 8
  br label %leave
leave:
  ret i32 %result
}

define internal i32 @interpret(ptr %frame, i64 %start, ptr %pool) nounwind {
entry:
  %code = load ptr, ptr %frame
  %words.at = getelementptr i64, ptr %frame, i64 $FRAME_WORDS
  %words = load ptr, ptr %words.at
  %spent = alloca i64
  store i64 0, ptr %spent
  br label %fetch
fetch:
  %at = phi i64 [%start, %entry], [%following, %next], [%a, %leap]
  %instruction.at = getelementptr <4 x i32>, ptr %code, i64 %at
  %narrow = load <4 x i32>, ptr %instruction.at, align 4
  %instruction = zext <4 x i32> %narrow to <4 x i64>
  %what = extractelement <4 x i64> %instruction, i32 0
  %a = extractelement <4 x i64> %instruction, i32 1
  %b = extractelement <4 x i64> %instruction, i32 2
  %c = extractelement <4 x i64> %instruction, i32 3
  %a.at = getelementptr i64, ptr %words, i64 %a
  %b.at = getelementptr i64, ptr %words, i64 %b
  %c.at = getelementptr i64, ptr %words, i64 %c
  %left = load i64, ptr %b.at
  %right = load i64, ptr %c.at
  %less = icmp slt i64 %left, %right
  switch i64 %what, label %stop [
    i64 $ADD, label %add  i64 $MULTIPLY, label %multiply  i64 $DIVIDE, label %divide  i64 $MIN, label %min
    i64 $MAX, label %max  i64 $LOAD, label %load  i64 $COPY, label %copy  i64 $CALL, label %call
    i64 $JUMP, label %jump  i64 $REQUIRE, label %require  i64 $UNLESS_ONE, label %choose
  ]
add:
  %sum = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %left, i64 %right)
  br label %check
multiply:
  %product = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %left, i64 %right)
  br label %check
check:
  %checked = phi {i64, i1} [%sum, %add], [%product, %multiply]
  %fitting = extractvalue {i64, i1} %checked, 0
  %overflows = extractvalue {i64, i1} %checked, 1
  br i1 %overflows, label %stop, label %write
divide:
  %quotient = call i64 @floor_divide(i64 %left, i64 %right)
  br label %write
min:
  %lower = call i64 @llvm.smin.i64(i64 %left, i64 %right)
  br label %write
max:
  %higher = call i64 @llvm.smax.i64(i64 %left, i64 %right)
  br label %write
choose:
  %one = icmp eq i64 %left, 1
  %chosen = select i1 %one, i64 %right, i64 %left
  br label %write
load:
  %number.at = call ptr @address(ptr %frame, ptr %b.at)
  %number = load i64, ptr %number.at, align 1
  br label %write
write:
  %value = phi i64 [%fitting, %check], [%quotient, %divide], [%lower, %min], [%higher, %max],
    [%chosen, %choose], [%number, %load]
  store i64 %value, ptr %a.at
  br label %next
copy:
  %to = call ptr @address(ptr %frame, ptr %a.at)
  %from = call ptr @address(ptr %frame, ptr %b.at)
  %in.place = icmp eq ptr %to, %from
  br i1 %in.place, label %next, label %move
move:
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %right, i1 false)
  call void @spend(ptr %spent, i64 %right)
  br label %next
call:
  %status = call i32 @run_step(ptr %pool, ptr %a.at, ptr %frame)
  %cycles.at = getelementptr i64, ptr %a.at, i64 4
  %cycles = load i64, ptr %cycles.at
  call void @spend(ptr %spent, i64 %cycles)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %stop
jump:
  br i1 %less, label %next, label %consider
consider:
  %total = load i64, ptr %spent
  %tired = icmp ugt i64 %total, $PATIENCE
  %back = icmp sle i64 %a, %at
  %pause = and i1 %tired, %back
  br i1 %pause, label %stop, label %leap
leap:
  call void @spend(ptr %spent, i64 0)
  br label %fetch
require:
  %exact = icmp ne i64 %a, 0
  %differ = icmp ne i64 %left, %right
  %unmet = select i1 %exact, i1 %differ, i1 %less
  br i1 %unmet, label %stop, label %next
next:
  %following = add i64 %at, 1
  br label %fetch
stop:
  %result = phi i32 [0, %fetch], [$OVERFLOW, %check], [%status, %call], [$PAUSED, %consider], [$UNMET, %require]
  %stopped.at = getelementptr i64, ptr %frame, i64 $FRAME_AT
  store i64 %at, ptr %stopped.at
  ret i32 %result
}

define internal void @spend(ptr %spent, i64 %cycles) nounwind {
  %before = load i64, ptr %spent
  %with.overhead = add i64 %cycles, 50
  %after = add i64 %before, %with.overhead
  store i64 %after, ptr %spent
  ret void
}

define internal ptr @address(ptr %frame, ptr %pair) nounwind {
  %which = load i64, ptr %pair
  %offset.at = getelementptr i64, ptr %pair, i64 1
  %offset = load i64, ptr %offset.at
  %bases = getelementptr i64, ptr %frame, i64 $FRAME_BASES
  %base.at = getelementptr i64, ptr %bases, i64 %which
  %base = load ptr, ptr %base.at
  %address = getelementptr i8, ptr %base, i64 %offset
  ret ptr %address
}

; The processor would trap on a divisor of 0, and may on -1. For both, the product is the answer.
define internal i64 @floor_divide(i64 %dividend, i64 %divisor) nounwind {
  %shifted = add i64 %divisor, 1
  %special = icmp ult i64 %shifted, 2
  br i1 %special, label %multiply, label %divide
multiply:
  %product = mul i64 %dividend, %divisor
  ret i64 %product
divide:
  %quotient = sdiv i64 %dividend, %divisor
  %rest = srem i64 %dividend, %divisor
  %inexact = icmp ne i64 %rest, 0
  %signs = xor i64 %rest, %divisor
  %opposite = icmp slt i64 %signs, 0
  %above = and i1 %inexact, %opposite
  %correction = sext i1 %above to i64
  %floor = add i64 %quotient, %correction
  ret i64 %floor
}

define internal i32 @run_step(ptr %pool, ptr %step, ptr %frame) nounwind {
  %worth.at = getelementptr i64, ptr %step, i64 3
  %worth = load i64, ptr %worth.at
  %divisible = icmp sgt i64 %worth, 1
  %pooled = icmp ne ptr %pool, null
  %split = and i1 %pooled, %divisible
  br i1 %split, label %together, label %alone
together:
  %shared = call i32 @share_out(ptr %pool, ptr %step, ptr %frame, i64 %worth)
  ret i32 %shared
alone:
  %own = call i32 @run_piece(ptr %step, ptr %frame, i64 0, i64 1, i64 0)
  ret i32 %own
}

; Take the pool and wake it. A caller who finds it taken works alone.
define internal i1 @acquire(ptr %pool) nounwind {
  %none = icmp eq ptr %pool, null
  br i1 %none, label %refused, label %try
try:
  %busy = getelementptr i64, ptr %pool, i64 $BUSY
  %was = atomicrmw xchg ptr %busy, i64 1 seq_cst
  %taken = icmp ne i64 %was, 0
  br i1 %taken, label %refused, label %owned
owned:
  %sleepers.at = getelementptr i64, ptr %pool, i64 $SLEEPERS
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %asleep = icmp sgt i64 %sleepers, 0
  br i1 %asleep, label %wake, label %awake
wake:
  %mutex = getelementptr i64, ptr %pool, i64 $MUTEX
  %condition = getelementptr i64, ptr %pool, i64 $CONDITION
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %awake
awake:
  ret i1 true
refused:
  ret i1 false
}

define internal i32 @run_piece(ptr %step, ptr %frame, i64 %piece, i64 %pieces, i64 %thread) nounwind {
  %function = load ptr, ptr %step
  %distance.at = getelementptr i64, ptr %step, i64 1
  %distance = load i64, ptr %distance.at
  %arguments = getelementptr i64, ptr %step, i64 %distance
  %tasks.at = getelementptr i64, ptr %step, i64 2
  %tasks = load i64, ptr %tasks.at
  %bases = getelementptr i64, ptr %frame, i64 $FRAME_BASES
  %low = mul i64 %tasks, %piece
  %high = add i64 %low, %tasks
  %first = udiv i64 %low, %pieces
  %end = udiv i64 %high, %pieces
  %status = call i32 %function(ptr %bases, ptr %arguments, i64 %first, i64 %end, i64 %thread)
  ret i32 %status
}

define internal i32 @share_out(ptr %pool, ptr %step, ptr %frame, i64 %worth) nounwind {
entry:
  %threads = load i64, ptr %pool
  %most = mul i64 %threads, $PIECES_PER_THREAD
  %pieces = call i64 @llvm.smin.i64(i64 %worth, i64 %most)
  %unfinished = getelementptr i64, ptr %pool, i64 $UNFINISHED
  store atomic i64 %pieces, ptr %unfinished monotonic, align 8
  %shares = getelementptr i64, ptr %pool, i64 $SHARES
  br label %post
post:
  %thread = phi i64 [0, %entry], [%following, %post]
  %begin = phi i64 [0, %entry], [%end, %post]
  %following = add i64 %thread, 1
  %scaled = mul i64 %following, %pieces
  %rounded = add i64 %scaled, %threads
  %ceiling = sub i64 %rounded, 1
  %end = udiv i64 %ceiling, %threads
  %share = getelementptr [$LINE x i64], ptr %shares, i64 %thread
  %end.at = getelementptr i64, ptr %share, i64 1
  store i64 %end, ptr %end.at
  %step.at = getelementptr i64, ptr %share, i64 2
  store ptr %step, ptr %step.at
  %frame.at = getelementptr i64, ptr %share, i64 3
  store ptr %frame, ptr %frame.at
  %pieces.at = getelementptr i64, ptr %share, i64 4
  store i64 %pieces, ptr %pieces.at
  %left = sub i64 %end, %begin
  store atomic i64 %left, ptr %share release, align 8
  %more = icmp slt i64 %following, %threads
  br i1 %more, label %post, label %help
help:
  call void @drain(ptr %pool, i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %help], [%spun, %spin], [0, %yield]
  %remaining = load atomic i64, ptr %unfinished acquire, align 8
  %done = icmp eq i64 %remaining, 0
  br i1 %done, label %finish, label %spin
spin:
  call void @relax()
  %spun = add i64 %spins, 1
  %patient = icmp slt i64 %spun, $SPINS
  br i1 %patient, label %wait, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
finish:
  %status.at = getelementptr i64, ptr %pool, i64 $STATUS
  %status = atomicrmw xchg ptr %status.at, i32 0 monotonic
  ret i32 %status
}

; Run pieces from every share, starting with the thread's own, until none is left.
define internal void @drain(ptr %pool, i64 %thread) nounwind {
entry:
  %threads = load i64, ptr %pool
  %shares = getelementptr i64, ptr %pool, i64 $SHARES
  br label %look
look:
  %turn = phi i64 [0, %entry], [%turn, %counted], [%next.turn, %move]
  %done = phi i64 [0, %entry], [%one.more, %counted], [%done, %move]
  %ahead = add i64 %thread, %turn
  %owner = urem i64 %ahead, %threads
  %share = getelementptr [$LINE x i64], ptr %shares, i64 %owner
  %seen = load atomic i64, ptr %share monotonic, align 8
  %hopeful = icmp sgt i64 %seen, 0
  br i1 %hopeful, label %claim, label %move
claim:
  %left = atomicrmw sub ptr %share, i64 1 acquire
  %claimed = icmp sgt i64 %left, 0
  br i1 %claimed, label %work, label %move
work:
  %end.at = getelementptr i64, ptr %share, i64 1
  %end = load i64, ptr %end.at
  %step.at = getelementptr i64, ptr %share, i64 2
  %step = load ptr, ptr %step.at
  %frame.at = getelementptr i64, ptr %share, i64 3
  %frame = load ptr, ptr %frame.at
  %pieces.at = getelementptr i64, ptr %share, i64 4
  %pieces = load i64, ptr %pieces.at
  %piece = sub i64 %end, %left
  %status = call i32 @run_piece(ptr %step, ptr %frame, i64 %piece, i64 %pieces, i64 %thread)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %counted, label %failed
failed:
  %status.at = getelementptr i64, ptr %pool, i64 $STATUS
  store atomic i32 %status, ptr %status.at monotonic, align 8
  br label %counted
counted:
  %one.more = add i64 %done, 1
  br label %look
move:
  %next.turn = add i64 %turn, 1
  %more = icmp slt i64 %next.turn, %threads
  br i1 %more, label %look, label %report
report:
  %unfinished = getelementptr i64, ptr %pool, i64 $UNFINISHED
  atomicrmw sub ptr %unfinished, i64 %done release
  ret void
}

; Spin while a run is on and briefly after it, then sleep until the next.
define ptr @opsmith_worker(ptr %share) nounwind {
entry:
  call i64 @flush_denormals()
  %pool.at = getelementptr i64, ptr %share, i64 $SHARE_POOL
  %pool = load ptr, ptr %pool.at
  %thread.at = getelementptr i64, ptr %share, i64 $SHARE_THREAD
  %thread = load i64, ptr %thread.at
  %busy.at = getelementptr i64, ptr %pool, i64 $BUSY
  %sleepers = getelementptr i64, ptr %pool, i64 $SLEEPERS
  %mutex = getelementptr i64, ptr %pool, i64 $MUTEX
  %condition = getelementptr i64, ptr %pool, i64 $CONDITION
  br label %watch
watch:
  %spins = phi i64 [0, %entry], [0, %work], [%spun, %spin], [0, %yield], [0, %woken]
  %left = load atomic i64, ptr %share monotonic, align 8
  %posted = icmp sgt i64 %left, 0
  br i1 %posted, label %work, label %spin
work:
  call void @drain(ptr %pool, i64 %thread)
  br label %watch
spin:
  call void @relax()
  %spun = add i64 %spins, 1
  %patient = icmp slt i64 %spun, $SPINS
  br i1 %patient, label %watch, label %tired
tired:
  %running = load atomic i64, ptr %busy.at monotonic, align 8
  %idle = icmp eq i64 %running, 0
  br i1 %idle, label %lie.down, label %yield
yield:
  call i32 @sched_yield()
  br label %watch
lie.down:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  br label %test
test:
  %busy = load atomic i64, ptr %busy.at seq_cst, align 8
  %quiet = icmp eq i64 %busy, 0
  br i1 %quiet, label %sleep, label %woken
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %test
woken:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %watch
}
""")


def module(architecture: str, threads: bool) -> str:
    layout = {name: value for name, value in globals().items() if isinstance(value, int)}
    loop = _LOOP.substitute(layout)
    return "\n".join([loop, _MACHINE.get(architecture, _ANY_MACHINE), _POSIX if threads else _NO_THREADS, ""])
