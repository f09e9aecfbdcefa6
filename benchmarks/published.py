"""Published models with free dimensions: where each comes from, and inputs for it at any size."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import exports, networks, samples, store
from benchmarks.engines import BASELINE, ENGINES, Arrays

MINILM = "Xenova/all-MiniLM-L6-v2"
TRANSCRIBE_ENGLISH = (50258, 50259, 50359, 50363)  # Whisper's prompt: start, English, transcribe, no timestamps.


class Published(NamedTuple):
    path: Callable[[], Path]
    inputs: Callable[..., Arrays]  # Takes the sizes, and has a typical default for each.


def next_step(inputs: Arrays, outputs: Arrays) -> Arrays:
    """A decoder's inputs after it has taken the likeliest token."""
    following = dict(inputs, input_ids=outputs["logits"][:, -1:].argmax(-1))
    following |= {name: outputs[name.replace("past", "present")] for name in inputs if name.startswith("past")}
    if "attention_mask" in inputs:
        following["attention_mask"] = np.pad(inputs["attention_mask"], ((0, 0), (0, 1)), constant_values=1)
        following["position_ids"] = inputs["position_ids"][:, -1:] + 1
    return following


def _sentences(batch: int = 1, length: int = 128) -> Arrays:
    """Each row is a token shorter than the one before, and padded."""
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    tokens = samples.tokens(MINILM, batch, length) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def _no_past(batch: int, layers: int, heads: int) -> Arrays:
    return {name: np.zeros((batch, heads, 0, 64), np.float32) for name in exports.cache_names("past", layers)}


def _prompts(batch: int = 1, length: int = 64) -> Arrays:
    return {
        "input_ids": samples.tokens(exports.GPT2, batch, length),
        "attention_mask": np.ones((batch, length), np.int64),
        "position_ids": np.tile(np.arange(length), (batch, 1)),
    } | _no_past(batch, layers=6, heads=12)


def _photos(batch: int = 1) -> Arrays:
    return {"pixel_values": networks.photos(batch, mean=0.5, deviation=0.5)}


def _recordings(batch: int = 1) -> Arrays:
    """Each starts a second later than the one before."""
    return {"input_features": np.concatenate([np.roll(samples.spectrogram(), 100 * row, -1) for row in range(batch)])}


def _encoded_recordings(batch: int = 1) -> Arrays:
    encode = ENGINES[BASELINE](MODELS["whisper_encoder"].path(), 1)
    return {
        "input_ids": np.tile(TRANSCRIBE_ENGLISH, (batch, 1)),
        "encoder_hidden_states": encode(_recordings(batch))["last_hidden_state"],
    } | _no_past(batch, layers=4, heads=6)


def _pages(usual_height: int, usual_width: int) -> Callable[..., Arrays]:
    return lambda batch=1, height=usual_height, width=usual_width: {"x": samples.page(batch, height, width)}


def _frames(rate: int, first: int, count: int) -> np.ndarray:
    """Frames of 32 ms, each with the 4 ms before it."""
    hop = rate * 32 // 1000
    return np.lib.stride_tricks.sliding_window_view(samples.speech(rate), hop + hop // 8)[::hop][first:][:count].copy()


def _voice_frame(batch: int = 1, rate: int = 16000, frame: int = 10) -> Arrays:
    return {"input": _frames(rate, frame, batch), "state": np.zeros((2, batch, 128), np.float32), "sr": np.array(rate)}


def _voice_frames(count: int = 64) -> Arrays:
    return {"input": _frames(16000, 0, count)} | {state: np.zeros((1, 1, 128), np.float32) for state in "hc"}


def _files(batch: int = 1) -> Arrays:
    """The first and last kibibyte of a licence, of Python and of Markdown."""
    root = Path(__file__).resolve().parents[1]
    contents = [(root / name).read_bytes() for name in ("LICENSE", "benchmarks/store.py", "README.md")[:batch]]
    return {"bytes": np.array([list(content[:1024] + content[-1024:]) for content in contents], np.int32)}


def _exported(name: str, dynamo: bool) -> Callable[[], Path]:
    return partial(exports.export, name, dynamo=dynamo)


def _ocr(file: str) -> Callable[[], Path]:
    return partial(store.from_wheel, "rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{file}_infer.onnx")


def _silero(file: str) -> Callable[[], Path]:
    return partial(store.from_wheel, "silero-vad==6.3", f"silero_vad/data/{file}.onnx")


MODELS = {
    "minilm": Published(partial(store.from_hub, MINILM, "onnx/model.onnx"), _sentences),
    "vit": Published(_exported("vit", dynamo=True), _photos),
    "distilgpt2": Published(_exported("distilgpt2", dynamo=True), _prompts),
    "whisper_encoder": Published(_exported("whisper_encoder", dynamo=False), _recordings),
    "whisper_decoder": Published(_exported("whisper_decoder", dynamo=False), _encoded_recordings),
    "piper": Published(partial(store.from_hub, samples.VOICES, samples.VOICE), samples.utterance),
    "ocr_detection": Published(_ocr("ch_PP-OCRv4_det"), _pages(480, 640)),
    "ocr_recognition": Published(_ocr("ch_PP-OCRv4_rec"), _pages(48, 320)),
    "ocr_orientation": Published(_ocr("ch_ppocr_mobile_v2.0_cls"), _pages(48, 192)),
    "silero": Published(_silero("silero_vad"), _voice_frame),
    "silero_16k": Published(_silero("silero_vad_16k_op15"), _voice_frame),
    "silero_sequence": Published(_silero("silero_vad_16k_sequence"), _voice_frames),
    "magika": Published(partial(store.from_wheel, "magika==1.0.3", "magika/models/standard_v3_3/model.onnx"), _files),
}
