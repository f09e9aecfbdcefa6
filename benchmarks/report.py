"""The figures as tables, and the machine that they came from."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks import opencv, tflite
from benchmarks.engines import BASELINE, OURS, PEERS


def machine(peers: tuple[str, ...]) -> dict:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, platform.machine()),
        "cores": os.cpu_count(),
        "target": os.environ.get("OPSMITH_TARGET", "host"),
        "python": platform.python_version(),
    } | {engine: version(engine) for engine in (OURS, *peers)}


def show(results: dict) -> None:
    console = Console(highlight=False, markup=False)
    console.width = max(console.width, 130)  # A narrow or absent terminal must not cut figures short.
    console.print(", ".join(f"{name} {value}" for name, value in results["machine"].items()), soft_wrap=True)
    peers = [peer for peer in PEERS if peer in results["machine"]]
    if "latency" in results:
        console.print(_times("Latency in ms", results["latency"], peers, scale=1))
        _show_failures(console, results["latency"])
    if "tflite" in results:
        console.print(_times("Latency of TFLite models in µs", results["tflite"], [tflite.PEER], scale=1e3))
        _show_means(console, results["tflite_means"])
    if "opencv" in results:
        console.print(
            _times("Latency of Caffe and TensorFlow models in µs", results["opencv"], [opencv.PEER], scale=1e3)
        )
        _show_failures(console, results["opencv"])
        _show_means(console, results["opencv_means"])
    if "startup" in results:
        console.print(_starts(results["startup"]))
    if "opening" in results:
        console.print(_openings(results["opening"]))
    if "overhead" in results:
        console.print(_times("Overhead of a call in µs", results["overhead"], peers, scale=1e3))
    if "shapes" in results:
        console.print(_shapes(results["shapes"]))
    if "scaling" in results:
        console.print(_scaling(results["scaling"]))
    if "operators" in results:
        console.print(_norms(results["operators"]))
        console.print("\nAn eager call, in µs.")
        for call, microseconds in results["eager_microseconds"].items():
            console.print(f" {call:26}{microseconds:6.1f}")


def _show_failures(console: Console, rows: list[dict]) -> None:
    for row in rows:
        for engine, reason in row["failures"].items():
            console.print(f" {row['model']} on {engine}, threads {row['threads']}: {reason}")


def _show_means(console: Console, rows: list[dict]) -> None:
    for row in rows:
        console.print(" {models}, threads {threads}: geometric mean {mean:.2f}, lowest {lowest:.2f}".format(**row))


def _table(title: str, *headings: str) -> Table:
    columns = (Column(heading, justify="right") for heading in ("threads", *headings))
    return Table("model", *columns, title=f"\n{title}", title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)


def _times(title: str, rows: list[dict], peers: list[str], scale: float) -> Table:
    engines, ratio = [OURS, *peers], "{median:.2f} ({low:.2f}-{high:.2f})"
    table = _table(
        f"{title}. A ratio is the peer's time over ours, with its range over the rounds.",
        *engines,
        *(f"{peer} ratio" for peer in peers),
    )
    for row in rows:
        table.add_row(
            row["model"],
            str(row["threads"]),
            *("failed" if e in row["failures"] else f"{row['milliseconds'][e] * scale:.3f}" for e in engines),
            *(ratio.format(**row["ratios"][peer]) if peer in row["ratios"] else "" for peer in peers),
        )
    return table


def _starts(rows: list[dict]) -> Table:
    ratio = f"over {BASELINE}"
    table = _table("File to first result, and steady resident memory.", "start", "seconds", ratio, "MiB", ratio)
    for row in rows:
        cells = [row["model"], str(row["threads"]), row["start"], f"{row['seconds']:.2f}", f"{row['time_ratio']:.2f}"]
        if "resident_bytes" in row:
            cells += [f"{row['resident_bytes'] / 2**20:.0f}", f"{row['memory_ratio']:.2f}"]
        table.add_row(*cells)
    return table


def _openings(rows: list[dict]) -> Table:
    title = "Opening an .osm file, in ms: first in a process, again, and verifying all its weights when they are used."
    table = _table(title, "nodes", "MB", "first", "again", "verifying")
    for row in rows:
        times = (f"{figure:.1f}" for figure in row["milliseconds"].values())
        table.add_row(row["model"], "1", str(row["nodes"]), f"{row['bytes'] / 1e6:.0f}", *times)
    return table


def _shapes(rows: list[dict]) -> Table:
    title = "The time at a new size over the time when it is repeated; and resident MiB as different shapes go by."
    table = _table(title, "engine", "median", "9 in 10 under", "shapes", "after the largest", "halfway", "at the end")
    for row in rows:
        ratios = (f"{row['new_over_repeated'][figure]:.2f}" for figure in ("median", "percentile_90"))
        memory = (f"{size / 2**20:.0f}" for size in row["resident_bytes"] if size is not None)
        table.add_row(row["model"], str(row["threads"]), row["engine"], *ratios, str(row["shapes"]), *memory)
    return table


def _scaling(rows: list[dict]) -> Table:
    title = "Seconds to read and to compile generated graphs, with a cold cache."
    table = _table(title, "nodes", "read", "compile", "µs for each node", BASELINE)
    for row in rows:
        ours, theirs = (row["read_seconds"], row["compile_seconds"]), row["baseline_seconds"]
        cells = *(f"{seconds:.2f}" for seconds in ours), f"{1e6 * sum(ours) / row['nodes']:.0f}", f"{theirs:.2f}"
        table.add_row(row["model"], str(row["threads"]), str(row["nodes"]), *cells)
    return table


def _norms(rows: list[dict]) -> Table:
    names, ratios = ("composed", "hand-written", "numpy"), ("composed_over_hand_written", "numpy_over_composed")
    table = _table("A user's RMSNorm, in µs.", *names, *(ratio.replace("_", " ") for ratio in ratios))
    for row in rows:
        times = (f"{row['microseconds'][name]:.1f}" for name in names)
        table.add_row("{} x {}".format(*row["shape"]), str(row["threads"]), *times, *(f"{row[r]:.2f}" for r in ratios))
    return table
