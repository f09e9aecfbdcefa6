"""Builds the one graph of a language model, whose number of tokens is free."""

from numbers import Integral

from opsmith import nn
from opsmith.ir.blame import blamed
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph
from opsmith.ir.types import FLOAT32, TensorType
from opsmith.llm.architectures.loading import gguf_name, matched
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.checkpoints.spooling import spooled
from opsmith.llm.quantizing import quantized
from opsmith.nn.tree import members

CACHES = {"f16": "float16", "q8": "int8", "f32": "float32"}


def decoder_graph(
    checkpoint: Checkpoint,
    *,
    context: int | None = None,
    cache: str = "f16",
    quantize: str | None = None,
    tokens: int | None = None,
) -> Graph:
    """A graph from "ids" (tokens) to "logits" (vocabulary), with the caches as its state. `tokens` is free if None."""
    if context is not None and (isinstance(context, bool) or not isinstance(context, Integral) or context < 1):
        raise Error(f"context must be a whole number of tokens from 1 up, not {context!r}")
    if not isinstance(cache, str) or cache not in CACHES:
        raise Error(f"cache must be one of {', '.join(CACHES)}, not {cache!r}")
    with located(checkpoint.name):
        module, weights = matched(checkpoint, context and int(context))
        if quantize is not None:
            stored = {gguf_name(type(module), name): tensor for name, tensor in weights.items()}
            weights = dict(zip(weights, quantized(stored, quantize).values(), strict=True))
        module.load(spooled(weights))
        for _, member in members(module):
            if isinstance(member, nn.CachedAttention):
                member.dtype = CACHES[cache]
        config = module.config
        with blamed(refusals_pass=True):
            graph = module.graph(
                {"ids": TensorType("int32", (tokens or "tokens",))}, ["logits"], capacity=config.context
            )
        given, wanted = graph.outputs["logits"].type, TensorType(FLOAT32, (1, config.vocabulary))
        if given != wanted:
            raise Error(f"{type(module).__name__}.forward must give the last token's logits, {wanted}, not {given}")
        if graph.growth is None:
            raise Error(f"{type(module).__name__} has no nn.CachedAttention, so it could not remember earlier tokens")
    graph.name, graph.is_self_contained = checkpoint.name, True
    return graph
