"""The models that are timed, each with a real input and the answer to it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import exports, networks, published, store
from benchmarks.engines import TOLERANCE, Arrays, prepare_onnxruntime

# Published models, too large for the repository. NAME.expected.npz holds their `in:` and `out:` tensors.
RECORDED_FOLDER = store.SHARED / "models" / "onnx"
RECORDED = (
    *("ultraface_rfb_320", "yunet_n_320", "yunet_s_dynamic", "fastestdet", "squeezenet_fp16", "mnist_cntk"),
    *("dtln_stage1", "gtcrn_stream", "sentence_split_bilstm"),
)
# Each case's model and sizes. A `_step` is the one token that follows those inputs.
PUBLISHED = {
    **{f"minilm_{length}": ("minilm", {"length": length}) for length in (16, 128, 512)},
    "distilgpt2_prefill": ("distilgpt2", {"length": 64}),
    "distilgpt2_step": ("distilgpt2", {"length": 64}),
    "whisper_decoder_step": ("whisper_decoder", {}),
    **{name: (name, {}) for name in published.MODELS if name not in ("minilm", "distilgpt2", "whisper_decoder")},
}


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    inputs: Arrays
    expected: Arrays

    @property
    def tolerance(self) -> float:
        """Half precision has three digits, and engines round to it at different places."""
        return 2e-3 if any(array.dtype == np.float16 for array in self.expected.values()) else TOLERANCE


def available() -> tuple[str, ...]:
    return (*networks.NAMES, *PUBLISHED, *(RECORDED if RECORDED_FOLDER.is_dir() else ()))


def load(name: str) -> Case:
    if name in networks.NAMES:
        path, inputs = networks.export(name), {networks.INPUT: networks.photos(1)}
    elif name in PUBLISHED:
        model, sizes = PUBLISHED[name]
        path, inputs = published.MODELS[model].path(), published.MODELS[model].inputs(**sizes)
    else:
        return Case(name, RECORDED_FOLDER / f"{name}.onnx", *recording(RECORDED_FOLDER / f"{name}.expected.npz"))
    run = exports.exact_whisper_encoding if name == "whisper_encoder" else prepare_onnxruntime(path, threads=1)
    if name.endswith("_step"):
        inputs = published.next_step(inputs, run(inputs))
    return Case(name, path, inputs, run(inputs))


def recording(path: Path) -> list[Arrays]:
    """The inputs and the outputs."""
    with np.load(path) as arrays:
        return [
            {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            for prefix in ("in:", "out:")
        ]
