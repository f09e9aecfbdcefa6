import gguf
import ml_dtypes
import numpy as np
import pytest

import opsmith
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded, encoding_named

WRITABLE = [name for name, encoding in ENCODINGS.items() if encoding.encode]
BLOCKS = [name for name in WRITABLE if ENCODINGS[name].block > 1]


def kind(name):
    return gguf.GGMLQuantizationType[name.upper()]


def test_every_type_that_gguf_decodes_is_registered_with_its_sizes():
    theirs = {each.name.lower() for each in gguf.quants._type_traits} | {"f32", "f16"}
    assert theirs <= set(ENCODINGS)
    for name, encoding in ENCODINGS.items():
        assert (encoding.block, encoding.nbytes) == gguf.GGML_QUANT_SIZES[kind(name)]


@pytest.mark.parametrize("name", ENCODINGS)
def test_any_bytes_decode_as_the_gguf_package_decodes_them(name, rng):
    """For the types that the package decodes for us, test_encodings_against_llama_cpp.py is the real check."""
    encoding, shape = ENCODINGS[name], (3, 47, 512)  # more than a slab
    raw = rng.integers(0, 256, encoding.raw_shape(shape), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(raw, kind(name))
    np.testing.assert_array_equal(Encoded(encoding, shape, raw).decoded(), expected, strict=True)


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_0"])
@pytest.mark.parametrize("through", [np.float32, ml_dtypes.bfloat16], ids=["fine", "with ties"])
def test_the_customary_roundings_are_matched_to_the_bit(name, through, rng):
    values = rng.standard_t(4, (300, 256)).astype(through).astype(np.float32)
    values[0] = 0
    expected = gguf.quantize(values, kind(name)).view(np.uint8)
    np.testing.assert_array_equal(Encoded.of(values, ENCODINGS[name]).raw, expected)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(
    "row",
    [np.zeros(256), np.full(256, 3.0), np.full(256, -3.0), np.linspace(5, 6, 256), np.eye(256)[77] * -900],
    ids=["zeros", "constant", "negative", "positive", "spike"],
)
def test_awkward_rows_survive(name, row):
    decoded = gguf.dequantize(Encoded.of(row, ENCODINGS[name]).raw, kind(name))
    np.testing.assert_allclose(decoded, row, atol=np.abs(row).max() / 16)


@pytest.mark.parametrize("name", BLOCKS)
def test_values_too_small_for_a_scale_become_zeros(name):
    assert not Encoded.of(np.linspace(-1e-42, 2e-42, 256), ENCODINGS[name]).decoded().any()


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(("value", "message"), [(np.nan, "nan cannot be"), (np.inf, "inf cannot be"), (1e12, "large")])
def test_values_that_cannot_be_stored_are_refused(name, value, message):
    with pytest.raises(opsmith.Error, match=message):
        Encoded.of(np.append(np.ones(255), value), ENCODINGS[name])


def test_f16_does_not_overflow_silently():
    with pytest.raises(opsmith.Error, match="70000 is too large for f16"):
        Encoded.of(np.array([1, 7e4]), ENCODINGS["f16"])


@pytest.mark.parametrize(("source", "target"), [("bf16", "q4_k"), ("q6_k", "q4_0"), ("q8_0", "q6_k"), ("q4_k", "f16")])
def test_conversion_waits_until_the_bytes_are_needed(source, target, rng):
    first, reads = Encoded.of(rng.normal(size=(2, 70, 512)), ENCODINGS[source]), []
    lazy = Encoded(first.encoding, first.shape, lambda: reads.append(1) or first.raw).converted(ENCODINGS[target])
    expected = Encoded.of(first.decoded(), ENCODINGS[target]).raw
    assert (lazy.nbytes, reads) == (expected.size, [])
    np.testing.assert_array_equal(lazy.raw, expected)
    assert lazy.read() is lazy.raw
    assert reads == [1]


def test_mistakes_are_named():
    with pytest.raises(opsmith.Error, match="rows of 576 values do not divide into q4_k's blocks of 256"):
        Encoded.of(np.ones((4, 576)), encoding_named("Q4_K"))
    with pytest.raises(opsmith.Error, match=r"stored as uint8 \(2, 18\), not as uint8 \(2, 17\)"):
        Encoded(ENCODINGS["q4_0"], (2, 32), np.zeros((2, 17), np.uint8))
    with pytest.raises(opsmith.Error, match="q2_k can be read but not written"):
        Encoded.of(np.ones(256), ENCODINGS["q2_k"])
    with pytest.raises(opsmith.Error, match=r"unknown weight type 'q9'; these are known: f32, f16"):
        encoding_named("q9")
