import shutil

import gguf
import numpy as np
import pytest

from benchmarks.gguf_files import finish, quantized
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded

pytestmark = pytest.mark.skipif(not shutil.which("llama-quantize"), reason="llama-quantize is not on PATH")


def requantized(folder, matrices, kind):
    """What llama-quantize makes of `Encoded` matrices, given just enough of a model around them."""
    writer = gguf.GGUFWriter(folder / "in.gguf", "llama")
    writer.add_block_count(len(matrices))
    writer.add_context_length(32)
    writer.add_embedding_length(256)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    for layer, matrix in enumerate(matrices):
        stored = gguf.GGMLQuantizationType[matrix.encoding.name.upper()]
        writer.add_tensor(f"blk.{layer}.ffn_up.weight", matrix.raw, raw_dtype=stored)
    finish(writer)
    return gguf.GGUFReader(
        quantized(folder / "in.gguf", kind, folder / "out.gguf", "--allow-requantize", "--pure")
    ).tensors


def test_every_type_decodes_as_in_llama_cpp(tmp_path, rng):
    matrices = []
    for encoding in ENCODINGS.values():
        count = 4 * 256 // encoding.block
        blocks = rng.integers(0, 256, (8 * count, encoding.nbytes), np.uint8)
        values = Encoded(encoding, (len(blocks), encoding.block), blocks).decoded()
        sound = blocks[(np.abs(values) < 1e30).all(1)]  # llama-quantize refuses NaN and infinity
        matrices.append(Encoded(encoding, (4, 256), sound[:count].reshape(4, -1)))
    for ours, theirs in zip(matrices, requantized(tmp_path, matrices, "F32"), strict=True):
        assert theirs.tensor_type.name == "F32"
        np.testing.assert_allclose(ours.decoded(), theirs.data, rtol=1e-6, err_msg=ours.encoding.name)


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q5_0", "q4_k", "q6_k"])
def test_the_error_is_no_worse_than_llama_quantizes(tmp_path, name, rng):
    shape = (128, 512)
    samples = {
        "normal": rng.normal(size=shape),
        "heavy tails": rng.standard_t(3, shape),
        "uniform": rng.uniform(-1, 1, shape),
        "off centre": rng.normal(2, 1, shape),
        "uneven columns": rng.normal(size=shape) * rng.lognormal(size=shape[1]),
        "uneven groups": rng.normal(size=shape) * rng.lognormal(size=(128, 16)).repeat(32, 1),
    }
    matrices = [Encoded.of(values / 50, ENCODINGS["f32"]) for values in samples.values()]
    for label, matrix, theirs in zip(samples, matrices, requantized(tmp_path, matrices, name.upper()), strict=True):
        assert theirs.tensor_type.name == name.upper()
        our_error, their_error = (
            np.linalg.norm(gguf.dequantize(raw, theirs.tensor_type) - matrix.decoded())
            for raw in (matrix.converted(ENCODINGS[name]).raw, theirs.data)
        )
        print(name, label, our_error / their_error)
        assert our_error <= their_error, label
