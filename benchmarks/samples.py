"""Realistic text, speech and pages of any size, made without a data set."""

import functools
import json

import numpy as np

from benchmarks import store
from benchmarks.engines import BASELINE, ENGINES

PROSE = (
    "The ferry left the harbour at dawn, carrying forty passengers and a crate of oranges. By noon the wind had turned "
    "north, and the captain, who had crossed this strait for thirty years, decided to wait behind the island. "
)
SPOKEN = "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001
PRINTED = "Ferry leaves at 06:45"

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE = 22050


@functools.cache
def _prose_tokens(repository: str) -> list[int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(store.from_hub(repository, "tokenizer.json")))
    tokenizer.no_padding()
    return tokenizer.encode(PROSE).ids


def tokens(repository: str, batch: int, length: int) -> np.ndarray:
    """Prose in that model's vocabulary, repeated as needed. Each row goes on where the last one ended."""
    return np.resize(np.array(_prose_tokens(repository), np.int64), (batch, length))


def utterance(count: int | None = None) -> dict[str, np.ndarray]:
    """Piper's inputs for the first phonemes of `SPOKEN`. Without noise, the voice always says them the same way."""
    numbers = json.loads(store.from_hub(VOICES, f"{VOICE}.json").read_text("utf-8"))["phoneme_id_map"]
    spaced = [numbers[symbol][0] for symbol in "_".join(f"^{PHONEMES[:count]}$")]
    return {
        "input": np.array([spaced], np.int64),
        "input_lengths": np.array([len(spaced)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


@functools.cache
def speech(rate: int) -> np.ndarray:
    """`SPOKEN`, about three seconds of it, as Piper says it in ONNX Runtime."""
    from scipy.signal import resample_poly

    sound = ENGINES[BASELINE](store.from_hub(VOICES, VOICE), 1)(utterance())["output"].ravel()
    return resample_poly(sound, rate, VOICE_RATE).astype(np.float32)


def spectrogram() -> np.ndarray:
    """The speech as Whisper takes it: 80 mel bands over 30 seconds."""

    def compute(path):
        from transformers import WhisperFeatureExtractor

        np.save(path, WhisperFeatureExtractor()(speech(16000), sampling_rate=16000, return_tensors="np").input_features)

    return np.load(store.kept(f"{store.recipe(('samples',), ('transformers',))}/spectrogram.npy", compute))


def page(batch: int, height: int, width: int) -> np.ndarray:
    """Lines of `PRINTED`, 48 pixels apart, in NCHW from -1 to 1. Every other image is upside down."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (width, height), "ivory")
    for line, top in enumerate(range(4, height - 32, 48)):
        ImageDraw.Draw(image).text((6 + 9 * line, top), PRINTED, "navy", font_size=30)
    upright = np.asarray(image, np.float32).transpose(2, 0, 1) / 127.5 - 1
    return np.stack([upright[:, ::-1, ::-1] if index % 2 else upright for index in range(batch)])
