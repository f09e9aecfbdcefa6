"""Walks the instructions. The names after `$` are those of `layout.py`."""

IR = """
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
  %has.looped = alloca i1
  store i1 false, ptr %has.looped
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
    i64 $MAX, label %max  i64 $LOAD, label %load  i64 $COPY, label %copy  i64 $CALL, label %weigh
    i64 $JUMP, label %jump  i64 $REQUIRE, label %require  i64 $UNLESS_ONE, label %choose  i64 $MARK, label %mark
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
weigh:
  %so.far = load i64, ptr %spent
  %exhausted = icmp ugt i64 %so.far, $LONG_PATIENCE
  br i1 %exhausted, label %break, label %call
break:
  %looped = load i1, ptr %has.looped
  %reason = select i1 %looped, i32 $PAUSED, i32 $PAUSED_OUTSIDE_LOOPS
  br label %stop
call:
  %status = call i32 @run_step(ptr %pool, ptr %a.at, ptr %frame)
  %cycles.at = getelementptr i64, ptr %a.at, i64 4
  %cycles = load i64, ptr %cycles.at
  call void @spend(ptr %spent, i64 %cycles)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %stop
mark:
  %pauses = call i1 @record(ptr %a.at, ptr %b.at)
  br i1 %pauses, label %stop, label %next
jump:
  br i1 %less, label %next, label %consider
consider:
  %total = load i64, ptr %spent
  %tired = icmp ugt i64 %total, $PATIENCE
  %back = icmp sle i64 %a, %at
  %pause = and i1 %tired, %back
  br i1 %pause, label %stop, label %leap
leap:
  %had.looped = load i1, ptr %has.looped
  %loops = or i1 %had.looped, %back
  store i1 %loops, ptr %has.looped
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
  %result = phi i32 [0, %fetch], [$OVERFLOW, %check], [%status, %call], [$PAUSED, %consider], [$UNMET, %require],
    [$MARKED, %mark], [%reason, %break]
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
"""

FLOOR_DIVIDE = """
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
"""
