"""`opsmith profile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opsmith.cli import options
from opsmith.cli.loading import Reading, compile_model, inputs_to_time, reading_options, wants_language_model
from opsmith.cli.output import print_json, status
from opsmith.cli.profile_table import peaks_in_words, print_profile
from opsmith.ir.errors import Error
from opsmith.runtime.model import Model

if TYPE_CHECKING:
    from opsmith.tools.profile import Layer, Profile

_PROMPT_TOKENS = 128


@click.command()
@options.model
@options.inputs
@click.option("--runs", metavar="N", type=click.IntRange(min=1), help="Inferences to record.  [default: 5 to 100]")
@click.option("--top", metavar="K", type=click.IntRange(min=1), help="List only the K slowest layers, slowest first.")
@click.option("--html", metavar="FILE", type=options.FILE, help="Write a report, as one offline page.")
@click.option("--trace", "tef", metavar="FILE", type=options.FILE, help="Write the trace in Trace Event Format.")
@click.option("--ctf", metavar="DIR", type=options.FILE, help="Write the trace in Common Trace Format.")
@click.option(
    "--prompt-tokens",
    metavar="N",
    type=click.IntRange(min=0),
    help=f"The tokens before the one that a language model decodes.  [default: {_PROMPT_TOKENS}]",
)
@options.language_model
@reading_options
@options.backends
@options.threads
@options.json
def profile(
    path: Path,
    sources: tuple[str, ...],
    runs: int | None,
    top: int | None,
    html: Path | None,
    tef: Path | None,
    ctf: Path | None,
    reading: Reading,
    backends: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    **language: Any,
) -> None:
    """Show where time and memory go, layer by layer.

    Inputs that are not given are made up, with a batch of one. A language model decodes one token.
    """
    from opsmith.tools.limits import host_limits
    from opsmith.tools.profile import record_runs, summarize
    from opsmith.tools.report.page import write_report
    from opsmith.tools.tracing.conversion import Conversion

    language = {name: value for name, value in language.items() if value is not None}
    for target in filter(None, (html, tef)):
        if target.exists() and path.exists() and target.samefile(path):
            raise Error(f"cannot write {target}: it is the model")
    run: Callable[[], object]
    if wants_language_model(path, sources, reading, language):
        model, run = _decode_step(str(path), backends=backends, threads=threads, **language)
    else:
        model = compile_model(path, reading, backends, threads)
        run = functools.partial(model.run, inputs_to_time(model, sources))
    with status("Measuring", animated=False):
        recording = record_runs(run, runs)
        limits = host_limits(model.threads)
    result = summarize(recording.records(), *recording.outlines.values())

    with status("Writing"):
        if ctf:
            recording.write_ctf(ctf)
        if tef:
            Conversion(recording).write(tef)
        if html:
            conversion, notes = Conversion(recording), [peaks_in_words(limits)]
            write_report(html, path.name, conversion.events(), conversion.losses.lines, notes, is_repeated=True)

    layers = sorted(result.layers, key=lambda it: -it.seconds)[:top] if top else result.layers
    if as_json:
        summary = {"runs": result.runs, "seconds": result.seconds, "layer_seconds": result.layer_seconds}
        peaks = asdict(limits)
        rows = [_json(layer, result) for layer in layers]
        print_json({"threads": peaks.pop("threads"), **summary, "limits": peaks, "layers": rows})
    else:
        print_profile(path.name, result, layers, limits)


def _decode_step(name: str, prompt_tokens: int | None = None, **loading: Any) -> tuple[Model, Callable[[], object]]:
    from opsmith.llm.checkpoints import open_checkpoint
    from opsmith.llm.decoder import Decoder

    with status(f"Loading {name}"):
        decoder = Decoder(open_checkpoint(name), **loading)
    length = min(_PROMPT_TOKENS, decoder.context - 1) if prompt_tokens is None else prompt_tokens
    if length >= decoder.context:
        raise Error(f"{length} tokens and one more do not fit in the context of {decoder.context}")
    session = decoder.session()
    if length:
        session.feed([position % decoder.vocabulary for position in range(length)])

    def run() -> None:
        session.feed([0])
        session.truncate(length)

    return decoder.model, run


def _json(layer: Layer, result: Profile) -> dict[str, Any]:
    rates = {"flops_per_second": layer.flops_per_second, "bytes_per_second": layer.bytes_per_second}
    return {**asdict(layer), "share": result.share(layer), **rates}
