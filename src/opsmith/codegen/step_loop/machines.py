"""What the step loop does differently on each kind of processor."""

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


def helpers(architecture: str) -> str:
    return _MACHINE.get(architecture, _ANY_MACHINE)
