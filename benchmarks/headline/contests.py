"""Each model with its input, the file that each engine is given, and what counts as a right answer.

Every engine gets the shapes fixed, since all of them are at their best so. A peer that cannot read a model's own format
gets it as opsmith converts it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import opsmith
from benchmarks import cases, published, store, tflite
from benchmarks.engines import (
    BASELINE,
    LITERT,
    OPENVINO,
    OURS,
    TOLERANCE,
    Arrays,
    MismatchError,
    check,
    check_steps,
    difference,
    prepare_litert,
)

_DEEPLAB = "deeplabv3_mnv2_dm05_uint8"
_MOST_CHANGED_PIXELS = 0.06  # XNNPACK's rounding gives 4.8% of them another class
_MOST_QUANTIZING_ERROR = 0.25  # of the float model's result, by norm; ONNX Runtime with exact sums has 0.15


@dataclass(frozen=True)
class Contest:
    path: Path
    inputs: Arrays
    judge: Callable[[str, Arrays], None]  # given an engine and its outputs; raises MismatchError
    is_integer: bool = False

    def files(self) -> dict[str, Callable[[], Path]]:
        """For each engine, what gives its file."""
        own = partial(self.in_format, self.path.suffix)
        onnx, flatbuffer = (partial(self.in_format, suffix) for suffix in (".onnx", ".tflite"))
        return {OURS: own, BASELINE: onnx, OPENVINO: own, LITERT: flatbuffer}

    def in_format(self, suffix: str) -> Path:
        if suffix == self.path.suffix:
            return self.path
        return _kept(self.path.with_suffix(suffix).name, lambda path: opsmith.save(opsmith.load(self.path), path))


def _kept(name: str, make: Callable[[Path], object]) -> Path:
    folder = store.recipe(("architectures", "networks", "exports"), ("torch", "onnx"))
    return store.kept(f"headline/{version(OURS)}-{folder}/{name}", make)


def _with_fixed_shapes(name: str, path: Path, inputs: Arrays) -> Path:
    def make(fixed: Path) -> None:
        import onnx

        model = onnx.load(path)
        for declared in model.graph.input:
            if declared.name in inputs:
                for axis, size in zip(declared.type.tensor_type.shape.dim, inputs[declared.name].shape, strict=True):
                    axis.dim_value = size
        onnx.save(model, fixed)

    return _kept(f"{name}.onnx", make)


def _float(name: str) -> Contest:
    case = cases.load(name)

    def judge(_: str, outputs: Arrays) -> None:
        check("wrong answer", outputs, case.expected, case.tolerance)

    return Contest(_with_fixed_shapes(name, case.path, case.inputs), case.inputs, judge)


def _minilm_int8() -> Contest:
    """Its scales are found as it runs, so a last bit can move them all. The measure is the float model's result."""
    case, path = cases.load("minilm_128"), store.from_hub(published.MINILM, "onnx/model_quantized.onnx")

    def judge(_: str, outputs: Arrays) -> None:
        for name, exact in case.expected.items():
            error = np.linalg.norm(difference("wrong answer", name, outputs, exact)) / np.linalg.norm(exact)
            if not error <= _MOST_QUANTIZING_ERROR:
                raise MismatchError(f"wrong answer: output {name!r} is off by {error:.0%} of the float model's")

    return Contest(_with_fixed_shapes("minilm_int8", path, case.inputs), case.inputs, judge, is_integer=True)


def _quantized(name: str, judge_peer: Callable[[Arrays, Arrays], None]) -> Contest:
    """Ours has to equal LiteRT's reference kernels bit for bit. A peer may round in its own way."""
    path, (inputs, _) = tflite.FOLDER / f"{name}.tflite", cases.recording(tflite.FOLDER / f"{name}.expected.npz")
    expected = prepare_litert(path, 1, reference=True)(inputs)

    def judge(engine: str, outputs: Arrays) -> None:
        (partial(check_steps, "wrong answer", steps=0) if engine == OURS else judge_peer)(outputs, expected)

    return Contest(path, inputs, judge, is_integer=True)


def _check_classes(outputs: Arrays, expected: Arrays) -> None:
    for name, classes in expected.items():
        if (changed := np.mean(difference("wrong answer", name, outputs, classes) != 0)) > _MOST_CHANGED_PIXELS:
            raise MismatchError(f"wrong answer: {changed:.1%} of the pixels change class")


def _pose() -> Contest:
    """Its outputs magnify rounding, so the measure is how far LiteRT's two sets of kernels are from each other."""
    from PIL import Image

    path = store.from_wheel("mediapipe==0.10.14", "mediapipe/modules/pose_landmark/pose_landmark_full.tflite")
    (portrait,) = cases.recording(tflite.FOLDER / f"{_DEEPLAB}.expected.npz")[0].values()
    inputs = {"input_1": np.asarray(Image.fromarray(portrait[0]).resize((256, 256)), np.float32)[None] / 255}
    expected, other = (prepare_litert(path, 1, reference)(inputs) for reference in (True, False))

    def judge(_: str, outputs: Arrays) -> None:
        for name, wanted in expected.items():
            apart = np.abs(other[name] - wanted).max() / np.abs(wanted).max(initial=1)
            check("wrong answer", outputs, {name: wanted}, max(TOLERANCE, 3 * apart))

    return Contest(path, inputs, judge)


CONTESTS: dict[str, Callable[[], Contest]] = {
    "ResNet-18": partial(_float, "resnet18"),
    "ResNet-50": partial(_float, "resnet50"),
    "MobileNetV2": partial(_float, "mobilenetv2"),
    "MobileNetV2 int8": partial(
        _quantized, "mobilenet_v2_100_224_int8", partial(check_steps, "wrong answer", steps=tflite.PEER_STEPS)
    ),
    "DeepLab uint8": partial(_quantized, _DEEPLAB, _check_classes),
    "FastestDet": partial(_float, "fastestdet"),
    "UltraFace": partial(_float, "ultraface_rfb_320"),
    "YuNet": partial(_float, "yunet_n_320"),
    "PP-OCRv4 detector": partial(_float, "ocr_detection"),
    "PP-OCRv4 recogniser": partial(_float, "ocr_recognition"),
    "Pose landmarks": _pose,
    "MiniLM": partial(_float, "minilm_128"),
    "MiniLM int8": _minilm_int8,
    "ViT-base": partial(_float, "vit"),
    "Whisper-tiny encoder": partial(_float, "whisper_encoder"),
}
