import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ops.conv import Conv
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Expand
from opsmith.ops.reduce import Sum
from opsmith.lang.targets import TARGETS
from tests.support import TARGETS as RUNNABLE
from tests.support import graph_of


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("size", "channels", "stride", "points"),
    [(56, 64, 1, 36), (56, 64, 2, 9), (56, 4, 1, 9), (3, 512, 1, 9)],
)
def test_winograd_is_used_where_it_wins(target, size, channels, stride, points):
    """The packed weights tell: a 3x3 filter has 9 points, and 36 once transformed for 4x4 tiles."""
    weight = np.zeros((96, 3, 3, channels), np.float32)
    op = Conv(strides=(stride, stride), pads=[(1, 1), (1, 1)])
    graph = graph_of(lambda x: op(x, weight), opsmith.TensorType("float32", [1, size, size, channels]))
    assert 9 * CpuBackend(target).lower(graph).plan.weight_bytes == weight.nbytes * points


def test_code_for_another_processor_is_refused_before_it_runs():
    foreign = next(name for name in TARGETS if name not in RUNNABLE)
    with pytest.raises(opsmith.Error, match=f"this processor cannot run {foreign} code"):
        opsmith.compile(graph_of(Softmax(), np.zeros(3, np.float32)), backends=[CpuBackend(foreign)])


def test_memory_that_cannot_be_had_is_an_error():
    x = np.zeros(4, np.float32)
    model = opsmith.compile(graph_of(lambda x: Sum()(Softmax()(Expand(shape=(2**55, 4))(x))), x), backends=["cpu"])
    with pytest.raises(opsmith.Error, match="could not be allocated"):
        model(x)
