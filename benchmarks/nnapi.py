"""Times MobileNetV2 through libneuralnetworks.so beside `Model.run`.

The client is PyTorch's NNAPI backend, whose own time counts against the library. For each inference it creates an
execution, sets the input and the output, computes, asks for the output's shape, and frees the execution.
`Model.run` has the same weights, from the ONNX file of the other benchmarks.
"""

import ctypes
import os
import tempfile
from pathlib import Path

import click

from benchmarks import cases, latency, networks
from benchmarks.engines import OURS, check, prepare_opsmith
from opsmith.nnapi.ndk import building

NAME, LIBRARY = "mobilenetv2", "C API"


def through_library(image):
    """A call that runs the network on `image`."""
    import torch
    from torch.backends._nnapi.prepare import convert_model_to_nnapi
    from torch.fx.experimental.optimization import fuse, remove_dropout

    x = torch.from_numpy(image)
    with torch.no_grad():
        network = remove_dropout(fuse(networks.build(NAME).eval()))  # NNAPI has no batch normalisation
        module = convert_model_to_nnapi(torch.jit.trace(network, x), x)
    return lambda: module(x)


@click.command(help=__doc__)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=31, show_default=True, help="Turns for each.")
def main(threads: int, rounds: int) -> None:
    os.environ.update(OPSMITH_NNAPI_THREADS=str(threads), OPSMITH_NNAPI_BACKENDS="cpu")
    with tempfile.TemporaryDirectory() as folder:
        building.build(Path(folder))
        ctypes.CDLL(str(Path(folder, building.LIBRARY)))  # PyTorch then finds it by its SONAME
    case = cases.load(NAME)
    run, client = prepare_opsmith(case.path, threads), through_library(case.inputs[networks.INPUT])
    check(OURS, run(case.inputs), case.expected, case.tolerance)
    check(LIBRARY, {networks.OUTPUT: client().numpy()}, case.expected, case.tolerance)
    row = latency.timed(NAME, {OURS: lambda: run(case.inputs), LIBRARY: client}, threads, rounds)
    times = row["milliseconds"]
    print(
        f"{NAME}, threads: {threads}: Model.run {times[OURS]:.3f} ms, {LIBRARY} {times[LIBRARY]:.3f} ms;",
        "ratio {median:.3f} ({low:.3f} to {high:.3f})".format(**row["ratios"][LIBRARY]),
    )


if __name__ == "__main__":
    main()
