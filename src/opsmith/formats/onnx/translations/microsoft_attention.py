"""ONNX Runtime's forms of attention, and its rotary embedding."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, required, reshaped, scalar
from opsmith.formats.onnx.extensions import Ints, extension, plus, refuse_other_than, shaped
from opsmith.formats.onnx.heads import angles, appended, combined, hiding, join_heads, per_row, rotated, split_heads
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import dims, measures
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.source import SourceNode
from opsmith.ir.types import INT64
from opsmith.ops.arithmetic import Maximum, Minimum
from opsmith.ops.attention import Attention
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal, Where
from opsmith.ops.pad import Pad
from opsmith.ops.reduce import Max, Min
from opsmith.ops.sizes import Arange, scalar_size

_MULTI_HEAD = {"num_heads": int, "scale": float, "unidirectional": int, "mask_filter_value": float}


@extension("com.microsoft.Attention", 6, qkv_hidden_sizes=Ints, **_MULTI_HEAD)
def projecting_attention(node: SourceNode) -> Results:
    refuse_other_than(node, do_rotary=0, rotary_embedding_dim=0, past_present_share_buffer=0)
    joined, past = plus(with_rank(node, 0, 3, 3) @ with_rank(node, 1, 2, 2), shaped(node, 2, 1)), shaped(node, 4, 5)
    widths = node.attribute("qkv_hidden_sizes", ()) or [joined.shape[2] // 3] * 3
    q, k, v = (split_heads(part, node.attribute("num_heads")) for part in _thirds(joined, widths))
    if past is not None and past.shape[0] != 2:
        raise Error(f"the past must be keys and values, stacked, but is {past.type}")
    k, v, offset = (k, v, 0) if past is None else appended(past[0], past[1], k, v)
    y = _multi_head(node, q, k, v, offset, shaped(node, 3, 1, 2, 3, 4), shaped(node, 5, 4))
    return [y, Concat(axis=0)(k[None], v[None])] if node.output_count > 1 and k.shape == v.shape else y


@extension("com.microsoft.MultiHeadAttention", 8, **_MULTI_HEAD)
def multi_head_attention(node: SourceNode) -> Results:
    heads, q, k = node.attribute("num_heads"), with_rank(node, 0, 3), node.optional(1)
    if q.rank == 5:
        parts = _unpacked(q, 3)
    elif k is not None and k.rank == 5:
        parts = [split_heads(q, heads), *_unpacked(k, 2)]
    else:
        parts = [split_heads(q, heads), *(x if x.rank == 4 else split_heads(x, heads) for x in map(node.input, (1, 2)))]
    if (bias := shaped(node, 3, 1)) is not None:
        terms = _thirds(bias, [heads * part.shape[3] for part in parts])
        # Keys and values that come as heads were projected by an earlier step, which added their bias.
        for position in range(1 if k is not None and k.rank == 4 else 3):
            parts[position] = split_heads(join_heads(parts[position]) + terms[position], heads)
    k, v, offset = appended(shaped(node, 6, 4), shaped(node, 7, 4), parts[1], parts[2])
    return [_multi_head(node, parts[0], k, v, offset, shaped(node, 4, 1, 2, 3), shaped(node, 5, 4)), k, v]


@extension(
    "com.microsoft.GroupQueryAttention",
    11,
    **dict.fromkeys(
        ("num_heads", "kv_num_heads", "causal", "local_window_size", "do_rotary", "rotary_interleaved"), int
    ),
    scale=float,
    softcap=float,
)
def group_query_attention(node: SourceNode) -> Results:
    """Each row's new keys go after its own past ones, in a cache that either has room for them or grows."""
    refuse_other_than(node, qk_output=0, sliding_window_cache=0, k_quant_type="NONE", v_quant_type="NONE")
    if node.attribute("smooth_softmax", 0) == 1:  # -1 is also written for none
        raise UnsupportedError("smooth_softmax=1")
    q, k, v = _grouped_heads(node)
    batch, _, queries, _ = q.shape
    total = shapes.size(node.input(6))
    ends = reshaped(per_row(node.input(5), "seqlens_k"), (batch, 1, 1, 1)) + 1
    is_prompt = Equal()(scalar_size(total), scalar_size(queries))
    starts = Where()(is_prompt, 0, ends - queries)  # a prompt starts at the first place, even in a padded row
    places = starts + Arange(length=queries)()[:, None]

    interleaved = node.attribute("rotary_interleaved", 0)
    if node.attribute("do_rotary", 0):
        positions = reshaped(places, (batch, queries))
        if (given := shaped(node, 9, 2)) is not None:  # of which a prompt takes only the very first
            positions = Where()(is_prompt, positions + given[:1, :1], given)
        tables = angles(node.input(7), node.input(8), positions)
        q, k = rotated(q, *tables, interleaved), rotated(k, *tables, interleaved)
    k, v = _cached(shaped(node, 3, 4), k, starts, total), _cached(shaped(node, 4, 4), v, starts, total)

    offset, agree = _offset(node, starts, queries)
    keys, window = offset + queries, node.attribute("local_window_size", -1)
    q = required(q, agree, "seqlens_k must cover the new tokens, and agree between rows if there are several")
    q = required(q, shapes.equal(dims.minimum(keys, k.shape[2]), keys), "seqlens_k is past the end of the cache")
    op = Attention(
        scale=node.attribute("scale", 0.0) or None,
        causal=bool(node.attribute("causal", 1)),
        offset=offset,
        softcap=node.attribute("softcap", 0.0),
    )
    visible = Arange(length=keys)() < ends
    if window > 0 and batch == 1:
        op = op.replace(before=window - 1)
    elif window >= 0:
        visible = visible & (Arange(length=keys)() > places - window)
    bias = shaped(node, 10, 4)
    masks = combined(hiding(visible, q.dtype), None if bias is None else bias[..., :keys])
    return [join_heads(op(q, k[:, :, :keys], v[:, :, :keys], *masks)), k, v]


