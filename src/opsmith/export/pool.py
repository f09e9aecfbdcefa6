"""The `cpu` backend's thread pool, in memory that the caller owns."""

from string import Template

from opsmith.codegen import step_loop
from opsmith.codegen.step_loop import pool
from opsmith.codegen.step_loop.layout import LINE, SHARE_THREAD, SHARES
from opsmith.export.interface import Interface, Status

_IR = """
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_destroy(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_destroy(ptr)

; The caller's memory has a line to spare, so that the pool can begin where a line does.
define internal ptr @line.up(ptr %memory) nounwind {
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, $LINE_MASK
  %pool = getelementptr i8, ptr %memory, i64 %gap
  ret ptr %pool
}

; Null if there is no pool, or it is stopped, or another run has it.
define internal ptr @take.pool(ptr %memory) nounwind {
  %lined.up = call ptr @line.up(ptr %memory)
  %is.ours = call i1 @acquire(ptr %lined.up)
  br i1 %is.ours, label %look, label %none
look:
  %threads = load i64, ptr %lined.up
  %is.started = icmp sgt i64 %threads, 0
  br i1 %is.started, label %taken, label %return
return:
  call void @free.pool(ptr %lined.up)
  br label %none
taken:
  ret ptr %lined.up
none:
  ret ptr null
}

define internal void @free.pool(ptr %pool) nounwind {
  %none = icmp eq ptr %pool, null
  br i1 %none, label %leave, label %release
release:
  %busy = getelementptr i64, ptr %pool, i64 $$BUSY
  store atomic i64 0, ptr %busy seq_cst, align 8
  br label %leave
leave:
  ret void
}

; Makes the step and the frame that `run_step` reads. The first base is the pool.
define internal i32 @share.stage(ptr %bases, ptr %function, ptr %arguments, i64 %tasks, i64 %cycles, i64 %each)
    nounwind {
  %step = alloca [4 x i64]
  store ptr %function, ptr %step
  %from = ptrtoint ptr %step to i64
  %to = ptrtoint ptr %arguments to i64
  %bytes = sub i64 %to, %from
  %distance = ashr i64 %bytes, 3
  %distance.at = getelementptr i64, ptr %step, i64 1
  store i64 %distance, ptr %distance.at
  %tasks.at = getelementptr i64, ptr %step, i64 2
  store i64 %tasks, ptr %tasks.at
  %affordable = sdiv i64 %cycles, %each
  %worth = call i64 @llvm.smin.i64(i64 %tasks, i64 %affordable)
  %worth.at = getelementptr i64, ptr %step, i64 3
  store i64 %worth, ptr %worth.at
  %frame = getelementptr i64, ptr %bases, i64 -$$FRAME_BASES
  %pool = load ptr, ptr %bases
  %status = call i32 @run_step(ptr %pool, ptr %step, ptr %frame)
  ret i32 %status
}

define i32 @${name}_pool_start(ptr %memory, i32 %count) nounwind {
entry:
  %workers = sub i32 %count, 1
  %fits = icmp ult i32 %workers, $most
  %given = icmp ne ptr %memory, null
  %valid = and i1 %fits, %given
  br i1 %valid, label %clear, label %refuse
clear:
  %pool = call ptr @line.up(ptr %memory)
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 $nbytes, i1 false)
  %threads = zext i32 %count to i64
  store i64 %threads, ptr %pool
  %mutex = getelementptr i64, ptr %pool, i64 $$MUTEX
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  %condition = getelementptr i64, ptr %pool, i64 $$CONDITION
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %shares = getelementptr i64, ptr %pool, i64 $$SHARES
  br label %test
test:
  %thread = phi i64 [1, %clear], [%following, %create]
  %more = icmp slt i64 %thread, %threads
  br i1 %more, label %create, label %started
create:
  %share = getelementptr [$$LINE x i64], ptr %shares, i64 %thread
  %pool.at = getelementptr i64, ptr %share, i64 $$SHARE_POOL
  store ptr %pool, ptr %pool.at
  %thread.at = getelementptr i64, ptr %share, i64 $$SHARE_THREAD
  store i64 %thread, ptr %thread.at
  %handle = getelementptr i64, ptr %share, i64 $HANDLE
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @opsmith_worker, ptr %share)
  %following = add i64 %thread, 1
  %created = icmp eq i32 %error, 0
  br i1 %created, label %test, label %undo
undo:
  store i64 %thread, ptr %pool
  call i32 @${name}_pool_stop(ptr %memory)
  ret i32 $NO_THREADS
started:
  ret i32 0
refuse:
  ret i32 $BAD_ARGUMENT
}

define i32 @${name}_pool_stop(ptr %memory) nounwind {
entry:
  %pool = call ptr @take.pool(ptr %memory)
  %none = icmp eq ptr %pool, null
  br i1 %none, label %refuse, label %signal
signal:
  %busy = getelementptr i64, ptr %pool, i64 $$BUSY
  store atomic i64 $$STOPPING, ptr %busy seq_cst, align 8
  call i1 @wake(ptr %pool)
  %threads = load i64, ptr %pool
  %shares = getelementptr i64, ptr %pool, i64 $$SHARES
  br label %test
test:
  %thread = phi i64 [1, %signal], [%following, %join]
  %more = icmp slt i64 %thread, %threads
  br i1 %more, label %join, label %stopped
join:
  %handle.at = getelementptr [$$LINE x i64], ptr %shares, i64 %thread, i64 $HANDLE
  %handle = load i64, ptr %handle.at
  call i32 @pthread_join(i64 %handle, ptr null)
  %following = add i64 %thread, 1
  br label %test
stopped:
  %mutex = getelementptr i64, ptr %pool, i64 $$MUTEX
  call i32 @pthread_mutex_destroy(ptr %mutex)
  %condition = getelementptr i64, ptr %pool, i64 $$CONDITION
  call i32 @pthread_cond_destroy(ptr %condition)
  store i64 0, ptr %pool
  call void @free.pool(ptr %pool)
  ret i32 0
refuse:
  ret i32 $BAD_ARGUMENT
}
"""


def words(threads: int) -> int:
    """Of the caller's memory."""
    return SHARES + (threads + 1) * LINE


def module(interface: Interface) -> str:
    own = Template(_IR).substitute(
        {status.name: status.value for status in Status},
        name=interface.name,
        most=interface.threads,
        nbytes=8 * (words(interface.threads) - LINE),
        LINE_MASK=8 * LINE - 1,
        HANDLE=SHARE_THREAD + 1,
    )
    return step_loop.with_layout(own + pool.IR) + pool.POSIX
