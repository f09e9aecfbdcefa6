"""`opsmith compare`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opsmith.api.compiling import DEFAULT_BACKENDS, choose_backends
from opsmith.cli import options, sampling
from opsmith.cli.loading import Reading, reading_options
from opsmith.cli.output import print_json, print_line, print_table, status
from opsmith.cli.sampling import Sampling
from opsmith.ir.errors import Error

if TYPE_CHECKING:
    from opsmith.tools.compare.report import Report

Backends = tuple[str, ...]

WIDEST_NAME = 48


@click.command()
@click.argument("first", metavar="A", type=options.FILE)
@click.argument("second", metavar="[B]", type=options.FILE, required=False)
@click.option(
    "--backends",
    metavar="NAMES",
    multiple=True,
    help="Backends in order of preference. Give it twice, for A and then for B.  "
    "[default: cpu,ref; a lone model's A runs on ref]",
)
@sampling.samples
@click.option(
    "--threshold",
    metavar="DB",
    type=options.number,
    help="A layer diverges under this signal-to-noise.  [default: 60, or 20 with 16 bits or fewer]",
)
@click.option("--html", metavar="FILE", type=options.FILE, help="Also write a self-contained page with plots.")
@click.option(
    "--seconds",
    metavar="NUMBER",
    type=options.positive,
    default="0.5",
    show_default=True,
    help="How long to time each.",
)
@reading_options
@options.threads
@options.json
def compare(
    first: Path,
    second: Path | None,
    backends: tuple[str, ...],
    sampling: Sampling,
    threshold: float | None,
    html: Path | None,
    seconds: float,
    reading: Reading,
    threads: int | None,
    as_json: bool,
) -> None:
    """Compare two models, or one on two backends, layer by layer.

    A is the reference. Without --samples, the inputs are random.
    """
    from opsmith.tools.compare import comparing
    from opsmith.tools.compare.loading import load_both
    from opsmith.tools.compare.page import write_page

    backends_a, backends_b = _backends(backends, is_lone=second is None)
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the file's name must end in .html", param_hint="'--html'")
    if html and not html.parent.is_dir():
        raise Error(f"cannot write {html}: there is no folder {html.parent}")
    with status("Reading the models"):
        a, b = load_both(first, second, reading)
    report = comparing.compare(
        comparing.Subject(a, backends_a),
        comparing.Subject(b, backends_b),
        sampling.open,
        threshold_db=threshold,
        seconds=seconds,
        threads=threads,
    )
    if html:
        write_page(html, report)
    if as_json:
        found = {"first_diverging": report.first_diverging, "worst_alone": report.worst_alone}
        print_json(asdict(report) | {key: layer and layer.name for key, layer in found.items()})
        return
    _show(report)
    if html:
        print_line(f"Saved to {html}")


def _backends(texts: tuple[str, ...], is_lone: bool) -> tuple[Backends, Backends]:
    if len(texts) > 2:
        raise click.UsageError("give --backends at most twice: for A, and for B")
    lists = [tuple(name.strip() for name in text.split(",")) for text in texts] or [DEFAULT_BACKENDS]
    a, b = ("ref",) if is_lone and len(lists) == 1 else lists[0], lists[-1]
    preferred = [choose_backends(names)[0].name for names in (a, b)]
    if is_lone and len(lists) == 1 and preferred[0] == preferred[1]:
        raise click.UsageError("that compares ref with itself; name both sides, as in --backends ref --backends cpu")
    return a, b


def _show(report: Report) -> None:
    from opsmith.tools.compare.report import LAYER_HEADINGS, MODEL_HEADINGS, OUTPUT_HEADINGS

    print_table([(_shortened(name), *rest) for name, *rest in report.layer_rows()], "<<>>>>", LAYER_HEADINGS)
    print_line()
    print_table(report.output_rows(), "<>>>", OUTPUT_HEADINGS)
    print_line()
    print_table(report.model_rows(), "<>><", MODEL_HEADINGS)
    print_line()
    for line in report.findings():
        print_line(line)


def _shortened(name: str) -> str:
    """TFLite's names can run to hundreds of letters."""
    half = (WIDEST_NAME - 3) // 2
    return name if len(name) <= WIDEST_NAME else f"{name[:half]}...{name[-half:]}"
