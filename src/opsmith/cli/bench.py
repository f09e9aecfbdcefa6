"""`opsmith bench`."""

from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from opsmith.cli import options
from opsmith.cli.loading import Reading, compile_model, inputs_to_time, reading_options, wants_language_model
from opsmith.cli.output import describe, duration, print_json, print_line, print_table, status
from opsmith.ir.types import TensorType
from opsmith.tools.benchmark import measure


@click.command()
@options.model
@options.inputs
@click.option(
    "--seconds", metavar="NUMBER", type=options.positive, default="2", show_default=True, help="How long to measure."
)
@click.option(
    "--prompt-tokens", metavar="N", type=click.IntRange(min=1), help="A language model's prompt.  [default: 512]"
)
@click.option("--max-tokens", metavar="N", type=click.IntRange(min=1), help="Tokens to decode after it.  [default: 64]")
@options.language_model
@reading_options
@options.backends
@options.threads
@options.json
def bench(
    path: Path,
    sources: tuple[str, ...],
    seconds: float,
    reading: Reading,
    backends: tuple[str, ...],
    threads: int | None,
    as_json: bool,
    **language: Any,
) -> None:
    """Time one inference, or a language model's prefill and decode.

    Inputs that are not given are made up, with a batch of one.
    """
    language = {name: value for name, value in language.items() if value is not None}
    if wants_language_model(path, sources, reading, language):
        _bench_language_model(str(path), seconds, as_json, backends=backends, threads=threads, **language)
        return
    start = perf_counter()
    model = compile_model(path, reading, backends, threads)
    compile_seconds = perf_counter() - start
    inputs = inputs_to_time(model, sources)
    with status("Measuring", animated=False):
        latency = measure(lambda: model.run(inputs), seconds)

    if as_json:
        times = asdict(latency)
        print_json(
            {
                "inputs": {name: describe(array) for name, array in inputs.items()},
                "threads": model.threads,
                "compile_seconds": compile_seconds,
                "runs": times.pop("runs"),
                "run_seconds": times,
            }
        )
        return
    print_line(f"{path.name}: {duration(latency.median)}", bold=True)
    rows = [
        *(("input", f"{name}: {TensorType.of(array)}") for name, array in inputs.items()),
        ("threads", model.threads),
        ("load and compile", duration(compile_seconds)),
        ("runs", latency.runs),
        ("minimum", duration(latency.minimum)),
        ("median", duration(latency.median)),
        ("90th percentile", duration(latency.percentile_90)),
        ("maximum", duration(latency.maximum)),
    ]
    print_table(rows, "<<")


def _bench_language_model(
    name: str,
    seconds: float,
    as_json: bool,
    prompt_tokens: int | None = None,
    max_tokens: int | None = None,
    **loading: Any,
) -> None:
    from opsmith.llm.checkpoints import open_checkpoint
    from opsmith.llm.decoder import Decoder
    from opsmith.tools.token_rates import measure_rates

    start = perf_counter()
    with status(f"Loading {name}"):
        decoder = Decoder(open_checkpoint(name), **loading)
    compile_seconds = perf_counter() - start
    max_tokens = max_tokens or min(64, max(decoder.context // 2, 1))
    prompt_tokens = prompt_tokens or min(512, max(decoder.context - max_tokens, 1))
    with status("Measuring", animated=False):
        rates = measure_rates(decoder, prompt_tokens, max_tokens, seconds)

    threads = decoder.model.threads
    if as_json:
        counts = {"prompt_tokens": prompt_tokens, "decoded_tokens": max_tokens}
        print_json({"threads": threads, "compile_seconds": compile_seconds, **counts, **asdict(rates)})
        return
    print_line(name, bold=True)
    rows = [
        ("prefill", f"{rates.prefill_tokens_per_second:.1f} tokens/s, for {prompt_tokens} tokens"),
        ("decode", f"{rates.decode_tokens_per_second:.1f} tokens/s, for the next {max_tokens}"),
        ("threads", threads),
        ("load and compile", duration(compile_seconds)),
        ("runs", rates.runs),
    ]
    print_table(rows, "<<")
