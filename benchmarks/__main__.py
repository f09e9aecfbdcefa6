"""The one command that runs every benchmark."""

import json

import click

from benchmarks import cases, latency, opencv, opening, operators, overhead, report, scaling, shapes, startup, tflite
from benchmarks.engines import OURS, PEERS, MismatchError
from benchmarks.store import HubError

SECTIONS = ("latency", "tflite", "opencv", "startup", "opening", "shapes", "scaling", "overhead", "operators")
MODELS = cases.available() + tflite.available() + opencv.available()
STARTUP_ROUNDS = 3


@click.command()
@click.option("--section", "sections", type=click.Choice(SECTIONS), multiple=True, default=SECTIONS)
@click.option("--model", "names", type=click.Choice(MODELS), multiple=True)
@click.option("--peer", "peers", type=click.Choice(PEERS), multiple=True, default=PEERS, help="For latency, overhead.")
@click.option("--threads", "thread_counts", type=click.IntRange(1), multiple=True, default=(1, 2), show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=9, show_default=True, help="Turns for each engine.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def main(sections: tuple, names: tuple, peers: tuple, thread_counts: tuple, rounds: int, as_json: bool) -> None:
    """Time opsmith beside ONNX Runtime, OpenVINO, LiteRT and OpenCV, after checking each one's outputs.

    --section, --model, --peer and --threads may be repeated. By default every section runs, latency, tflite and opencv
    on every model of their formats, and startup on ResNet-50 and MiniLM. `--peer onnxruntime` leaves OpenVINO out.
    """
    packages = (
        name for section, name in (("tflite", "ai-edge-litert"), ("opencv", opencv.PACKAGE)) if section in sections
    )
    results = {"machine": report.machine((*peers, *packages))} | {
        section: [] for section in SECTIONS if section in sections
    }
    try:
        for threads in thread_counts:
            if "latency" in sections:
                for name in _chosen(names, cases.available()):
                    _announce(f"latency of {name}", threads)
                    results["latency"].append(latency.compare(cases.load(name), peers, threads, rounds))
            if "tflite" in sections:
                for name in _chosen(names, tflite.available()):
                    _announce(f"latency of {name}", threads)
                    results["tflite"].append(tflite.compare(name, threads, rounds))
                results["tflite_means"] = tflite.means(results["tflite"])
            if "opencv" in sections:
                for name in _chosen(names, opencv.available()):
                    _announce(f"latency of {name}", threads)
                    results["opencv"].append(opencv.compare(name, threads, rounds))
                results["opencv_means"] = opencv.means(results["opencv"])
            if "startup" in sections:
                for name in _chosen(names or ("resnet50", "minilm_128"), cases.available()):
                    _announce(f"startup of {name}", threads)
                    results["startup"] += startup.compare(cases.load(name), threads, min(rounds, STARTUP_ROUNDS))
            if "shapes" in sections:
                for name in shapes.SIZES:
                    _announce(f"shapes of {name}", threads)
                    results["shapes"] += shapes.compare(name, threads)
            if "overhead" in sections:
                _announce("overhead", threads)
                results["overhead"].append(overhead.compare(peers, threads, rounds))
            if "operators" in sections:
                _announce("operators", threads)
                results["operators"] += [operators.rms_norm(shape, threads, rounds) for shape in operators.SHAPES]
        if "opening" in sections:
            for name in opening.MODELS:
                _announce(f"opening of {name}", 1)
                results["opening"].append(opening.measure(name, rounds))
        if "scaling" in sections:
            for name in scaling.GRAPHS:
                _announce(f"scaling of {name}", max(thread_counts))
                results["scaling"] += [scaling.compare(name, nodes, max(thread_counts)) for nodes in scaling.NODES]
        if "operators" in sections:
            results["eager_microseconds"] = operators.eager(rounds)
    except (HubError, MismatchError) as error:
        raise click.ClickException(str(error)) from error
    if as_json:
        click.echo(json.dumps(results, indent=2))
    else:
        report.show(results)
    if failed := [row["model"] for row in results.get("latency", ()) if OURS in row["failures"]]:
        raise click.ClickException(f"{OURS} failed on {', '.join(dict.fromkeys(failed))}")


def _chosen(names: tuple, available: tuple) -> tuple:
    return tuple(name for name in names if name in available) if names else available


def _announce(task: str, threads: int) -> None:
    # A plain line: a spinner would take processor time from the engines.
    click.echo(f"{task}, threads: {threads}", err=True)


if __name__ == "__main__":
    main()
