"""Times MobileNetV2 through libneuralnetworks.so beside `Model.run`.

PyTorch's NNAPI backend builds the model. Two clients then run it, and the time of each counts against the library:
PyTorch itself, and bare calls through ctypes. For each inference, both create an execution, set the input and the
output, compute, ask for the output's shape, and free the execution.
`Model.run` has the same weights, from the ONNX file of the other benchmarks. Every answer is checked first.
"""

import ctypes
import os
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks import cases, latency, networks
from benchmarks.engines import OURS, check, prepare_opsmith
from opsmith.nnapi.ndk import building, table
from opsmith.nnapi.ndk.compilations import Compilation

NAME = "mobilenetv2"


def through_pytorch(image):
    """A call that runs the network on `image`."""
    import torch
    from torch.backends._nnapi.prepare import convert_model_to_nnapi
    from torch.fx.experimental.optimization import fuse, remove_dropout

    x = torch.from_numpy(image)
    with torch.no_grad():
        network = remove_dropout(fuse(networks.build(NAME).eval()))  # NNAPI has no batch normalisation
        module = convert_model_to_nnapi(torch.jit.trace(network, x), x)
    return lambda: module(x)


def through_bare_calls(library, image, like):
    """Likewise, on the compilation that PyTorch has made by now. The result has the shape and type of `like`."""
    (compilation,) = (ctypes.c_void_p(handle) for handle, it in table._objects.items() if isinstance(it, Compilation))
    execution, sizes, y = ctypes.c_void_p(), (ctypes.c_uint32 * like.ndim)(), np.zeros_like(like)
    steps = {
        "create": (compilation, ctypes.pointer(execution)),
        "setInput": (execution, 0, None, ctypes.c_void_p(image.ctypes.data), ctypes.c_size_t(image.nbytes)),
        "setOutput": (execution, 0, None, ctypes.c_void_p(y.ctypes.data), ctypes.c_size_t(y.nbytes)),
        "compute": (execution,),
        "getOutputOperandRank": (execution, 0, sizes),
        "getOutputOperandDimensions": (execution, 0, sizes),
    }
    calls = [(library[f"ANeuralNetworksExecution_{name}"], arguments) for name, arguments in steps.items()]

    def infer():
        for function, arguments in calls:
            if code := function(*arguments):
                raise RuntimeError(f"{function.__name__} gave {code}")
        library.ANeuralNetworksExecution_free(execution)
        return y

    return infer


@click.command(help=__doc__)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=31, show_default=True, help="Turns for each.")
def main(threads: int, rounds: int) -> None:
    os.environ.update(OPSMITH_NNAPI_THREADS=str(threads), OPSMITH_NNAPI_BACKENDS="cpu")
    with tempfile.TemporaryDirectory() as folder:
        building.build(Path(folder))
        library = ctypes.CDLL(str(Path(folder, building.LIBRARY)))  # PyTorch then finds it by its SONAME
    case = cases.load(NAME)
    run, image = prepare_opsmith(case.path, threads), case.inputs[networks.INPUT]
    check(OURS, run(case.inputs), case.expected, case.tolerance)
    clients = {
        "PyTorch": (pytorch := through_pytorch(image)),
        "bare calls": through_bare_calls(library, image, pytorch().numpy()),
    }
    for name, client in clients.items():
        check(name, {networks.OUTPUT: np.asarray(client())}, case.expected, case.tolerance)
    row = latency.timed(NAME, {OURS: lambda: run(case.inputs), **clients}, threads, rounds)
    print(f"{NAME}, threads: {threads}\nModel.run: {row['milliseconds'][OURS]:.3f} ms")
    for name in clients:
        ratio = "ratio {median:.3f} ({low:.3f} to {high:.3f})".format(**row["ratios"][name])
        print(f"C API, from {name}: {row['milliseconds'][name]:.3f} ms, {ratio}")


if __name__ == "__main__":
    main()
