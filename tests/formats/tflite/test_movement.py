"""Operators that move elements, pick them or combine them. Settings are constants, or arrive as the model runs."""

import numpy as np
import pytest

import opsmith
from tests.formats.tflite.models import Builder, check, ints, loaded, sessions, uniform
from tests.support import integers, normal, pick

KINDS = pytest.mark.parametrize("kind", ["float", "quantized"])
SETTINGS = pytest.mark.parametrize("setting", [Builder.constant, Builder.input])


def tensor(b, rng, kind, *shape, free=()):
    if kind == "float":
        return b.input(normal(rng, *shape), free=free)
    return b.input(uniform(rng, np.int8, *shape), (0.05, -7), free=free)


@pytest.mark.seeds(1)
@KINDS
def test_reshaping(rng, kind):
    b, (m, n) = Builder(), integers(rng, 2, 5, 2)
    x, axis = tensor(b, rng, kind, m, 1, n, 6, free=[0]), rng.integers(-4, 4)
    check(
        b,
        b.RESHAPE(x, ints(-1, 2, 3)),
        b.RESHAPE(x, newShape=[3, -1]),
        b.RESHAPE(x, b.input(ints(n, -1))),
        b.RESHAPE(x, b.REVERSE_V2(b.SHAPE(x, dtype=np.int32, outType=2), ints(0))),
        b.SQUEEZE(x),
        b.SQUEEZE(x, squeezeDims=[-3]),
        b.EXPAND_DIMS(x, np.int32(axis)),
        b.TRANSPOSE(x, ints(*rng.permutation(4))),
        b.CONCATENATION(x, x, axis=axis),
        b.PACK(x, x, x, valuesCount=3, axis=axis),
        b.TILE(x, ints(*integers(rng, 1, 3, 4))),
        b.BROADCAST_TO(x, ints(2, m, 3, n, 6)),
        b.REVERSE_V2(x, ints(2, 3)),
        b.RANK(x, dtype=np.int32),
        *b.UNPACK(x, num=n, axis=2, outputs=n),
        *b.SPLIT(np.int32(-1), x, numSplits=3, outputs=3, dtype=b.types[x][0], q=b.types[x][1]),
        *b.SPLIT_V(x, ints(1, -1, 2), np.int32(3), numSplits=3, outputs=3),
    )


