"""`opsmith op`: start, check and list operators."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opsmith.api.compiling import choose_backends
from opsmith.cli import options
from opsmith.cli.output import duration, print_json, print_line, print_table, status
from opsmith.ir import registry
from opsmith.ir.blame import Line

if TYPE_CHECKING:
    from opsmith.tools.checker.checking import Failure, Report, Tally


@click.group()
def op() -> None:
    """Start, check and list operators."""


@op.command()
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["elementwise", "composed", "kernel"]),
    default="composed",
    show_default=True,
    help="How it becomes native: by a formula for one element, from other operators, or by a kernel.",
)
@click.option(
    "--from",
    "model",
    metavar="MODEL",
    type=options.FILE,
    help="Take the attributes and inputs from this model's unsupported operator NAME.",
)
def new(name: str, kind: str, model: Path | None) -> None:
    """Write a new operator's file, in the current folder."""
    from opsmith.tools.scaffold.starting import start

    path = start(name, kind, model, Path())
    print_line(f"Wrote {path}." + (" Its results are wrong until you replace each `placeholder`." if model else ""))
    print_line(f"Edit it, then run: opsmith op check {path}")


@op.command()
@click.argument("words", metavar="[FILE_OR_NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Check every built-in operator; on opencl only with --backend.")
@click.option("--backend", metavar="NAME", help="Only compare this backend with the reference.")
@options.json
def check(words: tuple[str, ...], everything: bool, backend: str | None, as_json: bool) -> None:
    """Test operators against their own references, and time them."""
    from opsmith.tools.checker import checking, finding

    if not words and not everything:
        raise click.UsageError("give a file, an operator's name or --all")
    targets: finding.Targets = {registry.built_in[name]: [] for name in sorted(registry.built_in) if everything}
    for word in words:
        for operator, kernels in finding.targets(word).items():
            targets.setdefault(operator, []).extend(kernels)
    reports = []
    for operator, kernels in targets.items():
        with status(f"Checking {operator.__name__}", animated=False):
            only = choose_backends([backend])[0] if backend else None
            report = checking.check(operator, kernels=kernels, backend=only, with_opencl=not everything)
            reports.append(report)
        if not as_json:
            _print_report(report, briefly=everything)
    failed = [report.operator for report in reports if report.failure]
    if as_json:
        print_json([{"passed": not report.failure, **dataclasses.asdict(report)} for report in reports])
    elif len(reports) > 1:
        print_line(f"{len(reports) - len(failed)} of {len(reports)} operators pass", bold=True)
    if failed:
        raise SystemExit(1)


@op.command("list")
@options.json
def list_(as_json: bool) -> None:
    """Show each operator's attributes, types, backends and source names."""
    from opsmith.tools.catalogue.entries import entries, in_words

    if as_json:
        print_json([dataclasses.asdict(entry) for entry in entries()])
        return
    rows = [
        (
            f"{entry.name}({', '.join(entry.inputs)})",
            in_words(entry.dtypes),
            entry.backends_in_words(),
            entry.sources_in_words(),
            ", ".join(f"{a.name}={a.default}" if a.default else a.name for a in entry.attributes),
        )
        for entry in entries()
    ]
    print_table(rows, "<<<<<", ["operator", "element types", "backends", "source formats", "attributes"])


def _print_report(report: Report, briefly: bool) -> None:
    if report.failure:
        _print_failure(report.operator, report.failure)
        return
    print_line(f"{report.operator} passes {sum(tally.cases for tally in report.checks.values())} cases", bold=True)
    if not briefly:
        print_table(filter(None, (_row(name, tally) for name, tally in report.checks.items())), "<><")
    if report.untried_dtypes:
        print_line(f"  No example that it accepts has {', '.join(report.untried_dtypes)}.")
    if (speed := report.speed) and speed.native:
        times = f"{duration(speed.native)} on one thread, NumPy {duration(speed.numpy)}"
        print_line(f"  {speed.numpy / speed.native:.3g} times the speed of NumPy: {times}, for {speed.case}")
    elif speed:
        print_line(f"  It runs in NumPy, not natively: {duration(speed.numpy)} for {speed.case}")


def _row(name: str, tally: Tally) -> tuple[str, int, str] | None:
    from opsmith.tools.catalogue.entries import in_words

    refused = {dtype: reason for dtype, reason in tally.refused.items() if dtype not in tally.dtypes}
    notes = [in_words(tally.dtypes)] if tally.dtypes else []
    if refused:
        notes.append(f"refuses {in_words(list(refused))} ({next(iter(refused.values()))})")
    return (name, tally.cases, "; ".join(notes)) if tally.cases or notes else None


def _print_failure(operator: str, failure: Failure) -> None:
    print_line(f"{operator} fails: {failure.check}", bold=True)
    lines = [*([failure.case] if failure.case else []), *failure.message.split("\n"), *failure.values]
    if failure.file and failure.line:
        lines.append(f"at {Line(failure.file, failure.line)}")
    for line in lines:
        print_line(f"  {line}")
