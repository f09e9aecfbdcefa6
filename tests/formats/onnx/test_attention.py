"""Attention and rotary embedding, in the standard's form and in ONNX Runtime's, with random shapes and options."""

import numpy as np
import pytest

import opsmith
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import BOTH, Builder, check, compiled, kinds, load
from tests.support import integers, normal, pick

MICROSOFT = {"domain": "com.microsoft"}


def sometimes(rng, **options):
    return {name: value for name, value in options.items() if rng.random() < 0.5}


def freeing(builder, is_free):
    """Adds inputs. Their shapes are (name, size) for each axis that may be free."""

    def add(array, *names):
        return builder.input(
            array, [(is_free and name) or size for name, size in zip([*names, *[""] * 5], array.shape, strict=False)]
        )

    return add


def tables(rng, pairs, length=24):
    angles = rng.uniform(-3, 3, (length, pairs)).astype(np.float32)
    return np.cos(angles), np.sin(angles)


def padding_mask(rng, form, batch, queries, keys):
    """Every query sees the first key, or with "bounds" at least one."""
    ends = rng.integers(1, keys + 1, batch, np.int32)
    if form in ("ends", "bounds"):
        return ends if form == "ends" else np.concatenate([ends, rng.integers(0, ends).astype(np.int32)])
    mask = rng.integers(0, 2, (batch, keys) if form == "keys" else (batch, queries, keys), np.int32)
    mask[..., 0] = 1
    return mask


@pytest.mark.seeds(16)
def test_standard_attention(rng, seed):
    (batch, shared, group), (queries, keys, size, value_size) = integers(rng, 1, 3, 3), integers(rng, 2, 9, 4)
    builder, cache = Builder(24), ("none", "past", "external", "external")[seed % 4]
    add, past = freeing(builder, rng.random() < 0.5), 3 * (cache == "past")
    keys = queries if cache == "past" else keys + queries
    options = sometimes(rng, scale=0.25, is_causal=1, softcap=1.5)
    shapes = (shared * group, queries, size), (shared, keys, size), (shared, keys, value_size)
    if rng.random() < 0.5:
        options |= {"q_num_heads": shared * group, "kv_num_heads": shared}
        inputs = [add(normal(rng, batch, n, h * d), "b", name) for (h, n, d), name in zip(shapes, "qkk", strict=True)]
    else:
        inputs = [add(normal(rng, batch, *shape), "b", "", name) for shape, name in zip(shapes, "qkk", strict=True)]
    mask = normal(rng, *pick(rng, [(), (batch, 1), (1, shared * group)]), queries, past + keys)
    inputs.append(pick(rng, [None, mask, (mask > 0) | (np.arange(past + keys) == 0)]))
    if cache == "past":
        inputs += [add(normal(rng, batch, shared, past, d), "b", "", "p") for d in (size, value_size)]
    if cache == "external":
        inputs += [None, None, add(rng.integers(queries, keys + 1, batch), "b")]
    builder.Attention(*inputs, outputs=3 if past else 1, **options)
    assert kinds(check(builder)).count("Attention") == 1


@pytest.mark.seeds(6)
def test_standard_rotary_embedding(rng):
    (batch, heads, pairs, length), spare = integers(rng, 1, 4, 4), pick(rng, [0, 4])
    builder, size, positions = Builder(23), 2 * pairs + spare, rng.integers(0, 24, (batch, length))
    add, (cosines, sines) = freeing(builder, rng.random() < 0.5), tables(rng, pairs)
    x = add(normal(rng, *pick(rng, [(batch, heads, length, size), (batch, length, heads * size)])), "b")
    rest = (cosines, sines, add(positions, "b")) if rng.random() < 0.5 else (cosines[positions], sines[positions])
    builder.RotaryEmbedding(x, *rest, num_heads=heads, rotary_embedding_dim=2 * pairs, **sometimes(rng, interleaved=1))
    check(builder)


