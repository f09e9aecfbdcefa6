import numpy as np
import pytest

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.lang.targets import TARGETS
from opsmith.ops.conv import Conv
from opsmith.ops.reduce import Sum
from opsmith.ops.softmax import Softmax
from opsmith.ops.views import Expand
from tests.support import TARGETS as RUNNABLE
from tests.support import graph_of, kernel_kinds


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("size", "channels", "stride", "kernel"),
    [(56, 64, 1, "winograd"), (14, 256, 1, "winograd"), (56, 64, 2, "conv"), (56, 4, 1, "conv"), (3, 512, 1, "conv")],
)
def test_winograd_is_used_where_it_wins(target, size, channels, stride, kernel):
    weight = np.zeros((channels, 3, 3, channels), np.float32)
    op = Conv(strides=(stride, stride), pads=[(1, 1), (1, 1)])
    graph = graph_of(lambda x: op(x, weight), opsmith.TensorType("float32", [1, size, size, channels]))
    assert kernel_kinds(graph, target) == [kernel]


def test_code_for_another_processor_is_refused_before_it_runs():
    foreign = next(name for name in TARGETS if name not in RUNNABLE)
    with pytest.raises(opsmith.Error, match=f"this processor cannot run {foreign} code"):
        opsmith.compile(graph_of(Softmax(), np.zeros(3, np.float32)), backends=[CpuBackend(foreign)])


def test_memory_that_cannot_be_had_is_an_error():
    x = np.zeros(4, np.float32)
    model = opsmith.compile(graph_of(lambda x: Sum()(Softmax()(Expand(shape=(2**55, 4))(x))), x), backends=["cpu"])
    with pytest.raises(opsmith.Error, match="could not be allocated"):
        model(x)
