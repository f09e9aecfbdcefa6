"""The layers of decoders, in sessions, against PyTorch."""

import itertools

import numpy as np
import pytest

import opsmith
from opsmith import TensorType, nn
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.codegen import llvm

torch = pytest.importorskip("torch")

# The int8 cache rounds each value by up to 1/254 of its row's largest; float16 is compared with rounded operands.
TOLERANCES = {"float32": 2e-5, "float16": 2e-5, "int8": 6e-2}


def compiled(module, types, capacity=700, backend=None, threads=1):
    graph = module.graph(
        {name: TensorType("float32", shape) for name, shape in zip("qkv", types, strict=False)}, capacity=capacity
    )
    return opsmith.compile(graph, backends=[backend or CpuBackend(checked=True)], threads=threads)


def attending(heads, shared, size, queries="n", **options):
    arguments = {name: options.pop(name) for name in ("capacity", "backend", "threads") if name in options}
    types = [(queries, heads, size), ("n", shared, size), ("n", shared, size)]
    return compiled(nn.CachedAttention(**options), types, **arguments)


def operands(tokens, heads, shared, size, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((tokens, count, size), np.float32) for count in (heads, shared, shared)]


def expected(q, k, v, dtype="float16", window=None, softcap=0.0, scale=None):
    if dtype == "float16":
        k, v = k.astype(dtype), v.astype(dtype)
    q, k, v = (torch.from_numpy(x).double().transpose(0, 1) for x in (q, k, v))
    back = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    seen = (back >= 0) & (back < (window or len(back)))
    if not softcap:
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)
        return y.transpose(0, 1).numpy()
    k, v = (x.repeat_interleave(len(q) // len(k), 0) for x in (k, v))
    scores = softcap * torch.tanh(q @ k.mT * scale / softcap)
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v).transpose(0, 1).numpy()


def fed(session, arrays, chunks):
    bounds = itertools.pairwise(itertools.accumulate(chunks, initial=0))
    return np.concatenate([session(*(x[start:stop] for x in arrays)) for start, stop in bounds])


@pytest.fixture(scope="module")
def grouped():
    return attending(6, 2, 24)


@pytest.mark.parametrize("chunks", [[600], [1] * 600, [31, 1, 0, 1, 2, 221, 1, 255, 1, 87]], ids=len)
def test_whole_prompts_chunks_and_single_tokens_agree(grouped, chunks):
    arrays = operands(600, 6, 2, 24)
    np.testing.assert_allclose(fed(grouped.session(), arrays, chunks), expected(*arrays), atol=2e-5)


CHUNKS = [1, 1, 40, 1, 3, 250, 1, 1, 230, 1]
WAYS = [
    (9, 3, 64, {"dtype": "int8"}),
    (7, 1, 19, {"dtype": "float32", "window": 45, "softcap": 2.0, "scale": 0.4}),
    *(
        pytest.param(*way, marks=pytest.mark.sampled(0.1))
        for way in [
            (2, 2, 80, {"window": 300}),
            (8, 2, 128, {}),
            (4, 2, 3, {"dtype": "int8", "window": 1}),
            (16, 1, 256, {"scale": 0.05}),
            (5, 1, 8, {"dtype": "float32", "window": 32}),
        ]
    ),
]


@pytest.mark.parametrize(("heads", "shared", "size", "options"), WAYS)
@pytest.mark.parametrize("backend", [None, "ref"])
def test_heads_windows_and_cache_types(heads, shared, size, options, backend):
    arrays, model = (
        operands(sum(CHUNKS), heads, shared, size),
        attending(heads, shared, size, backend=backend, **options),
    )
    tolerance = TOLERANCES[options.get("dtype", "float16")]
    np.testing.assert_allclose(fed(model.session(), arrays, CHUNKS), expected(*arrays, **options), atol=tolerance)


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("target", [target.name for target in llvm.host_targets()])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_every_target_agrees_with_ref(target, dtype):
    arrays, results = operands(sum(CHUNKS), 4, 1, 20), []
    for backend in CpuBackend(target), "ref":
        results.append(fed(attending(4, 1, 20, backend=backend, dtype=dtype, window=290).session(), arrays, CHUNKS))
    np.testing.assert_allclose(*results, atol=2e-5)


def test_results_do_not_depend_on_the_thread_count():
    arrays = operands(sum(CHUNKS), 6, 2, 24)
    one, three = (fed(attending(6, 2, 24, threads=count).session(), arrays, CHUNKS) for count in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("way", [(6, 2, 24, "float16"), (9, 3, 64, "int8")])
@pytest.mark.parametrize("kept", [0, 5, 270])
def test_what_was_truncated_or_reset_is_never_attended(way, kept):
    model = attending(*way[:3], dtype=way[3])
    arrays, chunks = operands(kept + 12, *way[:3]), [1, 1, 9, 1]
    early, late = [x[:kept] for x in arrays], [x[kept:] for x in arrays]
    clean, used = model.session(), model.session()
    for session in clean, used:
        session(*early)
    assert np.isnan(used(*(np.full((300, *x.shape[1:]), np.nan, np.float32) for x in arrays))).all()
    used.truncate(kept) if kept else used.reset()
    result = fed(used, late, chunks)
    assert np.isfinite(result).all()
    np.testing.assert_array_equal(result, fed(clean, late, chunks))


@pytest.mark.parametrize("queries", [1, "m"])
def test_fewer_queries_are_those_of_the_last_tokens(queries):
    (q, k, v), count = operands(70, 2, 1, 8), 1 if queries == 1 else 5
    session = attending(2, 1, 8, queries).session()
    session(q[:count], k[:30], v[:30])
    np.testing.assert_allclose(session(q[-count:], k[30:], v[30:]), expected(q, k, v)[-count:], atol=2e-5)


def test_without_a_capacity_it_is_plain_causal_attention():
    arrays, layer = operands(9, 4, 2, 8), nn.CachedAttention(window=4)
    wanted = expected(*arrays, dtype="float32", window=4)
    np.testing.assert_allclose(layer(*arrays), wanted, atol=2e-5)
    model = compiled(layer, [x.shape for x in arrays], capacity=None, backend="ref")
    np.testing.assert_allclose(model(*arrays), wanted, atol=2e-5)


@pytest.mark.parametrize(
    ("shapes", "options", "complaint"),
    [
        ([(1, 3, 8), (1, 2, 8), (1, 2, 8)], {}, "3 heads of the queries must be a multiple of the 2"),
        ([(1, 2, 8), (1, 2, 4), (1, 2, 4)], {}, r"for float32\[1, 2, 8\] must be"),
        ([(1, 2, 8), (1, 2, 8), (1, 2, 4)], {}, "keys and values must be alike"),
        ([(1, 16)] * 3, {}, r"must be \(tokens, heads, size\), but is \[1, 16\]"),
        ([(1, "h", 8)] * 3, {}, "needs fixed heads"),
        ([(1, 2, 8)] * 3, {"window": 0}, "from 1 up, or None, not 0"),
        ([(1, 2, 8)] * 3, {"dtype": "q8"}, "float16, int8, float32, not 'q8'"),
    ],
)
def test_bad_attention_is_refused(shapes, options, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        compiled(nn.CachedAttention(**options), shapes)


def turned(x, start, frequencies, adjacent, factor):
    """As complex numbers, in float64."""
    x, width = torch.from_numpy(x).double(), 2 * len(frequencies)
    angles = torch.arange(start, start + len(x)).double()[:, None, None] * torch.from_numpy(frequencies)
    parts = (x[..., 0:width:2], x[..., 1:width:2]) if adjacent else x[..., :width].chunk(2, -1)
    result = torch.complex(*parts) * torch.polar(torch.full_like(angles, factor), angles)
    pairs = torch.view_as_real(result).flatten(-2) if adjacent else torch.cat([result.real, result.imag], -1)
    return torch.cat([pairs, x[..., width:]], -1).numpy()


@pytest.mark.parametrize(("adjacent", "pairs", "factor"), [(False, 10, 1.0), (True, 9, 1.2)])
@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_rotation_goes_on_from_the_length_and_stays_accurate(adjacent, pairs, factor, backend):
    frequencies = 500_000.0 ** -(np.arange(pairs) / pairs)
    layer, x = nn.Rotary(frequencies, adjacent=adjacent, factor=factor), operands(5, 1, 1, 20)[0]
    session = compiled(layer, [("n", 1, 20)], capacity=400_000, backend=backend).session()
    np.testing.assert_allclose(layer(x), turned(x, 0, frequencies, adjacent, factor), atol=2e-6)
    for skipped in 0, 0, 300_000:
        session(np.zeros((skipped, 1, 20), np.float32))
        wanted = turned(x, session.length, frequencies, adjacent, factor)
        np.testing.assert_allclose(session(x), wanted, atol=2e-6)


class Twice(nn.Module):
    def __init__(self):
        self.turns = [nn.Rotary([1.0, 0.1]) for _ in range(2)]
        self.attention = nn.CachedAttention(dtype="int8")

    def forward(self, x):
        for turn in self.turns:
            x = self.attention(turn(x), turn(x), x)
        return x, nn.positions(x)


def test_each_call_of_a_layer_has_a_cache_and_all_share_one_table_of_angles():
    graph = Twice().graph({"x": TensorType("float32", ("n", 2, 4))}, capacity=50)
    assert list(graph.state) == ["positions", "attention/cache", "attention/cache_1"]
    assert [node.op.kind for node in graph.nodes].count("Cos") == 1


@pytest.mark.parametrize("suffix", [".osm", ".json"])
@pytest.mark.parametrize("cuts", [{}, {"inputs": {"x": (3, 2, 4)}}, {"outputs": ["output_0"]}], ids=len)
def test_a_saved_graph_keeps_its_cache(tmp_path, suffix, cuts):
    graph, x = Twice().graph({"x": TensorType("float32", ("n", 2, 4))}, capacity=50), operands(6, 2, 2, 4)[0]
    opsmith.save(graph, path := tmp_path / f"model{suffix}")
    first, second = (opsmith.compile(it, backends=["ref"]).session() for it in (graph, opsmith.load(path, **cuts)))
    for part in x[:3], x[3:]:
        wanted, result = first.run({"x": part}), second.run({"x": part})
        np.testing.assert_array_equal(result["output_0"], wanted["output_0"])
    assert (second.length, second.capacity, wanted["output_1"].tolist()) == (6, 50, [3, 4, 5])
