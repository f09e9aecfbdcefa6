"""Arithmetic that an exported object does in its own way."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.export import export
from tests.export.programs import run, split, tool

pytestmark = pytest.mark.linux


def results(target, folder, function, x, like, cpu="max"):
    builder = opsmith.GraphBuilder()
    builder.output("y", function(builder.input("x", x.dtype, x.shape)))
    export(builder.build(), target, folder, name="net")
    body = """net_context c = {0};
        c.arena = dirty(c.arena_bytes = NET_ARENA_BYTES);
        void *x = dirty(NET_INPUT0_BYTES), *y = dirty(NET_OUTPUT0_BYTES);
        GET(x, NET_INPUT0_BYTES); OK(net_run(&c, x, y)); PUT(y, NET_OUTPUT0_BYTES);"""
    return split(run(target, folder, body, x, cpu=cpu), [like])[0]


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["host", "x86-64", "cortex-a53", "cortex-m4", "cortex-m55"])
def test_a_remainder_of_floats_is_exact(target, dtype, rng, tmp_path):
    limits = np.finfo(dtype)
    edges = np.array([0, limits.smallest_subnormal, limits.tiny, 0.1, 1, 3, 6, limits.max, np.inf, np.nan], dtype)
    pairs = np.reshape(np.meshgrid([edges, -edges], [edges, -edges]), (2, -1))
    x = np.hstack([pairs, np.frombuffer(rng.bytes(2 * 1001 * edges.itemsize), dtype).reshape(2, -1)])
    with np.errstate(invalid="ignore"):
        expected = np.fmod(*x)
    actual = results(target, tmp_path, lambda x: ops.mod(x[0], x[1], fmod=True), x, expected)
    np.testing.assert_array_equal(actual, expected)
    assert ((np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)).all()


def test_the_second_level_of_x86_64_rounds_with_sse4(tmp_path):
    x = np.linspace(-4, 4, 19, dtype=np.float32)
    np.testing.assert_array_equal(results("x86-64-v2", tmp_path, ops.floor, x, x, cpu="Nehalem"), np.floor(x))
    assert b"\troundps" in tool("objdump", "-d", tmp_path / "net.o")
