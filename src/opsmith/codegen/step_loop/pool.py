"""Runs one step, alone or shared out among the threads of a pool.

Each thread starts on its own run of a step's pieces, so that from layer to layer it tends to meet the data that it
wrote, and then takes what others have left. A step ends when its pieces are done, not when every thread has come, so
a thread that the system has put aside delays nobody unless it holds a piece. Counters count down: a late thread can
only ever take a real piece of the current step. How threads wait is in `waiting.py`.
"""

from opsmith.codegen.step_loop import waiting

POSIX = """
declare i32 @sched_yield()
declare i32 @nanosleep(ptr, ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)"""
# The same calls in Windows's terms. Its locks start as zeros. It has no fine clock for a thread, so no worker rests.
WINDOWS = """
declare i32 @SwitchToThread()
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
define internal i32 @nanosleep(ptr, ptr) nounwind { ret i32 -1 }
define internal i32 @clock_gettime(i32, ptr) nounwind { ret i32 -1 }
define internal i32 @sched_yield() nounwind {
  call i32 @SwitchToThread()
  ret i32 0
}
define internal i32 @pthread_mutex_lock(ptr %mutex) nounwind {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret i32 0
}
define internal i32 @pthread_mutex_unlock(ptr %mutex) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret i32 0
}
define internal i32 @pthread_cond_wait(ptr %condition, ptr %mutex) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret i32 0
}
define internal i32 @pthread_cond_broadcast(ptr %condition) nounwind {
  call void @WakeAllConditionVariable(ptr %condition)
  ret i32 0
}"""

_SHARING = """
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

; Take the pool and wake it. A caller who finds it taken works alone, and leaves an order to stop standing.
define internal i1 @acquire(ptr %pool) nounwind {
  %none = icmp eq ptr %pool, null
  br i1 %none, label %refused, label %try
try:
  %busy = getelementptr i64, ptr %pool, i64 $BUSY
  %swap = cmpxchg ptr %busy, i64 0, i64 1 seq_cst seq_cst
  %was.free = extractvalue {i64, i1} %swap, 1
  br i1 %was.free, label %owned, label %refused
owned:
  call i1 @wake(ptr %pool)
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
  call i1 @wake(ptr %pool)
  call i1 @drain(ptr %pool, i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %help], [%spun, %spin], [0, %sleep]
  %remaining = load atomic i64, ptr %unfinished acquire, align 8
  %done = icmp eq i64 %remaining, 0
  br i1 %done, label %finish, label %spin
spin:
  call void @relax()
  %spun = add i64 %spins, 1
  %patient = icmp slt i64 %spun, $SPINS_IN_A_RUN
  br i1 %patient, label %wait, label %sleep
sleep:
  call void @sleep_while(ptr %pool, ptr %unfinished, i64 %remaining)
  br label %wait
finish:
  %status.at = getelementptr i64, ptr %pool, i64 $STATUS
  %status = atomicrmw xchg ptr %status.at, i32 0 monotonic
  ret i32 %status
}

; Run pieces from every share, starting with the thread's own, until none is left. True if it finished the step.
define internal i1 @drain(ptr %pool, i64 %thread) nounwind {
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
  %before = atomicrmw sub ptr %unfinished, i64 %done seq_cst
  %is.last = icmp eq i64 %before, %done
  ret i1 %is.last
}

; Spins for SPINS after a run, and for SPINS_IN_A_RUN between steps, then sleeps.
define ptr @opsmith_worker(ptr %share) nounwind {
entry:
  %record = alloca %Record
  store %Record zeroinitializer, ptr %record
  call i64 @flush_denormals()
  %pool.at = getelementptr i64, ptr %share, i64 $SHARE_POOL
  %pool = load ptr, ptr %pool.at
  %thread.at = getelementptr i64, ptr %share, i64 $SHARE_THREAD
  %thread = load i64, ptr %thread.at
  %busy = getelementptr i64, ptr %pool, i64 $BUSY
  br label %rise
rise:
  call i64 @time_lost(ptr %record)
  br label %watch
watch:
  %spins = phi i64 [0, %rise], [0, %work], [0, %finished], [0, %awaited], [%spun, %spin], [%spun, %yield]
  %left = load atomic i64, ptr %share monotonic, align 8
  %posted = icmp sgt i64 %left, 0
  br i1 %posted, label %work, label %spin
work:
  %is.last = call i1 @drain(ptr %pool, i64 %thread)
  br i1 %is.last, label %finished, label %watch
finished:
  %woke = call i1 @wake(ptr %pool)
  br i1 %woke, label %awaited, label %watch
awaited:
  call void @rest_if_crowded(ptr %pool, ptr %record)
  br label %watch
spin:
  call void @relax()
  %spun = add i64 %spins, 1
  %into.round = urem i64 %spun, $SPINS
  %patient = icmp ne i64 %into.round, 0
  br i1 %patient, label %watch, label %tired
tired:
  %running = load atomic i64, ptr %busy monotonic, align 8
  switch i64 %running, label %between.steps [i64 0, label %sleep  i64 $STOPPING, label %stop]
between.steps:
  %hopeful = icmp slt i64 %spun, $SPINS_IN_A_RUN
  br i1 %hopeful, label %yield, label %sleep
yield:
  call i32 @sched_yield()
  call void @rest_if_crowded(ptr %pool, ptr %record)
  br label %watch
sleep:
  call void @sleep_while(ptr %pool, ptr %busy, i64 %running)
  br label %rise
stop:
  ret ptr null
}
"""

IR = waiting.IR + _SHARING
