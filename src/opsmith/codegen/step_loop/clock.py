"""Reads a POSIX clock in nanoseconds, on a 64-bit host. One that the system lacks reads 0."""

READ = """
define internal i64 @read_clock(i32 %clock) nounwind {
  %time = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %time
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %part.at = getelementptr i64, ptr %time, i64 1
  %part = load i64, ptr %part.at
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %part
  ret i64 %nanoseconds
}
"""


def posix_clock(clock_id: int) -> str:
    """A module with `i64 opsmith_clock()`."""
    return f"""{READ}
declare i32 @clock_gettime(i32, ptr)
define i64 @opsmith_clock() nounwind {{
  %nanoseconds = call i64 @read_clock(i32 {clock_id})
  ret i64 %nanoseconds
}}
"""
