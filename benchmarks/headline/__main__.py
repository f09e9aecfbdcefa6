"""The command that times the headline models."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks import report, tflite
from benchmarks.engines import PEERS, MismatchError
from benchmarks.gguf_files import NoLlamaCppError
from benchmarks.headline import measuring, presenting
from benchmarks.headline.contests import CONTESTS
from benchmarks.llm.engines import INSTALL, PEER_PACKAGE
from benchmarks.store import HubError

MODELS = (*CONTESTS, measuring.LANGUAGE_MODEL)
FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--model", "names", type=click.Choice(MODELS), multiple=True, default=MODELS)
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, default=(1, 2), show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="Turns for each engine.")
@click.option("--starts/--no-starts", default=True, help="Also measure start-up and memory, on the fewest threads.")
@click.option("--chart", type=FILE, help="Draw the leads into this .svg or .png file.")
@click.option("--json", "record", type=FILE, help="Also write every figure into this file.")
def main(names: tuple, thread_counts: tuple, rounds: int, starts: bool, chart: Path | None, record: Path | None):
    """Time opsmith beside ONNX Runtime, OpenVINO, LiteRT and llama.cpp, after checking each one's outputs."""
    has_language = measuring.LANGUAGE_MODEL in names
    if has_language and find_spec("llama_cpp") is None:
        raise click.ClickException(f"one peer is llama.cpp, built for this processor: {INSTALL}")
    if not tflite.available():
        raise click.ClickException(f"several of the models are read from {tflite.FOLDER.parent}, which is not there")
    results = {"machine": report.machine((*PEERS, "ai-edge-litert", *[PEER_PACKAGE] * has_language))}
    races, started = [], []
    try:
        for name in names:
            click.echo(name, err=True)
            if name == measuring.LANGUAGE_MODEL:
                races += [row for threads in thread_counts for row in measuring.language_races(threads, rounds)]
                started += [measuring.language_starts(min(thread_counts))] if starts else []
                continue
            contest = CONTESTS[name]()
            with tempfile.TemporaryDirectory() as folder:
                files = contest.files(Path(folder))
                rows = {threads: measuring.race(name, contest, files, threads, rounds) for threads in thread_counts}
                races += rows.values()
                if starts:
                    started.append(measuring.starts(name, contest, files, rows[min(rows)]["rival"], min(rows)))
    except (HubError, MismatchError, NoLlamaCppError) as error:
        raise click.ClickException(str(error)) from error
    results |= {"races": races, "means": measuring.means(races), "starts": started}
    click.echo("\n".join(presenting.markdown(results)))
    if record:
        record.write_text(json.dumps(results, indent=2), encoding="utf-8")
    if chart:
        presenting.draw(results, chart)


if __name__ == "__main__":
    main()
