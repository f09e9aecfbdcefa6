import pytest

import opsmith
from opsmith.llm.quantizing import quantized
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded


def types(shapes, to, source="bf16"):
    tensors = {
        name: Encoded(ENCODINGS[source], shape, lambda: pytest.fail("it was read")) for name, shape in shapes.items()
    }
    return [tensor.encoding.name for tensor in quantized(tensors, to).values()]


@pytest.mark.parametrize(
    ("to", "expected"),
    [("q4_0", "q4_0 q4_0 f16"), ("Q4_K", "q4_k q5_0 f16"), ("q6_k", "q6_k q8_0 f16"), ("f32", "f32 f32 f32")],
)
def test_rows_that_do_not_divide_fall_back(to, expected):
    assert types({"a.weight": (2, 4, 512), "b.weight": (4, 576), "c.weight": (4, 48)}, to) == expected.split()


def test_small_tensors_stay_float():
    shapes = {"output_norm.weight": (256,), "blk.0.ffn_gate_inp.weight": (8, 256), "position_embd.weight": (64, 256)}
    assert types(shapes, "q4_0") == ["bf16"] * 3


def test_the_output_matrix_keeps_six_bits_if_it_has_them():
    assert types({"token_embd.weight": (9, 256), "output.weight": (9, 256)}, "q4_0") == ["q4_0", "q6_k"]
    assert types({"token_embd.weight": (9, 576)}, "q4_0") == ["q8_0"]
    assert types({"token_embd.weight": (9, 256)}, "q8_0") == ["q8_0"]
    assert types({"token_embd.weight": (9, 256)}, "q4_0", source="q4_k") == ["q4_k"]


@pytest.mark.parametrize("to", ["q2_k", "int4", "", 4])
def test_other_types_are_refused(to):
    with pytest.raises(opsmith.Error, match="choose from f32, f16, bf16, q8_0, q4_0, q5_0, q4_k, q6_k"):
        quantized({}, to)
