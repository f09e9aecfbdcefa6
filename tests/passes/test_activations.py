from opsmith import ops
from tests.support import check, kernel_kinds, normal


def test_an_activation_fuses_with_a_transposed_convolution(rng):
    weight = normal(rng, 16, 3, 3, 16)

    def upsampled(x):
        return ops.conv_transpose(x, weight, strides=(2, 2), pads=((1, 1), (1, 1)))

    def shared(x):
        y = upsampled(x)
        return ops.leaky_relu(y), y

    x = normal(rng, 1, 5, 6, 16)
    assert "leakyrelu" not in kernel_kinds(check(lambda x: ops.leaky_relu(upsampled(x)), x))
    assert kernel_kinds(check(shared, x)).count("conv") == 1
