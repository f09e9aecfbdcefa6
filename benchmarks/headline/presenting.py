"""The results as the tables and the chart of docs/performance.md."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.engines import BASELINE, LITERT, OPENVINO, OURS
from benchmarks.headline.measuring import LLAMA_CPP, lead

_NAMES = {OURS: OURS, BASELINE: "ONNX Runtime", OPENVINO: "OpenVINO", LITERT: "LiteRT", LLAMA_CPP: LLAMA_CPP}


def markdown(results: dict) -> Iterator[str]:
    yield ", ".join(f"{name} {value}" for name, value in results["machine"].items())
    for mean in results["means"]:
        rows = [row for row in results["races"] if row["threads"] == mean["threads"]]
        yield f"\n{_threads(mean['threads'])}, in ms:\n"
        yield from _table(("Model", *_NAMES.values(), "Lead", "Share of the limit"), map(_race, rows))
        yield "\nOver {models} models, the geometric mean is {mean:.2f} and the lowest {lowest:.2f}.".format(**mean)
        yield from (f"{row['model']} on {peer}: {why}" for row in rows for peer, why in row["failures"].items())
    if results["starts"]:
        headings = ("Cold, s", "Warm, s", "Rival, s", "Cold, MiB", "Warm, MiB", "Rival, MiB")
        yield ""
        yield from _table(("Model", "Rival", *headings), map(_start, results["starts"]))


def draw(results: dict, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row["model"] for row in results["races"]))
    figure = Figure((8, 1.2 + 0.34 * len(names)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(results["means"])
    for number, mean in enumerate(results["means"]):
        rows = [row for row in results["races"] if row["threads"] == mean["threads"]]
        places = [names.index(row["model"]) - 0.4 + (number + 0.5) * height for row in rows]
        label = f"{_threads(mean['threads'])}: geometric mean {mean['mean']:.2f}"
        bars = axes.barh(places, [lead(row)["median"] for row in rows], height, label=label)
        axes.bar_label(bars, [f"{lead(row)['median']:.2f}  {_NAMES[row['rival']]}" for row in rows], padding=3, size=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    axes.set(xlabel="The fastest peer's time over opsmith's", xlim=(0, 1.17 * axes.get_xlim()[1]))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):  # a small file, the same for the same figures
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def _table(headings: tuple[str, ...], rows: Iterable[list[str]]) -> Iterator[str]:
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"
    yield from (f"| {' | '.join(row)} |" for row in rows)


def _race(row: dict) -> list[str]:
    def time(engine: str) -> str:
        if engine not in row["milliseconds"]:
            return "failed" if engine in row["failures"] else ""
        figure = format(float(format(row["milliseconds"][engine], ".3g")), ",g")
        return (f"**{figure}**" if engine == row["rival"] else figure) + " †" * (engine in row["converted"])

    ratio = "{median:.2f} ({low:.2f}-{high:.2f})".format(**lead(row))
    return [row["model"], *map(time, _NAMES), ratio, f"{row['share']:.0%}"]


def _start(row: dict) -> list[str]:
    starts = [row[start] for start in ("cold", "warm", "theirs")]
    sizes = (f"{start['resident_bytes'] / 2**20:.0f}" if start["resident_bytes"] else "" for start in starts)
    return [row["model"], _NAMES[row["rival"]], *(f"{start['seconds']:.2f}" for start in starts), *sizes]