@pytest.mark.seeds(10)
def test_projecting_attention(rng, seed):
    (batch, heads), (length, width, size) = integers(rng, 1, 3, 2), integers(rng, 2, 9, 3)
    builder, past, form = Builder(), pick(rng, [0, 3]), (None, "ends", "bounds", "keys", "pairs")[seed % 5]
    add, widths = freeing(builder, form != "bounds" and rng.random() < 0.5), [heads * size] * 3
    options = sometimes(rng, scale=0.25, mask_filter_value=-3.0, unidirectional=int(form != "bounds"))
    if not past and rng.random() < 0.5:
        options["qkv_hidden_sizes"] = widths = [*widths[:2], heads * 5]
    builder.Attention(
        add(normal(rng, batch, length, width), "b", "n"),
        normal(rng, width, sum(widths)) / 3,
        normal(rng, sum(widths)),
        form and add(padding_mask(rng, form, batch, length, past + length), "b"),
        add(normal(rng, 2, batch, heads, past, size), "", "b", "", "p") if past else None,
        None if past else pick(rng, [None, normal(rng, 1, heads, length, length)]),
        outputs=2 if past else 1,
        num_heads=heads,
        **options,
        **MICROSOFT,
    )
    assert kinds(check(builder)).count("Attention") == 1


@pytest.mark.seeds(12)
def test_multi_head_attention(rng, seed):
    (batch, heads), (queries, keys, size) = integers(rng, 1, 3, 2), integers(rng, 2, 9, 3)
    builder, layout = Builder(), ("cross", "past", "heads")[seed % 3]
    add, past, width = freeing(builder, rng.random() < 0.5), 4 * (layout == "past"), heads * size
    keys, form = queries if past else keys, (None, "ends", "keys", "pairs")[seed % 4]
    shape = (batch, heads, keys, size) if layout == "heads" else (batch, keys, width)
    builder.MultiHeadAttention(
        add(normal(rng, batch, queries, width), "b", "n"),
        *(add(normal(rng, *shape), "b") for _ in "kv"),
        pick(rng, [None, normal(rng, 3 * width)]),
        form and add(padding_mask(rng, form, batch, queries, past + keys), "b"),
        pick(rng, [None, normal(rng, batch, 1, queries, past + keys)]),
        *(add(normal(rng, batch, heads, past, size), "b", "", "p") for _ in "kv" if past),
        outputs=3 if past else 1,
        num_heads=heads,
        **sometimes(rng, scale=0.25, mask_filter_value=-3.0, unidirectional=1),
        **MICROSOFT,
    )
    assert kinds(check(builder)).count("Attention") == 1


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_multi_head_attention(rng, packed):
    """ONNX Runtime only runs these on a GPU."""
    parts, builder = normal(rng, 2, 5, 3, 3, 4), Builder()
    q, k, v = parts.transpose(3, 0, 2, 1, 4)
    weights = np.exp(q @ k.swapaxes(-1, -2) / 2)
    expected = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 5, 12)
    inputs = [parts] if packed == 3 else [parts[:, :, :, 0].reshape(2, 5, 12), parts[:, :, :, 1:]]
    builder.MultiHeadAttention(*map(builder.input, inputs), num_heads=3, **MICROSOFT)
    check(builder, expected=[expected])


def grouped_step(rng, widths, cache, ends, queries):
    """The inputs for `queries` new tokens, after which the rows end at `ends`."""
    new = [normal(rng, len(ends), queries, width) for width in widths]
    pasts = [normal(rng, len(ends), *cache) for _ in "kv"]
    return [*new, *pasts, np.array(ends, np.int32) - 1, np.array(max(ends), np.int32)]


def grouped(arrays, *constants, batch="b", **options):
    builder = Builder()
    add, (*new, past_keys, past_values, ends, total) = freeing(builder, True), arrays
    inputs = [add(x, batch, "n") for x in new] + [None] * (3 - len(new))
    inputs += [add(past_keys, batch, "", "p"), add(past_values, batch, "", "p"), add(ends, batch), add(total)]
    builder.GroupQueryAttention(*inputs, *constants, outputs=3, **options, **MICROSOFT)
    return builder


