"""Each engine behind one interface, set up as its makers advise for float32 latency.

An engine is imported only when it is prepared, so that a fresh process pays for no other.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

Arrays = Mapping[str, np.ndarray]
Run = Callable[[Arrays], Arrays]

OURS, BASELINE = "opsmith", "onnxruntime"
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


ENGINES = {OURS: prepare_opsmith, BASELINE: prepare_onnxruntime, "openvino": prepare_openvino}
PEERS = tuple(engine for engine in ENGINES if engine != OURS)


def check(subject: str, actual: Arrays, expected: Arrays, tolerance: float = TOLERANCE) -> None:
    for name, wanted in expected.items():
        given = actual[name]
        if given.shape != wanted.shape:
            raise MismatchError(f"{subject}: output {name!r} has shape {given.shape}, not {wanted.shape}")
        error = np.abs(given - wanted).max(initial=0)
        if not error <= tolerance * np.abs(wanted).max(initial=1):  # Negated, so that NaN fails.
            raise MismatchError(f"{subject}: output {name!r} is off by {error:.3g}")
