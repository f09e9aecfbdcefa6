"""Tells which layout a file of binary events has, by trying each on samples of it."""

from collections.abc import Sequence

from opsmith.trace.losses import Losses
from opsmith.trace.reading.ctf import Scanner
from opsmith.trace.reading.layouts import Layout
from opsmith.trace.reading.mapping import Data
from opsmith.trace.reading.wire import TEXT

_SAMPLE, _MOST_SAMPLES = 4096, 8
_LONG_SAMPLE = 1 << 16  # for kinds of event that may be rare
_LEAST_GAIN = 18  # bytes: two small events


def choose_layout(data: Data, layouts: Sequence[Layout]) -> Layout | None:
    """The one that explains most of a sample, if that is a fair share of what is neither text nor padding."""
    start, stride = 0, len(data) // _MOST_SAMPLES
    while (zero := data.find(b"\0", start)) >= 0:  # events are full of zero bytes, and text has none
        start = max(zero - 256, start)
        sample = data[start : zero + _SAMPLE]
        binary = len(sample.rstrip(b"\0")) - sum(len(text) for text in TEXT.findall(sample) if len(text) > 16)
        ample, scores = max(0.8 * binary, 256), []
        for layout in layouts:
            scores.append(_trial(sample, layout)[0])
            if scores[-1] > ample:
                break
        if max(scores) > max(binary // 3, 0):
            return _widened(data[start : start + _LONG_SAMPLE], layouts[scores.index(max(scores))])
        for layout in (layout.with_spare() for layout in layouts if layout.spare):
            if _trial(sample, layout)[0] > ample:
                return layout
        start = zero + max(stride, _SAMPLE // 2)
    return None


def _widened(sample: bytes, layout: Layout) -> Layout:
    """With its spare kinds, if they fill gaps exactly."""
    covered, gaps = _trial(sample, layout) if layout.spare else (0, 0)
    if not gaps:
        return layout
    more, fewer = _trial(sample, wide := layout.with_spare())
    return wide if fewer < gaps and more >= covered + _LEAST_GAIN else layout


def _trial(sample: bytes, layout: Layout) -> tuple[int, int]:
    """The bytes that are understood, and the number of stretches that are not."""
    scanner = Scanner(sample, layout, "", losses := Losses())
    batches = sum(1 for _ in scanner.batches())
    return scanner.covered if batches else 0, losses.counts["bytes"]
