"""Trained transformers, exported from the `transformers` library. PyTorch is imported only to make a file."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import store

VIT, GPT2, WHISPER = "google/vit-base-patch16-224", "distilbert/distilgpt2", "openai/whisper-tiny"


class Traced(NamedTuple):
    """What is exported: `function(network, *inputs)`. Each input has an example, and names for its free axes."""

    network: object
    function: Callable
    inputs: dict[str, tuple[object, dict[int, str]]]
    outputs: list[str]


def export(name: str, *, dynamo: bool) -> Path:
    """The model as one ONNX file. `dynamo=False` takes the TorchScript exporter."""
    folder = store.recipe(("exports",), ("torch", "onnxscript", "transformers"))
    file = f"{folder}/{name}{'' if dynamo else '_torchscript'}.onnx"
    return store.kept(file, lambda path: _write(_RECIPES[name](), path, dynamo))


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def _write(traced: Traced, path: Path, dynamo: bool) -> None:
    import torch

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = traced.network

        def forward(self, *inputs):
            return traced.function(self.network, *inputs)

    examples, axes = zip(*traced.inputs.values(), strict=True)
    free = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": dict(zip(traced.inputs, axes, strict=True))}
    with torch.no_grad():
        torch.onnx.export(
            Flat().eval(),
            examples,
            path,
            input_names=list(traced.inputs),
            output_names=traced.outputs,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **free,
        )


def _trained(kind: str, repository: str):
    import transformers

    with store.asking_for(repository):
        return getattr(transformers, kind).from_pretrained(repository)


def _past(layers: int, heads: int) -> dict:
    import torch

    return {name: (torch.zeros(2, heads, 5, 64), {0: "batch", 2: "past"}) for name in cache_names("past", layers)}


def _cache(past: tuple):
    from transformers import DynamicCache

    return DynamicCache(list(zip(past[::2], past[1::2], strict=True)))


def _present(cache) -> list:
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]


def _vit() -> Traced:
    import torch

    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}
    return Traced(_trained("ViTForImageClassification", VIT), lambda vit, x: vit(x).logits, inputs, ["logits"])


def _gpt2() -> Traced:
    import torch

    def step(gpt2, tokens, mask, positions, *past):
        cache = _cache(past)
        logits = gpt2(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *_present(cache)

    inputs = {
        "input_ids": (torch.ones(2, 3, dtype=torch.int64), {0: "batch", 1: "sequence"}),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(5, 8).repeat(2, 1), {0: "batch", 1: "sequence"}),
    } | _past(layers=6, heads=12)
    return Traced(_trained("GPT2LMHeadModel", GPT2), step, inputs, ["logits", *cache_names("present", 6)])


def _whisper_encoder() -> Traced:
    import torch

    encoder = _trained("WhisperModel", WHISPER).encoder
    inputs = {"input_features": (torch.zeros(2, 80, 3000), {0: "batch"})}
    return Traced(encoder, lambda encoder, x: encoder(x).last_hidden_state, inputs, ["last_hidden_state"])


def exact_whisper_encoding(inputs: dict) -> dict:
    """By PyTorch in float64. A few outputs magnify rounding so much that no float32 engine can judge another."""
    import torch

    with torch.no_grad():
        encoded = _whisper_encoder().network.double()(torch.from_numpy(inputs["input_features"]).double())
    return {"last_hidden_state": encoded.last_hidden_state.float().numpy()}


def _whisper_decoder() -> Traced:
    import torch
    from transformers import DynamicCache, EncoderDecoderCache

    def step(whisper, tokens, heard, *past):
        cache = _cache(past)
        both = EncoderDecoderCache(cache, DynamicCache())
        return whisper(decoder_input_ids=tokens, encoder_outputs=(heard,), past_key_values=both).logits, *_present(
            cache
        )

    inputs = {
        "input_ids": (torch.ones(2, 3, dtype=torch.int64), {0: "batch", 1: "sequence"}),
        "encoder_hidden_states": (torch.zeros(2, 7, 384), {0: "batch", 1: "frames"}),
    } | _past(layers=4, heads=6)
    whisper = _trained("WhisperForConditionalGeneration", WHISPER)
    return Traced(whisper, step, inputs, ["logits", *cache_names("present", 4)])


_RECIPES = {"vit": _vit, "distilgpt2": _gpt2, "whisper_encoder": _whisper_encoder, "whisper_decoder": _whisper_decoder}