@pytest.mark.seeds(1)
@KINDS
def test_blocks(rng, kind):
    b, blocks = Builder(), integers(rng, 1, 3, 2)
    x, pads = tensor(b, rng, kind, 2, 4, 6, 8), np.array([[2, 0], [1, 5]], np.int32)
    batched = b.SPACE_TO_BATCH_ND(x, ints(*blocks), pads)
    line = b.SPACE_TO_BATCH_ND(tensor(b, rng, kind, 2, 7, 3), ints(4), ints(0, 1)[None])
    check(
        b,
        *(batched, b.BATCH_TO_SPACE_ND(batched, ints(*blocks), pads[::-1] // 2)),
        *(line, b.BATCH_TO_SPACE_ND(line, ints(4), ints(1, 2)[None])),
        *(b.DEPTH_TO_SPACE(x, blockSize=2), b.SPACE_TO_DEPTH(x, blockSize=2)),
    )


@pytest.mark.seeds(1)
@KINDS
@SETTINGS
def test_padding_and_slice(rng, kind, setting):
    b, shape = Builder(), integers(rng, 3, 6, rng.integers(1, 4))
    x, pads = tensor(b, rng, kind, *shape), setting(b, rng.integers(0, 3, (len(shape), 2), np.int32))
    starts, lengths = integers(rng, 0, 1, len(shape)), [pick(rng, [-1, 1, 2]) for _ in shape]
    corner = setting(b, ints(*integers(rng, -1, 6, len(shape))))
    check(
        b,
        b.PAD(x, pads),
        b.PADV2(x, pads, tensor(b, rng, kind, 1)),
        *(b.MIRROR_PAD(x, pads, mode=mode) for mode in range(2)),
        b.SLICE(x, setting(b, ints(*starts)), setting(b, ints(*lengths))),
        b.DYNAMIC_UPDATE_SLICE(x, tensor(b, rng, kind, *[2] * len(shape)), corner),
    )


@pytest.mark.seeds(5)
@SETTINGS
def test_strided_slice(rng, setting):
    b, count = Builder(), rng.integers(1, 4)
    x, roles = tensor(b, rng, "float", 5, 4, 6, 3, free=[0]), rng.choice(["range", "range", "new", "shrink"], count)
    roles = [*roles[:1], *["ellipsis"] * rng.integers(2), *roles[1:]]
    starts = [rng.integers(-3, 3) if role == "shrink" else rng.integers(-7, 8) for role in roles]
    steps = [pick(rng, [1, 1, 2, -1, -2]) if role == "range" else 1 for role in roles]
    ends = [start + step * rng.integers(1, 5) for start, step in zip(starts, steps, strict=True)]

    def mask(wanted, chance=1.0):
        return sum(1 << entry for entry, role in enumerate(roles) if role == wanted and rng.random() < chance)

    b.STRIDED_SLICE(
        x,
        *(setting(b, ints(*values)) for values in (starts, ends, steps)),
        beginMask=mask("range", 0.3),
        endMask=mask("range", 0.3),
        ellipsisMask=mask("ellipsis"),
        newAxisMask=mask("new"),
        shrinkAxisMask=mask("shrink"),
    )
    check(b)


@SETTINGS
def test_going_backwards_from_before_the_start_gives_nothing(rng, setting):
    b = Builder()
    b.STRIDED_SLICE(tensor(b, rng, "float", 4), setting(b, ints(-5)), ints(-9), ints(-1))
    assert [y.shape for session in sessions(check(b)) for y in session.run(b.feed).values()] == [(0,), (0,)]


def test_strided_slice_whose_ends_are_offsets(rng):
    b = Builder()
    b.STRIDED_SLICE(tensor(b, rng, "float", 9, 5), b.input(ints(3, 1)), ints(4, 2), ints(1, 1), offset=True)
    check(b)


@pytest.mark.seeds(1)
@KINDS
def test_gathering(rng, kind):
    b, ways = Builder(), [(0, 0), (-1, 0), (1, 1), (2, 1), (3, -1)]
    x = tensor(b, rng, kind, 3, 4, 5, 6)
    indices = b.input(rng.integers(0, 3, (3, 4, 2), pick(rng, [np.int32, np.int64])))
    check(
        b,
        *(b.GATHER(x, indices, axis=axis, batchDims=batch) for axis, batch in ways),
        b.GATHER_ND(x, indices),
        *b.TOPK_V2(x, np.int32(3), dtype=[b.types[x][0], np.int32]),
        b.ARG_MAX(x, np.int32(rng.integers(-4, 4)), dtype=np.int64, outputType=4),
        b.ARG_MIN(x, ints(rng.integers(4)), dtype=np.int32, outputType=2),
    )


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_its_axis_is_an_error(rng, index):
    b = Builder()
    b.GATHER(tensor(b, rng, "float", 3, 2), b.input(ints(0, index)))
    for session in sessions(loaded(b.content())):
        with pytest.raises(opsmith.Error, match="index"):
            session.run(b.feed)


def test_embedding_lookup(rng):
    b = Builder()
    rows, table = b.input(rng.integers(0, 7, 5, np.int32)), uniform(rng, np.int8, 7, 4)
    tables = normal(rng, 7, 2, 3), b.constant(table, (0.02, 0)), b.constant(table, (rng.random(7) + 0.1, 0))
    check(b, *(b.EMBEDDING_LOOKUP(rows, table, dtype=np.float32) for table in tables))


@pytest.mark.seeds(1)
def test_scattering_and_searching(rng):
    b, floats = Builder(), {"dtype": np.float32}
    numbers, places = b.input(rng.integers(-1, 4, 6, np.int32)), b.input(rng.integers(0, 3, (6, 2), np.int32))
    x = b.input(normal(rng, 6, 4))
    check(
        b,
        b.SCATTER_ND(places, x, ints(3, 5, 4), **floats),
        b.SPARSE_TO_DENSE(b.input(ints(1, 4)), ints(6), normal(rng, 2), np.float32(-1), **floats),
        b.ONE_HOT(places, np.int32(4), np.float32(5), np.float32(-1), axis=rng.integers(-1, 3), **floats),
        b.WHERE(places, dtype=np.int64),
        *b.UNIQUE(numbers, dtype=[np.int32, np.int32]),
        *(b.node(f"UNSORTED_SEGMENT_{name}", x, numbers, np.int32(5)) for name in ("SUM", "PROD", "MAX", "MIN")),
        b.SEGMENT_SUM(x, b.input(ints(0, 0, 1, 2, 2, 2))),
        b.REVERSE_SEQUENCE(x, b.input(ints(6, 0, 3, 1)), seqDim=0, batchDim=1),
        b.MATRIX_DIAG(x),
        b.MATRIX_SET_DIAG(x, normal(rng, 4)),
    )


@SETTINGS
def test_generators(setting):
    b = Builder()
    check(
        b,
        b.FILL(setting(b, ints(2, 3)), b.input(np.float32(1.5)), dtype=np.float32),
        b.RANGE(*(setting(b, np.int32(number)) for number in (9, -2, -3))),
        b.RANGE(*(setting(b, np.float32(number)) for number in (0.5, 3, 0.75))),
        b.BROADCAST_ARGS(setting(b, ints(4, 1, 2)), b.input(ints(3, 1))),
    )


@pytest.mark.seeds(2)
@SETTINGS
def test_reductions(rng, setting):
    b, shape = Builder(), integers(rng, 1, 4, rng.integers(1, 4))
    x, flags = b.input(normal(rng, *shape)), b.input(rng.random(shape) < 0.7)
    axes = setting(b, ints(*rng.permutation(len(shape))[: rng.integers(1, 3)] - len(shape) * rng.integers(2)))
    keep = pick(rng, [False, True])
    check(
        b,
        *(b.node(kind, x, axes, keepDims=keep) for kind in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")),
        *(b.node(kind, flags, axes, keepDims=keep) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
        b.SUM(x, ints(0, 0)),
        b.CUMSUM(x, np.int32(-1), exclusive=pick(rng, [False, True]), reverse=keep),
    )
