"""How the threads of a pool wait, so that a crowded machine costs little more than it would cost one thread.

The caller never yields: a neighbour would keep its core for a whole time slice. It spins and then sleeps, which lets
the system move a stalled worker to its core. A worker does yield, since with no piece in hand it delays nobody.

A worker that shares its core is put aside every few milliseconds, mostly with a piece in hand, and the whole run
waits. It can tell, because its own clock falls behind the wall's. When that keeps happening it rests, longer each
time, and the others take its share.
"""

from opsmith.codegen.step_loop import clock

_WAITING = """
; The wall's clock and the thread's at the last look, the thread's when it last lost its core, and the last rest.
%Record = type {i64, i64, i64, i64}

; Sleeps until the next `wake`, unless the word has changed already. It may also return for no reason.
define internal void @sleep_while(ptr %pool, ptr %word, i64 %value) nounwind {
  %sleepers = getelementptr i64, ptr %pool, i64 $SLEEPERS
  %mutex = getelementptr i64, ptr %pool, i64 $MUTEX
  %condition = getelementptr i64, ptr %pool, i64 $CONDITION
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %sleepers seq_cst, align 8
  %now = load atomic i64, ptr %word seq_cst, align 8
  %same = icmp eq i64 %now, %value
  br i1 %same, label %sleep, label %leave
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %leave
leave:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; Wakes all who sleep, and says whether there may have been any.
define internal i1 @wake(ptr %pool) nounwind {
  %sleepers = getelementptr i64, ptr %pool, i64 $SLEEPERS
  %flag = load atomic i64, ptr %sleepers seq_cst, align 8
  %any = icmp ne i64 %flag, 0
  br i1 %any, label %signal, label %leave
signal:
  %mutex = getelementptr i64, ptr %pool, i64 $MUTEX
  %condition = getelementptr i64, ptr %pool, i64 $CONDITION
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %sleepers seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %leave
leave:
  ret i1 %any
}

define internal void @rest_if_crowded(ptr %pool, ptr %record) nounwind {
entry:
  %span = alloca [2 x i64]
  %lost = call i64 @time_lost(ptr %record)
  %was.put.aside = icmp sgt i64 %lost, $PUT_ASIDE
  br i1 %was.put.aside, label %judge, label %leave
judge:
  %own.at = getelementptr %Record, ptr %record, i32 0, i32 1
  %own = load i64, ptr %own.at
  %then.at = getelementptr %Record, ptr %record, i32 0, i32 2
  %then = load i64, ptr %then.at
  store i64 %own, ptr %then.at
  %undisturbed = sub i64 %own, %then
  %is.crowded = icmp slt i64 %undisturbed, $CALM
  %rest.at = getelementptr %Record, ptr %record, i32 0, i32 3
  %last = load i64, ptr %rest.at
  %grown = mul i64 %last, 4
  %wanted = add i64 %grown, $PUT_ASIDE
  %threads = load i64, ptr %pool
  %for.all = mul i64 %threads, $REST_PER_THREAD
  %most = call i64 @llvm.smin.i64(i64 %for.all, i64 $LONGEST_REST)
  %bounded = call i64 @llvm.smin.i64(i64 %wanted, i64 %most)
  %rest = select i1 %is.crowded, i64 %bounded, i64 0
  store i64 %rest, ptr %rest.at
  br i1 %is.crowded, label %lie.down, label %leave
lie.down:
  %filled = insertvalue [2 x i64] zeroinitializer, i64 %rest, 1
  store [2 x i64] %filled, ptr %span
  call i32 @nanosleep(ptr %span, ptr null)
  call i64 @time_lost(ptr %record)
  br label %leave
leave:
  ret void
}

; The nanoseconds since the last look in which this thread did not run; 0 on a system without Linux's clocks.
define internal i64 @time_lost(ptr %record) nounwind {
  %own.at = getelementptr %Record, ptr %record, i32 0, i32 1
  %wall.before = load i64, ptr %record
  %own.before = load i64, ptr %own.at
  %wall = call i64 @read_clock(i32 $WALL_CLOCK)
  %own = call i64 @read_clock(i32 $THREAD_CLOCK)
  store i64 %wall, ptr %record
  store i64 %own, ptr %own.at
  %passed = sub i64 %wall, %wall.before
  %used = sub i64 %own, %own.before
  %lost = sub i64 %passed, %used
  %is.known = icmp ne i64 %own, 0
  %result = select i1 %is.known, i64 %lost, i64 0
  ret i64 %result
}
"""

IR = _WAITING + clock.READ
