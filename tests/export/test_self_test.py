import numpy as np
import pytest

import opsmith
from opsmith.export import export, targets
from opsmith.export.self_test import usual_tolerance
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.decoder_graph import decoder_graph
from tests.export.programs import parsed, run

BODY = """net_context c = {0};
    c.arena = dirty(c.arena_bytes = NET_SELF_TEST_ARENA_BYTES);
    uint8_t status = net_self_test(&c);
    EXPECT(intact(c.arena, c.arena_bytes));
    PUT(&status, 1);"""
PASSED, FAILED = b"\0", b"\6"

pytestmark = pytest.mark.linux


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize(
    ("target", "dtype", "changed", "verdict"),
    [
        ("cortex-m4", "float32", -77.01, PASSED),
        ("cortex-m4", "float32", -78, FAILED),
        ("host", "float32", -76, FAILED),
        ("host", "float32", np.nan, FAILED),
        ("host", "float16", -77, PASSED),
        ("host", "float16", 77, FAILED),
        ("host", "int32", -77, PASSED),
        ("host", "int32", -78, FAILED),
    ],
)
def test_it_notices_a_changed_weight(target, dtype, changed, verdict, tmp_path):
    builder, weight = opsmith.GraphBuilder(), np.array([5, 0, -77, 100], dtype)
    builder.output("y", builder.input("x", dtype, (1 if target != "host" else "n", 4)) * weight)
    export(builder.build(), target, tmp_path, name="net", self_test={"x": np.ones((1, 4), dtype)})
    image = (tmp_path / "net.o").read_bytes()
    stored = "float32" if dtype == "float16" else dtype
    weight, damaged = weight.astype(stored), np.array([5, 0, changed, 100], stored)
    assert weight.tobytes() in image
    (tmp_path / "net.o").write_bytes(image.replace(weight.tobytes(), damaged.tobytes(), 1))
    assert run(target, tmp_path, BODY) == verdict


def test_only_coarse_arithmetic_widens_the_tolerance(tmp_path):
    pytest.importorskip("tokenizers")
    from tests.llm.chatting import write_tiny_llama

    def tolerance(target="cortex-a76", **options):
        return usual_tolerance(decoder_graph(open_checkpoint(str(tmp_path)), **options), targets.resolve(target))

    write_tiny_llama(tmp_path)
    assert tolerance(cache="f32") == 0.001
    assert tolerance() == tolerance(quantize="f16") == 0.003
    assert tolerance("cortex-a76+fp16") == tolerance(cache="q8") == 0.03
    assert tolerance(quantize="q8_0") == 0.1


def test_it_says_how_large_an_arena_the_data_needs(tmp_path):
    graph = parsed(tmp_path, "(int64[1] n) => (int64[1] y, float[?] zeros) { y = Neg(n)  zeros = ConstantOfShape(n) }")
    export(graph, "host", tmp_path, self_test={"n": [99]})
    body = """net_context c = {0};
        int status;
        while ((status = net_self_test(&c)) == NET_ARENA_TOO_SMALL) {
            EXPECT(c.arena_needed > c.arena_bytes);
            c.arena = dirty(c.arena_bytes = c.arena_needed);
        }
        OK(status);
        EXPECT(c.arena_bytes > NET_SELF_TEST_ARENA_BYTES && intact(c.arena, c.arena_bytes));"""
    run("host", tmp_path, body)


@pytest.mark.parametrize(
    ("given", "complaint"), [({"x": np.float32([np.nan])}, "gives NaN"), ({"z": 1}, "there is no input 'z'")]
)
def test_a_useless_input_is_refused(given, complaint, tmp_path):
    builder = opsmith.GraphBuilder()
    builder.output("y", -builder.input("x", "float32", (1,)))
    with pytest.raises(opsmith.Error, match=complaint):
        export(builder.build(), "host", tmp_path, self_test=given)