@pytest.mark.seeds(8)
def test_group_query_attention_through_a_conversation(rng, seed):
    """One compiled model takes a prompt, a further chunk and single tokens, in rows of different lengths."""
    (shared, group), size, is_fixed, is_single = integers(rng, 1, 3, 2), pick(rng, [16, 32]), seed % 2, seed % 4 > 1
    widths = [shared * group * size, shared * size, shared * size]
    widths = pick(rng, [widths, [sum(widths)]])
    options = sometimes(rng, scale=0.25, softcap=1.5, local_window_size=3, do_rotary=1, rotary_interleaved=1)
    # ONNX Runtime's own kernels disagree about what a prompt's padding sees through a window.
    prompts = [5, 5, 5] if "local_window_size" in options else [5, 3, 4]
    steps = [([5], 5), ([8], 3), ([9], 1)] + ([] if is_single else [(prompts, 5), ([6, 4, 2], 1)])
    first, *others = (
        grouped_step(rng, widths, (shared, 12 if is_fixed else max(ends) - queries, size), ends, queries)
        for ends, queries in steps
    )
    constants = tables(rng, 8) if "do_rotary" in options else ()
    builder = grouped(
        first, *constants, batch="" if is_single else "b", num_heads=shared * group, kv_num_heads=shared, **options
    )
    assert kinds(check(builder, feeds=others)).count("Attention") == 1


@pytest.mark.parametrize(("ends", "queries"), [([4, 4], 4), ([7], 3), ([7, 5], 1)])
@pytest.mark.parametrize("causal", [0, 1])
def test_group_query_attention_with_positions_and_a_bias(rng, ends, queries, causal):
    arrays = grouped_step(rng, [32, 16, 16], (1, 9, 16), ends, queries)
    positions, bias = rng.integers(0, 24, (len(ends), queries)), normal(rng, 1, 2, queries, max(ends))
    check(grouped(arrays, *tables(rng, 8), positions, bias, num_heads=2, kv_num_heads=1, do_rotary=1, causal=causal))


@pytest.mark.parametrize("backend", BOTH)
def test_lengths_that_the_cache_cannot_have_are_errors(rng, backend):
    good = grouped_step(rng, [32], (1, 6, 8), [5, 5], 2)
    builder = grouped(good, num_heads=2, kv_num_heads=1)
    model = compiled(load(builder), backend)
    before = model.run(builder.feed)
    for lengths in [9, 9], [0, 0], [4, 3]:  # past its end, shorter than what is new, and chunks at different places
        with pytest.raises(opsmith.Error, match=r"GroupQueryAttention.*seqlens_k"):
            model.run(builder.feed | {"x3": np.array(lengths, np.int32)})
    np.testing.assert_equal(model.run(builder.feed), before)


@pytest.mark.seeds(8)
def test_microsoft_rotary_embedding(rng):
    (batch, heads, pairs, length), spare = integers(rng, 1, 4, 4), pick(rng, [0, 4])
    builder, size = Builder(), 2 * pairs + spare
    add, options = freeing(builder, rng.random() < 0.5), sometimes(rng, interleaved=1)
    if spare:
        options |= {"num_heads": heads, "rotary_embedding_dim": 2 * pairs}
    x = add(normal(rng, *pick(rng, [(batch, heads, length, size), (batch, length, heads * size)])), "b")
    positions = add(rng.integers(0, 20, pick(rng, [(1,), (batch, length)])))
    builder.RotaryEmbedding(x, positions, *tables(rng, pairs), **options, **MICROSOFT)
    check(builder)


@pytest.mark.parametrize(
    ("constants", "options", "error", "message"),
    [
        ((), {"smooth_softmax": 1}, UnsupportedError, "smooth_softmax=1"),
        ((), {"k_quant_type": "PER_TENSOR"}, UnsupportedError, "k_quant_type='PER_TENSOR'"),
        ((), {"novelty": 1}, UnsupportedError, "attribute 'novelty'"),
        ((None, None, None, None, np.ones(2, np.float32)), {}, UnsupportedError, "input 11"),
        ((), {"num_heads": 0}, opsmith.Error, "at least one head"),
        ((), {"num_heads": 3}, opsmith.Error, "does not split"),
        ((), {"num_heads": "two"}, opsmith.Error, "'num_heads' must be one int"),
        ((), {"do_rotary": 1}, opsmith.Error, "input 7 is missing"),
        (np.ones((2, 9, 5), np.float32), {"do_rotary": 1}, opsmith.Error, "do not have 5 pairs"),
    ],
)
def test_what_cannot_be_run_is_named(rng, constants, options, error, message):
    arrays = grouped_step(rng, [32], (1, 6, 8), [5], 2)
    with pytest.raises(error, match=message):
        load(grouped(arrays, *constants, **{"num_heads": 2, "kv_num_heads": 1} | options))
