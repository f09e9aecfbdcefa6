"""The `opencl` backend: the kernel language on a GPU, or on any other OpenCL 1.2 device."""

from opsmith.backends.opencl.backend import OpenCLBackend

__all__ = ["OpenCLBackend"]
