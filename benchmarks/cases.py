"""The models that are timed, each with a real input and the answer to it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import networks
from benchmarks.engines import Arrays, prepare_onnxruntime

# Published detectors, too large for the repository. NAME.expected.npz holds their `in:` and `out:` tensors.
DETECTOR_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "models" / "onnx"
DETECTORS = ("ultraface_rfb_320", "yunet_n_320", "fastestdet")


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    inputs: Arrays
    expected: Arrays


def available() -> tuple[str, ...]:
    return networks.NAMES + (DETECTORS if DETECTOR_FOLDER.is_dir() else ())


def load(name: str) -> Case:
    if name in networks.NAMES:
        path, inputs = networks.export(name), {networks.INPUT: networks.photos(1)}
        return Case(name, path, inputs, prepare_onnxruntime(path, threads=1)(inputs))
    with np.load(DETECTOR_FOLDER / f"{name}.expected.npz") as tensors:
        inputs, expected = (
            {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
            for prefix in ("in:", "out:")
        )
    return Case(name, DETECTOR_FOLDER / f"{name}.onnx", inputs, expected)
