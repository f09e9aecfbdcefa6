"""Published models, each compiled once, give ONNX Runtime's answers in native code at several sizes."""

import collections

import numpy as np
import onnx
import pytest

import opsmith
from benchmarks import exports, samples, store
from benchmarks.engines import check, prepare_onnxruntime
from benchmarks.published import MODELS, next_step
from opsmith.backends.cpu.backend import CpuBackend
from tests.formats.models import kinds

for module in ("filelock", "onnxscript", "sklearn", "torch", "transformers"):
    pytest.importorskip(module, reason=f"obtaining the models needs {module}")

pytestmark = pytest.mark.filterwarnings(
    "ignore:::torch", "ignore:::transformers", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

SLOW = pytest.mark.sampled(0)  # to export or compile, so only with --whole
SIZES = {
    "minilm": [(1, 16), (3, 45), (1, 512), (1, 1)],
    "vit": [(1,), (2,)],
    "piper": [(None,), (9,), (20,)],
    "ocr_detection": [(1, 160, 320), (2, 96, 128), (1, 32, 32)],
    "ocr_recognition": [(1, 48, 320), (3, 48, 171)],
    "ocr_orientation": [(2, 48, 192), (1, 41, 250)],
    "silero_sequence": [(64,), (1,), (7,)],
    "magika": [(1,), (3,)],
}


def both(path):
    """A function that runs the model, compares it with ONNX Runtime, and gives our outputs."""
    model, peer = opsmith.compile(path, backends=["cpu"]), prepare_onnxruntime(path, threads=1)

    def run(inputs):
        actual, expected = model.run(inputs), peer(inputs)
        assert {name: x.dtype for name, x in actual.items()} == {name: x.dtype for name, x in expected.items()}
        check(path.name, actual, expected)
        return actual

    return run


def decoded(run, inputs, steps):
    """The likeliest tokens, with our own cache fed back."""
    tokens = []
    for _ in range(steps):
        inputs = next_step(inputs, run(inputs))
        tokens.append(inputs["input_ids"][:, 0])
    return np.stack(tokens, 1)


def text(repository, tokens):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(store.from_hub(repository, "tokenizer.json"))).decode(tokens.tolist())


@pytest.mark.parametrize("name", [pytest.param(name, marks=[SLOW] * (name in ("vit", "piper"))) for name in SIZES])
def test_matches_onnx_runtime_at_every_size(name):
    run = both(MODELS[name].path())
    for sizes in SIZES[name]:
        run(MODELS[name].inputs(*sizes))


@SLOW
def test_whispers_encoder_is_about_as_close_to_the_exact_answer_as_onnx_runtime_is():
    path, inputs = MODELS["whisper_encoder"].path(), MODELS["whisper_encoder"].inputs(2)
    model, (exact,) = opsmith.compile(path, backends=["cpu"]), exports.exact_whisper_encoding(inputs).values()
    (peer,) = prepare_onnxruntime(path, threads=1)(inputs).values()
    features = inputs["input_features"]
    for ours in model(features), np.concatenate([model(features[:1]), model(features[1:])]):
        assert np.linalg.norm(ours - exact) <= 2 * np.linalg.norm(peer - exact)
        assert np.linalg.norm(ours - peer) <= 1e-4 * np.linalg.norm(peer)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("minilm", 6),
        pytest.param("vit", 12, marks=SLOW),
        ("distilgpt2", 6),
        ("whisper_encoder", 4),
        ("whisper_decoder", 8),
    ],
)
def test_every_attention_runs_fused(name, count):
    found = kinds(CpuBackend().optimize(opsmith.load(MODELS[name].path())))
    assert found.count("FusedAttention") == count


def test_distilgpt2_goes_on_from_its_cache():
    model = MODELS["distilgpt2"]
    run = both(model.path())
    assert text(exports.GPT2, decoded(run, model.inputs(1, 64), 6)[0]) == " By noon the wind had turned"
    padded = model.inputs(2, 7)
    padded["attention_mask"][1, :2] = 0
    decoded(run, padded, 3)


def test_whisper_writes_down_what_was_said():
    model = MODELS["whisper_decoder"]
    run = both(model.path())
    assert text(exports.WHISPER, decoded(run, model.inputs(), 10)[0]).strip() == samples.SPOKEN
    inputs = model.inputs()
    heard = inputs.pop("encoder_hidden_states")
    two = {name: np.concatenate([x, x]) for name, x in inputs.items()}
    decoded(run, two | {"encoder_hidden_states": heard[:, :400].reshape(2, 200, -1)}, 2)


@pytest.mark.parametrize(("name", "rates"), [("silero", (16000, 8000, 16000)), ("silero_16k", (16000,))])
def test_silero_hears_speech_frame_by_frame(name, rates):
    run = both(MODELS[name].path())
    for batch, rate in enumerate(rates, 1):
        state = MODELS[name].inputs(batch, rate)["state"]
        for frame in range(16):
            speech, state = run(MODELS[name].inputs(batch, rate, frame) | {"state": state}).values()
        assert speech.min() > 0.5


def test_minilm_after_onnx_runtimes_transformer_optimizer(tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    path = tmp_path / "optimized.onnx"
    optimize_model(str(MODELS["minilm"].path()), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(
        str(path)
    )
    counts = collections.Counter(node.op_type for node in onnx.load(path).graph.node)
    assert [counts[kind] for kind in ("Attention", "BiasGelu", "SkipLayerNormalization")] == [6, 6, 12]
    assert counts["EmbedLayerNormalization"] == 1
    assert kinds(opsmith.load(path)).count("Attention") == 6
    run = both(path)
    for sizes in (1, 16), (3, 45):
        run(MODELS["minilm"].inputs(*sizes))
