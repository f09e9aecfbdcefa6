"""What quantizing did to a model."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opsmith.ir.graph import Graph
from opsmith.ir.types import bit_width, unbroadcast
from opsmith.quantization.loss import Loss

RUINED = 10.0  # dB


class QuantizationWarning(UserWarning):
    """A quantized model's answers cannot be trusted, or it is not all that was asked for."""


@dataclass(frozen=True)
class Report:
    scheme: str
    samples: int  # that the loss was measured on
    outputs: Mapping[str, Loss]  # on the samples; empty if there were none
    weight_snr: float  # that of the layer whose weights lost most, in dB
    bytes_before: int  # of all constants
    bytes_after: int
    widened: Mapping[str, str]  # the tensors that a budget kept wider, with their element types
    float_nodes: tuple[str, ...]  # in an integer scheme, those that are not integer

    @property
    def snr(self) -> float | None:
        """That of the worst output."""
        return min((loss.snr for loss in self.outputs.values()), default=None)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        lines = [f"Quantized to {self.scheme}: weights from {self.bytes_before:,} to {self.bytes_after:,} bytes"]
        for name, loss in self.outputs.items():
            agreement = "" if loss.top1_agreement is None else f", top-1 agreement {loss.top1_agreement:.1%}"
            figures = f"signal to noise {snr_text(loss.snr)}, largest error {loss.largest_error:.3g}{agreement}"
            lines.append(f"  output {name!r}: {figures}, on {self.samples} sample{'s' * (self.samples != 1)}")
        if not self.outputs:
            lines.append(f"  signal to noise of the worst weights: {snr_text(self.weight_snr)}; outputs need samples")
        lines += [f"  kept as {dtype} for the budget: {name!r}" for name, dtype in self.widened.items()]
        if count := len(self.float_nodes):
            some = "; ".join(self.float_nodes[:3]) + "; ..." * (count > 3)
            lines.append(f"  {count} node{'s stay' if count > 1 else ' stays'} float: {some}")
        return lines


def snr_text(snr: float) -> str:
    return "exact" if snr == math.inf else f"{snr:.1f} dB"


def print_report(report: Report) -> None:
    print(report, file=sys.stderr)


def constant_bytes(graph: Graph) -> int:
    """With their scales, and with 4-bit weights two to a byte."""
    total = 0
    for value in {value for part in graph.nested() for value in part.constants()}:
        total += -(-unbroadcast(np.asarray(value.data)).size * bit_width(value.dtype) // 8)
        total += 4 * len(value.type.quantization.scales) if value.type.quantization else 0
    return total
