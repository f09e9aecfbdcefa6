"""The standard's attention and rotary embedding."""

import math

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.onnx import names
from opsmith.formats.onnx.heads import angles, appended, combined, hiding, join_heads, per_row, rotated, split_heads
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, FLOAT32, DType
from opsmith.ops.attention import Attention
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import Arange


@translates("onnx", "Attention")
def attention(node: SourceNode) -> Results:
    """The scores are not among the results. A model that wants them gets the specification's function body."""
    node.attribute("qk_matmul_output_mode", 0)
    q = _as_heads(node, 0, "q_num_heads")
    k, v = (_as_heads(node, position, "kv_num_heads") for position in (1, 2))
    k, v, past = appended(node.optional(4), node.optional(5), k, v)
    dtype = max(q.dtype, v.dtype, _softmax_type(node, q.dtype), key=lambda dtype: dtype.itemsize)
    before, after = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(before, after) < -1:
        raise Error(f"window sizes must be -1 or more, not {before} and {after}")
    op = Attention(
        scale=node.attribute("scale", None),
        causal=bool(node.attribute("is_causal", 0)),
        offset=past,
        before=None if before < 0 else before,
        after=None if after < 0 else after,
        softcap=node.attribute("softcap", 0.0),
    )
    padding = None
    if (lengths := node.optional(6)) is not None:
        if node.optional(4) is not None:
            raise Error("nonpad_kv_seqlen cannot be given with past keys")
        op, visible = _up_to(op, per_row(lengths, "nonpad_kv_seqlen"), q.shape[2], k.shape[2])
        padding = hiding(visible, dtype)
    masks = combined(_mask(node.optional(3), k.shape[2], dtype), padding)
    y = cast(op(cast(q, dtype), cast(k, dtype), cast(v, dtype), *masks), q.dtype)
    return [join_heads(y) if node.input(0).rank == 3 else y, k, v]


@translates("onnx", "RotaryEmbedding")
def rotary_embedding(node: SourceNode) -> Value:
    x, cosines, sines, positions = _as_heads(node, 0, "num_heads"), node.input(1), node.input(2), node.optional(3)
    if positions is not None:
        cosines, sines = angles(cosines, sines, positions)
    pairs = (node.attribute("rotary_embedding_dim", 0) or x.shape[3]) // 2
    cosines, sines = (reshaped(table, (*table.shape[:-1], pairs)) for table in (cosines, sines))
    y = rotated(x, cosines, sines, node.attribute("interleaved", 0))
    return join_heads(y) if node.input(0).rank == 3 else y


def _as_heads(node: SourceNode, position: int, count: str) -> Value:
    x = with_rank(node, position, 3)
    if x.rank == 4:
        node.attribute(count, 0)
        return x
    return split_heads(x, node.attribute(count))


def _softmax_type(node: SourceNode, default: DType) -> DType:
    """Half-precision attention works in float32 anyway, so only a wider type needs casts."""
    dtype = names.dtype(code) if (code := node.attribute("softmax_precision", 0)) else default
    return dtype if dtype.itemsize > FLOAT32.itemsize else default


def _mask(given: Value | None, keys: Dim, dtype: DType) -> Value | None:
    """A mask that is too short hides the keys past its end."""
    if given is None:
        return None
    mask = hiding(given, dtype) if given.dtype == BOOL else cast(given, dtype)
    if not mask.rank or mask.shape[-1] == keys:
        return mask
    return Pad(pads=(*[(0, 0)] * (mask.rank - 1), (0, dims.maximum(keys - mask.shape[-1], 0))))(
        mask, np.array(-math.inf, dtype)
    )


def _up_to(op: Attention, lengths: Value, queries: Dim, keys: Dim) -> tuple[Attention, Value]:
    """For a cache filled to `lengths`, with the queries at that end: the operator, and which keys it may see."""
    places = Arange(length=keys)()
    visible = places < lengths
    if op.before is None and op.ahead is None:
        return op, visible
    if lengths.shape[0] == 1:
        return op.replace(offset=measured(lengths) - queries), visible
    distance = places - (Arange(length=queries)()[:, None] + lengths - queries)
    if op.ahead is not None:
        visible = visible & (distance <= op.ahead)
    if op.before is not None:
        visible = visible & (distance >= -op.before)
    return op.replace(causal=False, before=None, after=None), visible
