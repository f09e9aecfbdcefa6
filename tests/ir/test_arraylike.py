import numpy as np
import pytest

from opsmith import Error
from tests.support import assert_close, graph_of, native, normal

ROW = np.float32([0.5, 1, 1.5, 2])
EXPRESSIONS = [
    *["x[1]", "x[-1, -2, 0]", "x[..., ::-2]", "x[None, :, 1:, None]", "x[0, ..., None, np.int64(2)]", "x[:, 3:]"],
    *["x[()]", "x[x.shape[0] - 1]", "x[: x.shape[0] // 2]", "x[-2::-1]"],
    *["x.T", "x.transpose(1, -1, 0)", "x.transpose((2, 0, 1))", "x.swapaxes(-1, 0)"],
    *["x.reshape(-1, 6)", "x.reshape((x.shape[0], -1))", "x * x.ndim", "(x * 9).astype(np.int32)"],
    *["x**2", "x**3", "abs(x) ** 0.5", "2**x", "ROW**x", "ROW - x", "ROW / x", "np.float32(2) * x", "ROW @ x[0].T"],
    *["x < 0", "0.5 <= x", "ROW > x", "x >= ROW", "(x > 0) & ~(x > 1) | (x < -1)"],
]


@pytest.mark.parametrize("free", [None, {(0, 0): "batch"}], ids=["fixed", "free"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_numpy(rng, expression, free):
    function, x = eval(f"lambda x: {expression}"), normal(rng, 2, 3, 4)
    assert_close(native(graph_of(function, x, free=free))(x), np.asarray(function(x)))


def test_an_index_on_a_free_axis_is_checked_when_the_model_runs(rng):
    x = normal(rng, 2, 3)
    with pytest.raises(Error, match="batch = 2"):
        native(graph_of(lambda x: x[2], x, free={(0, 0): "batch"}))(x)


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("x if x > 0 else -x", "a Python `if`"),
        ("len(x)", r"use \.shape\[0\]"),
        ("[*x]", "a Python loop"),
        ("float(x)", "a Python number"),
        ("x == 0", "ops.equal"),
        ("x != 0", "ops.equal"),
        ("np.exp(x)", "NumPy's exp cannot take it; use opsmith.ops.exp"),
        ("np.concatenate([x, x])", "NumPy's concatenate"),
        ("np.asarray(x)", "NumPy"),
        ("ROW.copy().__iadd__(x)", "in place"),
        ("x[4]", "index 4 is out of range for axis 0"),
        ("x[0, 0]", "has 1 axes, but the index has 2"),
        ("x[..., ...]", "only one"),
        ("x[[0, 1]]", "ops.gather"),
        ("x[True]", "not bool"),
        ("x[::0]", "step cannot be 0"),
    ],
)
def test_misuse(expression, complaint):
    with pytest.raises(Error, match=complaint):
        graph_of(eval(f"lambda x: {expression}"), ROW)
