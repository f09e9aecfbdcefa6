"""PyTorch's attention, from either exporter, is fused, takes linear memory, and gives ONNX Runtime's answers."""

import numpy as np
import onnxruntime
import pytest

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from tests.support import assert_close, kernel_kinds, native, normal

torch = pytest.importorskip("torch", reason="exporting needs PyTorch")
pytest.importorskip("onnxscript", reason="exporting needs onnxscript")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)


class Spellings(torch.nn.Module):
    COUNT = 4

    def __init__(self):
        super().__init__()
        self.projection = torch.nn.Linear(24, 72)
        self.module = torch.nn.MultiheadAttention(24, 4, batch_first=True)

    def forward(self, x, kept):
        attend = torch.nn.functional.scaled_dot_product_attention
        q, k, v = self.projection(x).reshape(x.shape[0], x.shape[1], 3, 4, 6).permute(2, 0, 3, 1, 4).unbind()
        scores = (q @ k.transpose(-1, -2) * 0.4).masked_fill(~kept[:, None, None], -1e4)
        first = x[:, :5]  # the older exporter fixes this module's length
        return (
            attend(q, k, v, is_causal=True),
            attend(k, v, q, kept[:, None, None]),
            scores.softmax(-1, torch.float32).to(v.dtype) @ v,
            self.module(first, first, first, key_padding_mask=~kept[:, :5])[0],
        )


def sample(rng, batch, length, dtype):
    return {
        "x": normal(rng, batch, length, 24).astype(dtype),
        "kept": np.arange(length) <= 3 * np.arange(batch)[:, None],
    }


@pytest.mark.parametrize(
    ("dynamo", "dtype", "tolerance"), [(True, "float32", 1e-5), (False, "float32", 1e-5), (False, "float16", 4e-3)]
)
def test_spellings(rng, tmp_path, dynamo, dtype, tolerance):
    torch.manual_seed(0)
    path, axes, feed = tmp_path / "model.onnx", {0: "batch", 1: "length"}, sample(rng, 2, 7, dtype)
    free = {"dynamic_shapes": [axes] * 2} if dynamo else {"dynamic_axes": dict.fromkeys(feed, axes)}
    network, examples = Spellings().eval().to(getattr(torch, dtype)), tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(network, examples, path, input_names=list(feed), dynamo=dynamo, verbose=False, **free)

    graph = opsmith.load(path)
    kinds = kernel_kinds(graph)
    assert (kinds.count("fusedattention"), kinds.count("softmax")) == (Spellings.COUNT, 0)
    plan = CpuBackend().lower(graph).plan
    short, long = (plan.arena_bytes({"batch": 2, "length": length}, 1) for length in (1000, 8000))
    assert long <= 8 * short

    model, peer = native(graph), onnxruntime.InferenceSession(path)
    for batch, length in (1, 5), (3, 110):
        feed = sample(rng, batch, length, dtype)
        for actual, expected in zip(model.run(feed).values(), peer.run(None, feed), strict=True):
            assert_close(actual, expected, tolerance)
