import numpy as np
import pytest
from onnx import TensorProto

from tests.formats.models import Builder, check, floats, ints, kinds, normal, positive, single

X = 3 * normal(2, 3, 5)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        *[(kind, {}) for kind in ("Selu", "Celu", "Softsign", "Mish", "ThresholdedRelu", "LeakyRelu", "HardSigmoid")],
        *[(kind, {"alpha": 0.7}) for kind in ("Celu", "ThresholdedRelu", "Elu")],
        ("Selu", {"alpha": 0.7, "gamma": 2.0}),
        ("Gelu", {"approximate": "tanh"}),
    ],
)
def test_activations(kind, attributes):
    check(single(kind, X, **attributes))


@pytest.mark.parametrize("alpha", [1.0, 0.5])
def test_swish(alpha):
    check(single("Swish", X, opset=24, alpha=alpha), expected=[X / (1 + np.exp(-alpha * X))])


@pytest.mark.parametrize("attributes", [{"min": -1.0}, {"min": 0.0, "max": 2.0}])
def test_clip_by_attributes(attributes):
    check(single("Clip", X, opset=10, **attributes))


@pytest.mark.parametrize("bounds", [(-1, None), (None, 2), (0, 2), (2, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_clip_by_constants(bounds, dtype):
    graph = check(single("Clip", X.astype(dtype), *(None if bound is None else dtype(bound) for bound in bounds)))
    assert ("Clip" in kinds(graph)) == (dtype is np.float32)


def test_clip_by_a_bound_given_at_run_time():
    builder = Builder()
    builder.Clip(builder.input(X), np.float32(-1), builder.input(np.array(0.5, np.float32)))
    check(builder)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 0.5, -0.5, -1, 0, 1.7, 7])
def test_pow_by_a_constant(exponent):
    graph = check(single("Pow", positive(3, 5), floats(exponent).reshape(1, 1, 1)))
    assert ("Pow" in kinds(graph)) == (exponent in (0, 1.7, 7))


def test_pow_of_mixed_types():
    check(single("Pow", X, ints(0, 1, 2, 3, 2)))


def test_pow_of_integers_is_exact():
    check(single("Pow", ints(3, -7), np.int64(21)), expected=[ints(3**21, (-7) ** 21)])


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize("others", [[], [normal(3, 1), normal(5)]], ids=["one", "three"])
def test_any_number_of_operands(kind, others):
    check(single(kind, X, *others))


@pytest.mark.parametrize("code", [TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT])
def test_cast(code):
    check(single("Cast", X.round(), to=code, saturate=1))


def test_cast_like():
    check(single("CastLike", X, ints(0)), expected=[X.astype(np.int64)])


@pytest.mark.parametrize(
    ("a", "b", "c", "attributes"),
    [
        ((3, 5), (5, 4), None, {}),
        ((3, 5), (4, 5), (4,), {"transB": 1}),
        ((5, 3), (5, 4), (3, 1), {"transA": 1, "alpha": 0.5, "beta": -2.0}),
        ((5, 3), (4, 5), (), {"transA": 1, "transB": 1}),
    ],
)
def test_gemm(a, b, c, attributes):
    check(single("Gemm", normal(*a), normal(*b), None if c is None else normal(*c), **attributes))


def test_gemm_leaves_out_c_when_beta_is_zero():
    a, b = normal(3, 5), normal(5, 4)
    check(single("Gemm", a, b, floats(np.nan), beta=0.0), expected=[a @ b])


def test_gemm_takes_leading_axes_from_opset_29():
    b = normal(3, 4)
    check(single("Gemm", X, b, opset=29, transA=1), expected=[X.swapaxes(1, 2) @ b])


def test_matmul_broadcasts():
    check(single("MatMul", X, normal(4, 1, 5, 2)))


@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": -1}])
def test_softmax_means_what_its_opset_says(kind, opset, attributes):
    check(single(kind, X, opset=opset, shape=("n", 3, 5), **attributes))


def test_old_softmax_over_one_axis_needs_no_reshape():
    assert kinds(check(single("Softmax", normal(2, 7, 1, 1), opset=9))) == ["Softmax"]
