"""The cache's operators are no functions in `ops`, so the checks of all operators do not reach them."""

import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir.graph import Graph, numbered
from opsmith.ops.kv_cache import BLOCK, AppendToCache, AttendToCache
from opsmith.tools.checker.cases import Case, Template

TEMPLATES = [Template.of(cls, example, "") for cls in (AppendToCache, AttendToCache) for example in cls.examples]


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("template", TEMPLATES, ids=lambda it: f"{it.op.kind}-{it.dtype}")
@pytest.mark.parametrize("tokens", [1, 35])
def test_examples_with_fixed_sizes_and_outside_a_session(template, tokens):
    case = Case(template, {"n": 300, "m": tokens})
    node = case.node()
    graph = Graph(numbered(node.inputs), numbered(node.outputs))
    native, plain = (opsmith.compile(graph, backends=[it])(*case.arrays) for it in (CpuBackend(checked=True), "ref"))
    np.testing.assert_allclose(native, plain, atol=2e-5)


def test_the_layout_that_saved_files_rely_on():
    k, v = np.float32([[[127, -63.5]], [[0, 0]]]), np.float32([[[1, 2]], [[3, 4]]])
    plain = AppendToCache(dtype="float16", length=0).reference(np.empty((0, 1, 2, 2 * BLOCK), np.float16), k, v)
    assert plain[0, 0, 0, [0, 1, BLOCK]].tolist() == [127, 0, -63.5]
    assert plain[0, 0, 1, :5].tolist() == [1, 2, 3, 4, 0]
    with np.errstate(invalid="ignore"):
        coded = AppendToCache(dtype="int8", length=0).reference(np.empty((0, 1, 2, 4 * BLOCK), np.int8), k, v)
    # The first scale is 1 + 1/128, which is 0x3F81.
    assert coded[0, 0, 0].reshape(4, BLOCK)[:, :2].T.tolist() == [[126, -63, 0x81 - 256, 0x3F], [0, 0, 0, 0]]
