"""Integer kernels for microcontrollers. Weights stay as narrow as they came, and scratch is a row or two."""

from opsmith.backends.cpu.kernels.micro import byte_layers, depthwise, smooth_lookup

__all__ = ["byte_layers", "depthwise", "smooth_lookup"]
