"""What a comparison found, and the words for it that the table and the page share."""

import math
from dataclasses import dataclass
from pathlib import Path

from opsmith.quantization.report import snr_text


@dataclass(frozen=True)
class Difference:
    snr_db: float  # infinite if they are equal
    max_error: float

    def cells(self) -> tuple[str, str]:
        return snr_text(self.snr_db), f"{self.max_error:.3g}"


@dataclass(frozen=True)
class SourceNode:
    name: str
    operator: str


@dataclass(frozen=True)
class Layer:
    name: str
    tensor: str
    nodes: list[SourceNode]  # several if B has merged them, or lacks their names
    is_rescaled: bool
    accumulated: Difference
    alone: Difference

    @property
    def operators(self) -> str:
        kinds = [node.operator for node in self.nodes]
        return "+".join(kinds) if len(kinds) <= 4 else f"{kinds[0]}+{len(kinds) - 2} more+{kinds[-1]}"


@dataclass(frozen=True)
class Output:
    snr_db: float
    max_error: float
    top1_agreement: float | None  # None unless it holds class scores


@dataclass(frozen=True)
class Side:
    name: str
    backends: list[str]
    file_bytes: int | None
    weight_bytes: int
    run_seconds: float

    @property
    def title(self) -> str:
        return Path(self.name).name or "the graph"


@dataclass(frozen=True)
class Report:
    a: Side
    b: Side
    samples: int
    is_random: bool
    threshold_db: float
    outputs: dict[str, Output]
    layers: list[Layer]

    @property
    def first_diverging(self) -> Layer | None:
        return next((layer for layer in self.layers if layer.accumulated.snr_db < self.threshold_db), None)

    @property
    def worst_alone(self) -> Layer | None:
        inexact = [layer for layer in self.layers if layer.alone.snr_db < math.inf]
        return min(inexact, key=lambda layer: layer.alone.snr_db, default=None)

    def findings(self) -> list[str]:
        count = f"{self.samples} sample{'s' * (self.samples != 1)}"
        lines = [f"Measured on {count}."]
        if self.is_random:
            lines = [f"Measured on {count} of seeded random values, which say little about accuracy; use --samples."]
        limit = f"{self.threshold_db:g} dB"
        if first := self.first_diverging:
            snr = snr_text(first.accumulated.snr_db)
            lines.append(f"First to diverge (under {limit}): {first.name} ({first.operators}), at {snr}.")
        elif any(output.snr_db < self.threshold_db for output in self.outputs.values()):
            lines.append(f"An output is under {limit}, but no layer is: look at fusion, and at the final reshaping.")
        else:
            lines.append(f"No layer diverges: none is under {limit}.")
        if worst := self.worst_alone:
            lines.append(f"Worst alone: {worst.name} ({worst.operators}), at {snr_text(worst.alone.snr_db)}.")
        if any(layer.is_rescaled for layer in self.layers):
            lines.append(
                "* Equalisation rescaled this layer's channels. A's are scaled likewise, by estimated factors."
            )
        return lines

    def layer_rows(self) -> list[tuple[str, ...]]:
        return [
            (layer.name + " *" * layer.is_rescaled, layer.operators, *layer.accumulated.cells(), *layer.alone.cells())
            for layer in self.layers
        ]

    def output_rows(self) -> list[tuple[str, ...]]:
        return [
            (name, snr_text(it.snr_db), f"{it.max_error:.3g}", "" if it.top1_agreement is None else _share(it))
            for name, it in self.outputs.items()
        ]

    def model_rows(self) -> list[tuple[str, ...]]:
        a, b = self.a, self.b
        rows = [("model", a.title, b.title, ""), ("backends", ",".join(a.backends), ",".join(b.backends), "")]
        for label, x, y in ("file", a.file_bytes, b.file_bytes), ("weights in memory", a.weight_bytes, b.weight_bytes):
            if x is not None and y is not None:
                rows.append((label, f"{x:,} bytes", f"{y:,} bytes", _ratio(x, y, "smaller", "larger")))
        times = (f"{side.run_seconds * 1e3:,.3f} ms" for side in (a, b))
        return [*rows, ("one run", *times, _ratio(a.run_seconds, b.run_seconds, "faster", "slower"))]


LAYER_HEADINGS = ("layer", "operators", "SNR", "max error", "SNR alone", "max error alone")
OUTPUT_HEADINGS = ("output", "SNR", "max error", "top-1 agreement")
MODEL_HEADINGS = ("", "A", "B", "B is")


def _share(output: Output) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(round((output.top1_agreement or 0) * 1000, 6)) / 10:g}%"


def _ratio(a: float, b: float, less: str, more: str) -> str:
    if math.isclose(a, b, rel_tol=0.005):
        return "the same" if a == b else "about the same"
    if not a or not b:
        return ""
    return f"{a / b:.2f} times {less}" if b < a else f"{b / a:.2f} times {more}"
