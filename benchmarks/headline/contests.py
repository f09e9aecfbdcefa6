"""Each model with its input, the file that each engine is given, and what counts as a right answer.

Every engine gets the shapes fixed, since all of them are at their best so. A peer that cannot read a model's own format
gets it as opsmith converts it.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import opsmith
from benchmarks import cases, published, store, tflite
from benchmarks.engines import (
    BASELINE,
    LITERT,
    OPENVINO,
    OURS,
    Arrays,
    MismatchError,
    check,
    check_steps,
    difference,
    prepare_litert,
)

_DEEPLAB = "deeplabv3_mnv2_dm05_uint8"
_MOST_CHANGED_PIXELS = 0.06  # XNNPACK's rounding gives 4.8% of them another class
_MOST_QUANTIZING_ERROR = 1.25  # times that of ONNX Runtime with exact sums
_POSE_TOLERANCE = 1e-3  # its outputs magnify rounding: LiteRT's two sets of kernels are 1e-4 apart


@dataclass(frozen=True)
class Contest:
    path: Path
    inputs: Arrays
    judge: Callable[[str, Arrays], None]  # given an engine and its outputs; raises MismatchError
    is_integer: bool = False

    def files(self, folder: Path) -> dict[str, Path]:
        """For each engine. The one in the other format is written into `folder`."""
        suffixes = {OURS: self.path.suffix, BASELINE: ".onnx", OPENVINO: self.path.suffix, LITERT: ".tflite"}
        converted = folder / ("model.onnx" if self.path.suffix == ".tflite" else "model.tflite")
        with warnings.catch_warnings(action="ignore", category=opsmith.FallbackWarning):  # "not integer-only"
            opsmith.save(opsmith.load(self.path), converted)
        return {engine: self.path if suffix == self.path.suffix else converted for engine, suffix in suffixes.items()}


def _with_fixed_shapes(name: str, path: Path, inputs: Arrays) -> Path:
    def make(fixed: Path) -> None:
        import onnx

        model = onnx.load(path)
        for declared in model.graph.input:
            if declared.name in inputs:
                for axis, size in zip(declared.type.tensor_type.shape.dim, inputs[declared.name].shape, strict=True):
                    axis.dim_value = size
        onnx.save(model, fixed)

    folder = store.recipe(("architectures", "networks", "exports", "published"), ("torch", "onnx", "transformers"))
    return store.kept(f"headline/{folder}/{name}.onnx", make)


def _float(name: str) -> Contest:
    case = cases.load(name)

    def judge(_: str, outputs: Arrays) -> None:
        check("wrong answer", outputs, case.expected, case.tolerance)

    return Contest(_with_fixed_shapes(name, case.path, case.inputs), case.inputs, judge)


def _minilm_int8() -> Contest:
    """Its scales are found as it runs, so a last bit can move them all. The measure is the float model's result."""
    import onnxruntime

    case, path = cases.load("minilm_128"), store.from_hub(published.MINILM, "onnx/model_quantized.onnx")
    options, ((name, exact),) = onnxruntime.SessionOptions(), case.expected.items()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate without VNNI
    (usual,) = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, case.inputs)

    def judge(_: str, outputs: Arrays) -> None:
        error = np.linalg.norm(difference("wrong answer", name, outputs, exact)) / np.linalg.norm(usual - exact)
        if not error <= _MOST_QUANTIZING_ERROR:
            raise MismatchError(f"wrong answer: output {name!r} is {error:.2f} times as far off as quantizing explains")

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
    from PIL import Image

    path = store.from_wheel("mediapipe==0.10.14", "mediapipe/modules/pose_landmark/pose_landmark_full.tflite")
    (portrait,) = cases.recording(tflite.FOLDER / f"{_DEEPLAB}.expected.npz")[0].values()
    inputs = {"input_1": np.asarray(Image.fromarray(portrait[0]).resize((256, 256)), np.float32)[None] / 255}
    expected = prepare_litert(path, 1, reference=True)(inputs)

    def judge(_: str, outputs: Arrays) -> None:
        check("wrong answer", outputs, expected, _POSE_TOLERANCE)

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
