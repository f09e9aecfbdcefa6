"""A report as one HTML page. It has no script and fetches nothing, and text from a model stays text."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path

from opsmith.tools import pages
from opsmith.tools.compare.report import LAYER_HEADINGS, MODEL_HEADINGS, OUTPUT_HEADINGS, Difference, Report

_STYLE = """
:root { color-scheme: light dark; --accumulated: #2f7ed8; --alone: #e07b00; --bad: #d92d20; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1, p { overflow-wrap: anywhere } h1 { font-size: 1.4rem }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem } p { margin: .3rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap }
.text { text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 20rem }
tr.bad { color: var(--bad) } tr:target { background: var(--rule) }
svg { width: 100%; font-size: 12px } svg text { fill: currentColor } svg line { stroke: var(--rule) }
svg line.bad { stroke: var(--bad); stroke-dasharray: 5 4 } polyline { fill: none; stroke-width: 1.5 }
.accumulated { color: var(--accumulated) } .alone { color: var(--alone) }
polyline { stroke: currentColor } circle { fill: currentColor }
"""
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 960, 280, 64, 20, 14, 40


def write_page(path: Path, report: Report) -> None:
    pages.write(path, page(report))


def page(report: Report) -> str:
    title = f"{report.b.title} against {report.a.title}"
    bad = {number for number, layer in enumerate(report.layers) if layer.accumulated.snr_db < report.threshold_db}
    legend = (
        '<p><span class="accumulated">&#9679; accumulated</span>: each model runs from its input. '
        "<span class=\"alone\">&#9679; alone</span>: B's layer is fed A's inputs.</p>"
    )
    parts = [
        f"<h1>{pages.escaped(title)}</h1>",
        *(f"<p>{pages.escaped(line)}</p>" for line in report.findings()),
        "<h2>Models</h2>",
        _table(MODEL_HEADINGS, report.model_rows(), texts=1),
        "<h2>Outputs</h2>",
        _table(OUTPUT_HEADINGS, report.output_rows(), texts=1),
    ]
    if report.layers:
        rows = [(str(number), *row) for number, row in enumerate(report.layer_rows())]
        parts += [
            f"<h2>Signal to noise: higher is better</h2>{legend}",
            _plot(report, lambda it: it.snr_db, 10, "{:g} dB".format, "exact", "no signal", report.threshold_db),
            "<h2>Largest error</h2>",
            _plot(report, _log_error, 1, "1e{:g}".format, "infinite", "none", None),
            "<h2>Layers</h2>",
            _table(("", *LAYER_HEADINGS), rows, texts=3, bad=bad, anchor="layer"),
        ]
    return pages.document(title, _STYLE, "\n".join(parts))


def _table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], texts: int, bad: Container[int] = (), anchor: str = ""
) -> str:
    """The first `texts` columns hold words, and the others numbers."""

    def cells(tag: str, row: Sequence[str]) -> str:
        starts = [f'<{tag} class="text">'] * texts + [f"<{tag}>"] * (len(row) - texts)
        return "".join(f"{start}{pages.escaped(cell)}</{tag}>" for start, cell in zip(starts, row, strict=True))

    lines = [f"<table><tr>{cells('th', headings)}</tr>"]
    for number, row in enumerate(rows):
        marks = (f' id="{anchor}{number}"' if anchor else "") + (' class="bad"' if number in bad else "")
        lines.append(f"<tr{marks}>{cells('td', row)}</tr>")
    return "\n".join([*lines, "</table>"])


def _log_error(difference: Difference) -> float:
    return math.log10(difference.max_error) if difference.max_error else -math.inf


def _plot(
    report: Report,
    height_of: Callable[[Difference], float],
    unit: int,
    label: Callable[[float], str],
    above: str,
    below: str,
    threshold: float | None,
) -> str:
    """Both measures of every layer. Infinities get lines of their own, called `above` and `below`."""
    layers = report.layers
    series = {"accumulated": [it.accumulated for it in layers], "alone": [it.alone for it in layers]}
    heights = [height_of(it) for differences in series.values() for it in differences]
    finite = [it for it in (*heights, threshold) if it is not None and math.isfinite(it)] or [0]
    step = unit * max(1, math.ceil((max(finite) - min(finite)) / unit / 7))
    first = math.floor(min(finite) / step)
    ticks = {n * step: label(n * step) for n in range(first, max(math.ceil(max(finite) / step), first + 1) + 1)}
    ticks |= {max(ticks) + step: above} if math.inf in heights else {}
    ticks |= {min(ticks) - step: below} if -math.inf in heights else {}
    low, high = min(ticks), max(ticks)

    def x(number: int) -> str:
        return f"{_LEFT + (_WIDTH - _LEFT - _RIGHT) * (number + 0.5) / len(layers):.1f}"

    def y(height: float) -> str:
        return f"{_TOP + (_HEIGHT - _TOP - _BOTTOM) * (high - min(max(height, low), high)) / (high - low):.1f}"

    def rule(height: float, kind: str = "") -> str:
        return f'<line class="{kind}" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(height)}" y2="{y(height)}"/>'

    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="The figures of the table of layers">']
    for height, text in ticks.items():
        parts.append(f'{rule(height)}<text x="{_LEFT - 6}" y="{y(height)}" dy="4" text-anchor="end">{text}</text>')
    for number in range(0, len(layers), math.ceil(len(layers) / 20)):
        parts.append(f'<text x="{x(number)}" y="{_HEIGHT - 22}" text-anchor="middle">{number}</text>')
    parts.append(f'<text x="{_WIDTH // 2}" y="{_HEIGHT - 4}" text-anchor="middle">layer</text>')
    if threshold is not None:
        parts.append(rule(threshold, "bad"))
    for kind, differences in series.items():
        points = [(x(number), y(height_of(it))) for number, it in enumerate(differences)]
        parts.append(f'<g class="{kind}"><polyline points="{" ".join(map(",".join, points))}"/>')
        for number, (across, down) in enumerate(points):
            snr, error = differences[number].cells()
            tip = f"<title>{pages.escaped(layers[number].name)}, {kind}: {snr}, largest error {error}</title>"
            circle = f'<circle class="{kind}" cx="{across}" cy="{down}" r="3">{tip}</circle>'
            parts.append(f'<a href="#layer{number}">{circle}</a>')
        parts.append("</g>")
    return "\n".join([*parts, "</svg>"])
