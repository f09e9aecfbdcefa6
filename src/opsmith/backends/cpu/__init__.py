"""The `cpu` backend: kernels compiled by LLVM, and run by one native call."""