@extension("com.microsoft.RotaryEmbedding", 4, num_heads=int, rotary_embedding_dim=int, interleaved=int)
def rotary_embedding(node: SourceNode) -> Value:
    refuse_other_than(node, scale=1.0, is_packed_batching=0)
    given, positions, cosines = with_rank(node, 0, 3), node.input(1), with_rank(node, 2, 2, 2)
    heads, width = node.attribute("num_heads", 0), node.attribute("rotary_embedding_dim", 0)
    x = given if given.rank == 4 else split_heads(given, heads or given.shape[2] // (2 * cosines.shape[1]))
    if positions.rank < 2:
        positions = (cast(scalar(positions, "a first position"), INT64) + Arange(length=x.shape[2])())[None]
    pairs = (width or x.shape[3]) // 2
    tables = (reshaped(t[..., :pairs], (*t.shape[:2], pairs)) for t in angles(cosines, node.input(3), positions))
    y = rotated(x, next(tables), next(tables), node.attribute("interleaved", 0))
    return y if given.rank == 4 else join_heads(y)


def _thirds(joined: Value, widths: list[Dim]) -> list[Value]:
    """The queries', keys' and values' parts of the last axis."""
    if len(widths) != 3 or sum(widths) != joined.shape[-1] or not all(map(dims.is_nonnegative, widths)):
        raise Error(f"{joined.type} does not split into queries, keys and values of widths {dims.show(widths)}")
    first, second = widths[0], widths[0] + widths[1]
    return [joined[..., :first], joined[..., first:second], joined[..., second:]]


def _unpacked(packed: Value, count: int) -> list[Value]:
    if packed.shape[3] != count:
        raise Error(f"a packed input must be (batch, positions, heads, {count}, size), not {packed.type}")
    return [packed[:, :, :, part].swapaxes(1, 2) for part in range(count)]


def _multi_head(
    node: SourceNode, q: Value, k: Value, v: Value, past: Dim, mask: Value | None, bias: Value | None
) -> Value:
    penalty = node.attribute("mask_filter_value", -10000.0)
    padding = None if mask is None else hiding(_visible(mask, q.shape[0], k.shape[2]), q.dtype, penalty)
    op, queries, future = Attention(scale=node.attribute("scale", 0.0) or None), q.shape[2], None
    is_causal = node.attribute("unidirectional", 0) == 1
    if is_causal and k.shape[2] == past + queries:
        op = op.replace(causal=True, offset=past)
    elif is_causal:  # However many keys there are, the last query sees them all.
        rows = Arange(length=queries)()[:, None]
        future = hiding((Arange(length=k.shape[2])() <= rows + past) | Equal()(rows, queries - 1), q.dtype)
    return join_heads(op(q, k, v, *combined(padding, future, bias)))


def _visible(mask: Value, batch: Dim, keys: Dim) -> Value:
    """A mask is ones and zeros; or where each row's keys end, which may be followed by where they start."""
    if mask.rank == 4:
        raise UnsupportedError("a mask of four dimensions")
    if mask.rank > 1:
        return (mask > 0)[:, None, None] if mask.rank == 2 else (mask > 0)[:, None]
    bounds, places = per_row(mask, "a mask"), Arange(length=keys)()
    if mask.shape[0] == 3 * batch + 2:
        raise UnsupportedError("a mask of packed sequences")
    if mask.shape[0] == 2 * batch:
        return (places < bounds[:batch]) & (places >= bounds[batch:])
    return places < bounds


def _grouped_heads(node: SourceNode) -> list[Value]:
    counts = [node.attribute(name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if min(counts) < 1:
        raise Error(f"there must be at least one head of each kind, not {counts[0]} and {counts[1]}")
    q = with_rank(node, 0, 3, 3)
    if node.optional(1) is None:
        parts = _thirds(q, [q.shape[2] // sum(counts) * count for count in counts])
    else:
        parts = [q, *(reshaped(x, (*q.shape[:2], x.shape[2])) for x in (with_rank(node, n, 3, 3) for n in (1, 2)))]
    return list(map(split_heads, parts, counts))


def _cached(past: Value | None, new: Value, starts: Value, total: Dim) -> Value:
    """Each row's past up to its start, then what is new, then zeros."""
    batch, heads, count, size = new.shape
    length = total if past is None else dims.maximum(total, past.shape[2])
    steps = Arange(length=length)()[:, None] - starts
    rows = Minimum()(Maximum()(steps, 0), count - 1) + Arange(length=batch)()[:, None, None, None] * count
    table = reshaped(new.swapaxes(1, 2), (batch * count, heads, size))
    placed = Where()((steps >= 0) & (steps < count), Gather()(table, rows[:, 0, :, 0]).swapaxes(1, 2), 0.0)
    if past is None:
        return placed
    return Where()(steps < 0, Pad(pads=((0, 0), (0, 0), (0, length - past.shape[2]), (0, 0)))(past), placed)


def _offset(node: SourceNode, starts: Value, queries: Dim) -> tuple[Dim, Dim]:
    """The latest start, and 1 if it will do for every row. They are measured once for all the layers.

    With one query, the mask ends a shorter row. With more, rows must start together, as in ONNX Runtime.
    """
    first, last = Min()(starts), Maximum()(Max()(starts), 0)
    numbers = last, (first >= 0) & ((first >= last) | (scalar_size(queries) <= 1))
    remembered, key = measures.current().remembered, (node.kind, node.input(5), node.input(6), queries)
    offset, agree = (remembered.setdefault((key, position), number) for position, number in enumerate(numbers))
    assert isinstance(offset, Value) and isinstance(agree, Value)
    return measures.measured(offset), measures.measured(agree)
