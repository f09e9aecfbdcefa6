import pytest

import opsmith
from opsmith import nn, ops
from tests.support import assert_close, normal

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("error::opsmith.FallbackWarning")


def compare(ours, theirs, rng, inputs, shape):
    """With the same random weights, both eager and compiled once for all `inputs`."""
    for name, tensor in theirs.eval().state_dict().items():
        if tensor.is_floating_point():
            values = normal(rng, *tensor.shape) * 0.3
            tensor.copy_(torch.from_numpy(abs(values) + 0.5 if name.endswith("running_var") else values))
    ours.load(theirs.state_dict())
    model = opsmith.compile(ours.graph({"x": opsmith.TensorType(inputs[0].dtype, shape)}), backends=["cpu"])
    for x in inputs:
        expected = theirs(torch.from_numpy(x)).detach().numpy()
        assert_close(ours(torch.from_numpy(x)), expected)
        assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "shape"),
    [
        ("Linear", (5, 7), {}, (3, 5)),
        ("Linear", (5, 7, False), {}, (5,)),
        ("Conv1d", (4, 6, 3, 2, 1), {}, (4, 11)),
        ("Conv2d", (4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2), {}, (4, 7, 8)),
        ("Conv2d", (4, 4, 3), {"groups": 4, "bias": False}, (4, 5, 5)),
        ("BatchNorm2d", (3, 0.1), {}, (3, 4, 5)),
        ("LayerNorm", ((3, 5),), {}, (2, 3, 5)),
        ("LayerNorm", (5, 0.1), {"bias": False}, (5,)),
        ("RMSNorm", (9,), {}, (2, 9)),
        ("MaxPool2d", (3, 2, 1), {"ceil_mode": True}, (3, 6, 7)),
        ("AvgPool2d", (2,), {}, (3, 5, 6)),
        ("AvgPool2d", (3, 2, 1, True), {}, (3, 6, 7)),
        ("AvgPool2d", (3, 2, 1, False, False), {}, (3, 6, 7)),
        ("Flatten", (0, -2), {}, (3, 4, 5)),
    ],
)
def test_layer(rng, kind, arguments, options, shape):
    ours, theirs = (getattr(library, kind)(*arguments, **options) for library in (nn, torch.nn))
    compare(ours, theirs, rng, [normal(rng, batch, *shape) for batch in (2, 1)], ("batch", *shape))


def residual_network(library, relu):
    class Residual(library.Module):
        def __init__(self):
            super().__init__()
            self.convs = library.ModuleList(library.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2))
            self.norm = library.BatchNorm2d(8)

        def forward(self, x):
            return relu(x + self.convs[1](relu(self.norm(self.convs[0](x)))))

    stem = library.Conv2d(3, 8, 3, 2, 1), relu, library.MaxPool2d(2)
    return library.Sequential(*stem, Residual(), Residual(), library.Flatten(), library.Linear(128, 5))


def test_a_residual_network(rng):
    ours, theirs = residual_network(nn, ops.relu), residual_network(torch.nn, torch.nn.ReLU())
    compare(ours, theirs, rng, [normal(rng, batch, 3, 16, 16) for batch in (1, 3)], ("batch", 3, 16, 16))


class Attention(nn.Module):
    def __init__(self, width, heads):
        self.heads = heads
        self.in_proj_weight, self.in_proj_bias = nn.Parameter((3 * width, width)), nn.Parameter((3 * width,))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x):
        batch, length, _ = x.shape
        parts = (x @ self.in_proj_weight.T + self.in_proj_bias).reshape(batch, length, 3, self.heads, -1)
        query, key, value = (parts[:, :, n].swapaxes(1, 2) for n in range(3))
        scores = query @ key.swapaxes(-1, -2) * query.shape[-1] ** -0.5
        positions = ops.arange(length)
        scores = ops.where(positions[:, None] >= positions, scores, float("-inf"))
        return self.out_proj((ops.softmax(scores) @ value).swapaxes(1, 2).reshape(x.shape))


class Transformer(nn.Module):
    def __init__(self):
        self.self_attn, self.norm1, self.norm2 = Attention(16, 2), nn.LayerNorm(16), nn.LayerNorm(16)
        self.linear1, self.linear2 = nn.Linear(16, 24), nn.Linear(24, 16)

    def forward(self, x):
        x = x + self.self_attn(self.norm1(x))
        return x + self.linear2(ops.gelu(self.linear1(self.norm2(x))))


class TorchTransformer(torch.nn.TransformerEncoderLayer):
    def __init__(self):
        super().__init__(16, 2, 24, activation="gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        return super().forward(x, torch.nn.Transformer.generate_square_subsequent_mask(x.shape[1]))


def test_a_causal_transformer_with_a_free_batch_and_length(rng):
    ours = nn.Sequential(nn.Embedding(11, 16), Transformer(), nn.RMSNorm(16))
    theirs = torch.nn.Sequential(torch.nn.Embedding(11, 16), TorchTransformer(), torch.nn.RMSNorm(16))
    compare(ours, theirs, rng, [rng.integers(0, 11, shape) for shape in [(2, 7), (1, 1)]], ("batch", "length"))
