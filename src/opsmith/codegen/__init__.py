"""The kernel language as LLVM IR or OpenCL C. Instruction sets and intrinsics are named only here."""
