"""Kernels tuned for processors. Where several apply to a node, the one imported last is used."""

from opsmith.backends.cpu.kernels import (
    attention,
    blocks,
    cached_attention,
    conv,
    depthwise,
    few_outputs,
    integer_bilinear,
    integer_conv,
    integer_depthwise,
    integer_depthwise_dots,
    integer_matmul,
    integer_winograd,
    matmul,
    plain_conv,
    winograd,
    winograd_line,
)

# isort: split
from opsmith.backends.cpu.kernels import micro

__all__ = [
    "attention", "blocks", "cached_attention", "conv", "depthwise", "few_outputs", "integer_bilinear",
    "integer_conv", "integer_depthwise", "integer_depthwise_dots", "integer_matmul", "integer_winograd", "matmul",
    "micro", "plain_conv", "winograd", "winograd_line",
]  # fmt: skip
