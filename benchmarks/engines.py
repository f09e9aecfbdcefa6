"""Each engine behind one interface, set up as its makers advise for float32 latency.

An engine is imported only when it is prepared, so that a fresh process pays for no other.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

Arrays = Mapping[str, np.ndarray]
Run = Callable[[Arrays], Arrays]

OURS, BASELINE, OPENVINO, LITERT = "opsmith", "onnxruntime", "openvino", "litert"
TOLERANCE = 1e-4  # of the largest value, or of 1


class MismatchError(Exception):
    """An engine gave a wrong answer, so its time means nothing."""


def prepare_opsmith(path: Path, threads: int) -> Run:
    import opsmith

    return opsmith.compile(path, backends=["cpu"], threads=threads).run


def prepare_onnxruntime(path: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def prepare_openvino(path: Path, threads: int) -> Run:
    import openvino

    # Left alone, OpenVINO computes in 16 bits where the processor can.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)


def prepare_litert(path: Path, threads: int, reference: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs, outputs = (
        [(tensor["name"], tensor["index"]) for tensor in tensors]
        for tensors in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def run(arrays: Arrays) -> Arrays:
        for name, index in inputs:
            interpreter.set_tensor(index, arrays[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs}

    return run


ENGINES = {OURS: prepare_opsmith, BASELINE: prepare_onnxruntime, OPENVINO: prepare_openvino, LITERT: prepare_litert}
PEERS = (BASELINE, OPENVINO)  # those that read ONNX


def check(subject: str, actual: Arrays, expected: Arrays, tolerance: float = TOLERANCE) -> None:
    for name, wanted in expected.items():
        error = np.abs(difference(subject, name, actual, wanted)).max(initial=0)
        if not error <= tolerance * np.abs(wanted).max(initial=1):  # Negated, so that NaN fails.
            raise MismatchError(f"{subject}: output {name!r} is off by {error:.3g}")


def check_steps(subject: str, actual: Arrays, expected: Arrays, steps: int) -> None:
    for name, wanted in expected.items():
        if (error := np.abs(difference(subject, name, actual, wanted)).max()) > steps:
            raise MismatchError(f"{subject}: output {name!r} is off by {error:.0f} steps")


def difference(subject: str, name: str, actual: Arrays, wanted: np.ndarray) -> np.ndarray:
    if actual[name].shape != wanted.shape:
        raise MismatchError(f"{subject}: output {name!r} has shape {actual[name].shape}, not {wanted.shape}")
    return actual[name].astype(np.float64) - wanted
