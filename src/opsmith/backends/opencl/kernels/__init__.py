"""Kernels scheduled for OpenCL devices. Where several apply to a node, the one imported last is used."""

from opsmith.backends.opencl.kernels import attention, conv, depthwise, matmul

__all__ = ["attention", "conv", "depthwise", "matmul"]
