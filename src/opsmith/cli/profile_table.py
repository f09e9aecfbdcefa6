"""A profile as a table that fits the terminal."""

from __future__ import annotations

import re
import shutil
import sys
from typing import TYPE_CHECKING

from opsmith.cli.output import duration, print_line, print_table, size

if TYPE_CHECKING:
    from opsmith.tools.limits import HostLimits
    from opsmith.tools.profile import Layer, Profile

_HEADINGS = ("layer", "type", "time", "share", "GFLOP/s", "peak", "GB/s", "peak", "weights", "arena", "backend")
_SPARED = ("weights", "type")  # in a narrow terminal, in this order
_SHORTEST_NAME, _LONGEST_NAME, _LONGEST_TYPE = 12, 60, 24


def print_profile(name: str, result: Profile, layers: list[Layer], limits: HostLimits) -> None:
    print_line(f"{name}: {duration(result.seconds)}", bold=True)
    headings, *rows = _fitted([list(_HEADINGS), *(_row(layer, result, limits) for layer in layers)])
    print_table(rows, "".join("<" if it in ("layer", "type", "backend") else ">" for it in headings), headings)
    print_line()
    runs = "one run" if result.runs == 1 else f"{result.runs} runs"
    print_line(f"Times are medians of {runs}. The layers add up to {duration(result.layer_seconds)}.")
    if result.seconds - result.layer_seconds > max(0.1 * result.seconds, 2e-6):
        print_line("The rest went between the layers, to reading the clock, or to other programs.")
    print_line(f"{peaks_in_words(limits)}.")
    if any(layer.backend == "opencl" for layer in layers):
        print_line("Layers on opencl are timed by the device, to which those peaks do not apply.")
        layers = [layer for layer in layers if layer.backend != "opencl"]
    if any(layer.flops_per_second > limits.flops_per_second for layer in layers):
        print_line("FLOPs count the plain algorithm, so Winograd and integer kernels can pass the float32 peak.")
    if any(layer.bytes_per_second > limits.bytes_per_second for layer in layers):
        print_line("Operands that are in a cache can pass the peak of main memory.")


def peaks_in_words(limits: HostLimits) -> str:
    threads = "one thread" if limits.threads == 1 else f"{limits.threads} threads"
    flops, bandwidth = limits.flops_per_second / 1e9, limits.bytes_per_second / 1e9
    return f"Peaks measured on {threads}: {flops:.1f} GFLOP/s in float32, {bandwidth:.1f} GB/s from main memory"


def _row(layer: Layer, result: Profile, limits: HostLimits) -> list[str]:
    def rate(amount: float, limit: float) -> tuple[str, str]:
        share = "" if layer.backend == "opencl" else f"{amount / limit:.0%}"  # The peaks are the processor's.
        return (f"{amount / 1e9:.1f}", share) if amount else ("", "")

    first, *others = layer.names or [""]
    first = re.sub(r"^([\w./:-]+);.*", r"\1", first)  # TFLite names a fused operator by a list
    return [
        first + (f" +{len(others)}" if others else ""),
        layer.type if len(layer.type) <= _LONGEST_TYPE else f"{layer.type[: _LONGEST_TYPE - 3]}...",
        duration(layer.seconds),
        f"{result.share(layer):.1%}",
        *rate(layer.flops_per_second, limits.flops_per_second),
        *rate(layer.bytes_per_second, limits.bytes_per_second),
        size(layer.weight_bytes) if layer.weight_bytes else "",
        "" if layer.arena_bytes is None else size(layer.arena_bytes),
        layer.backend,
    ]


def _fitted(rows: list[list[str]]) -> list[list[str]]:
    """Names lose their starts, since they are often paths. If that is not enough, columns go."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize

    def room() -> int:
        return width - 2 - sum(2 + max(map(len, column)) for column in list(zip(*rows, strict=True))[1:])

    for heading in _SPARED:
        if room() < _SHORTEST_NAME:
            position = rows[0].index(heading)
            rows = [row[:position] + row[position + 1 :] for row in rows]
    length = min(max(room(), _SHORTEST_NAME), _LONGEST_NAME)
    return [[name if len(name) <= length else f"...{name[3 - length :]}", *rest] for name, *rest in rows]
