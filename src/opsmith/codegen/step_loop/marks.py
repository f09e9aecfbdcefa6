"""Writes an event into a trace buffer, as `trace/recording/buffer.py` lays that out."""

from opsmith.trace.recording.buffer import CAPACITY, HEADER, IS_RING, PAUSES, ROW_WORDS, WRITTEN

FIELDS = 4  # the words of an event

# The result says whether to return to the caller, who wants each event at once.
IR = f"""
define internal i1 @record(ptr %event, ptr %context) nounwind {{
entry:
  %buffer = load ptr, ptr %context
  %capacity.at = getelementptr i64, ptr %buffer, i64 {CAPACITY}
  %capacity = load i64, ptr %capacity.at
  %written.at = getelementptr i64, ptr %buffer, i64 {WRITTEN}
  %written = load i64, ptr %written.at
  %following = add i64 %written, 1
  store i64 %following, ptr %written.at
  %has.room = icmp ult i64 %written, %capacity
  br i1 %has.room, label %write, label %full
full:
  %ring.at = getelementptr i64, ptr %buffer, i64 {IS_RING}
  %ring = load i64, ptr %ring.at
  %oldest = urem i64 %written, %capacity
  %overwrites = icmp ne i64 %ring, 0
  br i1 %overwrites, label %write, label %leave
write:
  %slot = phi i64 [%written, %entry], [%oldest, %full]
  %rows = getelementptr i64, ptr %buffer, i64 {HEADER}
  %row = getelementptr [{ROW_WORDS} x i64], ptr %rows, i64 %slot
  %ids.from = getelementptr i64, ptr %context, i64 2
  %ids = load <2 x i64>, ptr %ids.from, align 8
  %ids.to = getelementptr i64, ptr %row, i64 1
  store <2 x i64> %ids, ptr %ids.to, align 8
  %fields = load <{FIELDS} x i64>, ptr %event, align 8
  %fields.to = getelementptr i64, ptr %row, i64 3
  store <{FIELDS} x i64> %fields, ptr %fields.to, align 8
  %clock.at = getelementptr i64, ptr %context, i64 1
  %clock = load ptr, ptr %clock.at
  %time = call i64 %clock()
  store i64 %time, ptr %row
  br label %leave
leave:
  %pauses.at = getelementptr i64, ptr %buffer, i64 {PAUSES}
  %pauses = load i64, ptr %pauses.at
  %result = icmp ne i64 %pauses, 0
  ret i1 %result
}}"""
