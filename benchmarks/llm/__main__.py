"""The command that times language models."""

import json
from importlib.util import find_spec

import click

from benchmarks import report
from benchmarks.engines import OURS, MismatchError
from benchmarks.gguf_files import NoLlamaCppError
from benchmarks.llm import rates, startup
from benchmarks.llm.engines import INSTALL, PEER, PEER_PACKAGE
from benchmarks.llm.models import KINDS, MODELS
from benchmarks.store import HubError

TASKS = (*rates.TASKS, "startup")


@click.command()
@click.option("--model", "names", type=click.Choice(MODELS), multiple=True, default=tuple(MODELS))
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option("--task", "tasks", type=click.Choice(TASKS), multiple=True, default=TASKS)
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, default=(1, 2), show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Turns; thrice as many to decode.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each figure.")
def main(names: tuple, kinds: tuple, tasks: tuple, thread_counts: tuple, rounds: int, as_json: bool) -> None:
    """Time opsmith beside llama.cpp on the same GGUF files, after comparing their logits. Options may be repeated."""
    if find_spec("llama_cpp") is None:
        raise click.ClickException(f"the peer is llama.cpp, built for this processor: {INSTALL}")
    click.echo(json.dumps(report.machine((PEER_PACKAGE,))))
    try:
        for path in (MODELS[name](kind) for name in names for kind in kinds):
            for threads in thread_counts:
                rows = rates.compare(path, threads, rounds, tasks) if set(tasks) & set(rates.TASKS) else []
                if "startup" in tasks and threads == max(thread_counts):
                    rows += startup.measure(path, threads, rounds)
                for row in rows:
                    click.echo(json.dumps(row) if as_json else _line(row))
    except (HubError, MismatchError, NoLlamaCppError) as error:
        raise click.ClickException(str(error)) from error


def _line(row: dict) -> str:
    head = f"{row['model']:18} threads {row['threads']} "
    if "start" in row:
        memory = f"peak {row['peak_bytes'] / 1e6:.0f} MB with {row['weight_bytes'] / 1e6:.0f} MB of weights"
        return f"{head} {row['start']} start      first text in {row['seconds']:.2f} s, {memory}"
    ratio = "{median:.2f} ({low:.2f}-{high:.2f})".format(**row["ratio"])
    share = f", {row['bandwidth_share']:.0%} of the memory bandwidth" if "bandwidth_share" in row else ""
    ours, theirs = row["rates"][OURS], row["rates"][PEER]
    return f"{head} {row['task']:15} {ours:6.1f} tokens/s, {PEER} {theirs:6.1f}: {ratio}{share}"


if __name__ == "__main__":
    main()
