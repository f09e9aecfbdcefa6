"""Runs a float and a quantized network with PyTorch's NNAPI backend, and compares them with its own CPU results."""

import torch
from torch import nn
from torch.ao import quantization
from torch.backends._nnapi.prepare import convert_model_to_nnapi


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU(), nn.Conv2d(8, 8, 1))
        self.residual = nn.quantized.FloatFunctional()
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 4 * 4, 10))

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.residual.add(x, self.block(x)))


def through_nnapi(network, x):
    return convert_model_to_nnapi(torch.jit.trace(network, x), x)


torch.manual_seed(0)
torch.set_grad_enabled(False)
torch.backends.quantized.engine = "qnnpack"
network, images = Network().eval(), torch.randn(4, 1, 3, 16, 16)
in_float = through_nnapi(network, images[0])
for image in images:
    torch.testing.assert_close(in_float(image), network(image))

whole = nn.Sequential(quantization.QuantStub(), network).eval()
whole.qconfig = quantization.get_default_qconfig("qnnpack")
quantization.prepare(whole, inplace=True)(images[:, 0])
quantize, network = quantization.convert(whole)
in_integers = through_nnapi(network, quantize(images[0]))
for image in map(quantize, images):
    actual, expected = in_integers(image), network(image)
    assert expected.int_repr().unique().numel() > 5
    torch.testing.assert_close(actual.dequantize(), expected.dequantize(), atol=1.001 * expected.q_scale(), rtol=0)
print("all match")  # Both are still alive, so PyTorch frees them while the interpreter shuts down.
