"""`opsmith inspect`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opsmith.api.compiling import choose_backends, choose_threads
from opsmith.api.loading import load
from opsmith.cli import options
from opsmith.cli.loading import Reading, reading_options
from opsmith.cli.output import describe_quantization, print_json, print_line, print_table, status
from opsmith.ir.dims import Dim
from opsmith.ir.errors import located
from opsmith.ir.graph import Graph, Value

if TYPE_CHECKING:
    from opsmith.tools.summary import Summary


@click.command()
@options.model
@click.option("--ir", metavar="KERNEL", help="Print a kernel's LLVM IR or OpenCL C, given its number or a node's name.")
@click.option("--assembly", metavar="KERNEL", help="Print a kernel's assembly.")
@reading_options
@options.backends
@options.threads
@options.json
def inspect(
    path: Path,
    ir: str | None,
    assembly: str | None,
    reading: Reading,
    backends: tuple[str, ...],
    threads: int | None,
    as_json: bool,
) -> None:
    """Show what a model holds and costs, and where each node runs."""
    from opsmith.tools.summary import summarize

    if ir is not None and assembly is not None:
        raise click.UsageError("give --ir or --assembly, not both")
    with status(f"Reading {path.name}"):
        graph = load(path, **reading)
        with located(graph.name):
            summary = summarize(graph, choose_backends(backends), choose_threads(threads))
    if (wanted := assembly if ir is None else ir) is not None:
        kernels = summary.find_kernels(wanted)
        code = "\n".join(kernel.assembly() if ir is None else kernel.ir for kernel in kernels)
        if as_json:
            print_json({"kernels": [kernel.name for kernel in kernels], "code": code})
        else:
            click.echo(code)  # it holds no text from the model
    elif as_json:
        print_json(_report(graph, summary))
    else:
        _show(graph, summary)


def _report(graph: Graph, summary: Summary) -> dict[str, Any]:
    def size(dim: Dim) -> int | str:
        return dim if isinstance(dim, int) else str(dim)

    def tensors(values: Mapping[str, Value]) -> dict[str, Any]:
        return {
            name: {"dtype": v.dtype.name, "shape": list(map(size, v.shape))} | describe_quantization(v.type)
            for name, v in values.items()
        }

    return {
        "inputs": tensors(graph.inputs),
        "outputs": tensors(graph.outputs),
        "operators": summary.operators,
        "parameters": summary.parameters,
        "flops": size(summary.flops),
        "arena_bytes": summary.arena_bytes,
        "live_bytes": summary.live_bytes,
        "nodes": [
            {
                "name": origin.name,
                "operator": origin.kind,
                "backends": list(node.backends),
                "refusals": list(node.refusals),
                "kernels": node.kernels,
            }
            for origin, node in summary.nodes.items()
        ],
        "kernels": [kernel.name for kernel in summary.kernels],
    }


def _show(graph: Graph, summary: Summary) -> None:
    rows = []
    for origin, node in summary.nodes.items():
        kernels = [f"{number} {summary.kernels[number].name.rpartition('_')[0]}" for number in node.kernels]
        refusals = f" ({'; '.join(node.refusals)})" if node.refusals else ""
        rows.append((origin.name, origin.kind, ", ".join(node.backends) + refusals, ", ".join(kernels)))
    print_table(rows, "<<<<", ("node", "operator", "backend", "kernels"))

    unknown = "depends on the free dimensions; fix them with --shape"
    is_free = any(not isinstance(size, int) for value in graph.inputs.values() for size in value.shape)
    flops, unit = summary.flops, "bytes at a batch of 1" if is_free else "bytes"
    print_line()
    print_line(Path(graph.name).name, bold=True)
    facts = [
        *(("input", f"{name}: {value.type}") for name, value in graph.inputs.items()),
        *(("output", f"{name}: {value.type}") for name, value in graph.outputs.items()),
        *([("state", _growing(graph))] if graph.growth else []),
        ("operators", ", ".join(f"{count} {kind}" for kind, count in summary.operators.items())),
        ("parameters", f"{summary.parameters:,}"),
        ("FLOPs", f"{flops:,}" if isinstance(flops, int) else flops if len(flops.terms) <= 2 else unknown),
        ("arena", unknown if summary.arena_bytes is None else f"{summary.arena_bytes:,} {unit}"),
        ("tensors alive", unknown if summary.live_bytes is None else f"{summary.live_bytes:,} {unit}"),
        ("kernels", len(summary.kernels)),
    ]
    print_table(facts, "<<")


def _growing(graph: Graph) -> str:
    states = [it for it in graph.state.values() if it.capacity]
    nbytes = sum(-(-it.capacity // it.block) * math.prod(it.initial.shape[1:]) * it.initial.itemsize for it in states)
    return f"grows to {states[0].capacity:,} entries, in {nbytes:,} bytes"
