"""Exported models, called from C."""

import re
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith import lang, ops
from opsmith.codegen import llvm
from opsmith.export import export, targets
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.decoder_graph import decoder_graph
from tests.export.programs import parsed, run, run_file, shared, split
from tests.support import assert_close, normal

START = "net_context c = {0}; c.arena = dirty(c.arena_bytes = NET_ARENA_BYTES);"
EVERYWHERE = pytest.mark.parametrize("target", ["host", "cortex-a76", "cortex-m4"])
RUNNABLE = [
    it for it in targets.names() if not it.startswith(("x86", "avx", "sse")) or llvm.runs_here(targets.resolve(it))
]
SOME = pytest.mark.sampled(0.3)

pytestmark = pytest.mark.linux


def reference(graph):
    return opsmith.compile(graph, backends=["ref"])


def assert_all_close(content, expected, tolerance=1e-5):
    for actual, wanted in zip(split(content, expected), expected, strict=True):
        assert_close(actual, wanted, tolerance)


def layers(rng, rows, width=24):
    builder = opsmith.GraphBuilder()
    x = builder.input("x", "float32", (rows, width))
    hidden = ops.tanh(x @ normal(rng, width, 40))
    builder.output("y", ops.softmax(hidden @ normal(rng, 40, width) + x))
    return builder.build()


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("target", RUNNABLE)
def test_a_run_stays_in_its_memory_and_refuses_bad_memory(target, tmp_path, rng):
    graph, x = layers(rng, 3), normal(rng, 3, 24)
    assert export(graph, target, tmp_path, name="net").target == target or target == "host"
    body = f"""{START}
        float *x = dirty(NET_INPUT0_BYTES), *y = dirty(NET_OUTPUT0_BYTES);
        GET(x, NET_INPUT0_BYTES);
        EXPECT(net_run(0, x, y) == NET_BAD_ARGUMENT && net_run(&c, 0, y) == NET_BAD_ARGUMENT);
        EXPECT(net_run(&c, x, (float *)((char *)y + 1)) == NET_BAD_ARGUMENT);
        net_context small = c, askew = c;
        small.arena_bytes--;
        askew.arena = (char *)c.arena + 4;
        EXPECT(net_run(&small, x, y) == NET_ARENA_TOO_SMALL && net_run(&askew, x, y) == NET_BAD_ARGUMENT);
        OK(net_run(&c, x, y));
        EXPECT(intact(c.arena, NET_ARENA_BYTES) && intact(y, NET_OUTPUT0_BYTES));
        PUT(y, NET_OUTPUT0_BYTES);"""
    assert_all_close(run(target, tmp_path, body, x), [reference(graph)(x)])


def test_inputs_and_outputs_share_a_microcontrollers_arena(tmp_path, rng):
    builder = opsmith.GraphBuilder()
    x, late = builder.input("x", "float32", (8, 64)), builder.input("late", "float32", (8, 64))
    early = ops.tanh(x @ normal(rng, 64, 2))
    builder.output("early", early)
    builder.output("y", ops.tanh(early @ normal(rng, 2, 64)) @ normal(rng, 64, 64) + late)
    graph, inputs = builder.build(), [normal(rng, 8, 64), normal(rng, 8, 64)]
    report = export(graph, "cortex-m4", tmp_path, name="net")
    assert report.arena_bytes < 4 * 2048  # the two inputs, the hidden layer and y
    body = f"""{START}
        #define AT(port) (float *)((char *)c.arena + NET_##port##_OFFSET)
        GET(AT(INPUT0), NET_INPUT0_BYTES); GET(AT(INPUT1), NET_INPUT1_BYTES);
        OK(net_run(&c, AT(INPUT0), AT(INPUT1), AT(OUTPUT0), AT(OUTPUT1)));
        PUT(AT(OUTPUT0), NET_OUTPUT0_BYTES); PUT(AT(OUTPUT1), NET_OUTPUT1_BYTES);"""
    assert_all_close(run("cortex-m4", tmp_path, body, *inputs), reference(graph)(*inputs))


@SOME
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_the_reported_stack_is_what_a_board_uses(target, tmp_path, rng):
    report = export(layers(rng, 3), target, tmp_path, name="net")
    body = f"""{START}
        float *x = dirty(NET_INPUT0_BYTES), *y = dirty(NET_OUTPUT0_BYTES);
        extern uint32_t __stack_top[];
        char *sp;
        __asm__ volatile("mov %0, sp" : "=r"(sp));
        OK(net_run(&c, x, y));
        uint32_t used = board_stack_used() - ((uintptr_t)__stack_top - (uintptr_t)sp);
        PUT(&used, 4);"""
    used = int.from_bytes(run(target, tmp_path, body), "little")
    assert used <= report.stack_bytes <= used + 96


def test_free_dimensions_are_measured_and_checked(tmp_path, rng):
    builder = opsmith.GraphBuilder()
    image = builder.input("image", "float32", ("t", "height", 6, 4))
    builder.output("y", ops.softmax(builder.name("stem", ops.conv(image, normal(rng, 5, 3, 3, 4)))))
    graph, inputs = builder.build(), [normal(rng, n, height, 6, 4) for n, height in ((2, 9), (0, 3), (1, 4))]
    export(graph, "host", tmp_path, name="net")
    body = """net_context c = {0};
        size_t sizes[][2] = {{2, 9}, {0, 3}, {1, 4}};
        for (int i = 0; i < 3; i++) {
            c.dim_t = sizes[i][0], c.dim_height = sizes[i][1];
            OK(net_measure(&c));
            size_t *s = c.output0_shape, in = c.dim_t * c.dim_height * 6 * 4 * 4, out = s[0] * s[1] * s[2] * s[3] * 4;
            c.arena = dirty(c.arena_bytes = c.arena_needed);
            float *x = dirty(in), *y = dirty(out);
            GET(x, in);
            OK(net_run(&c, x, y));
            EXPECT(intact(c.arena, c.arena_bytes) && intact(y, out));
            PUT(y, out);
        }
        c.dim_t = 1000;
        EXPECT(net_run(&c, dirty(4), dirty(4)) == NET_ARENA_TOO_SMALL);
        c.dim_t = (size_t)1 << 61;
        EXPECT(net_measure(&c) == NET_TOO_LARGE);
        c.dim_t = -1;
        EXPECT(net_measure(&c) == NET_TOO_LARGE);
        c.dim_t = c.dim_height = 1;
        EXPECT(strstr(net_message(net_measure(&c)), "'stem'"));"""
    assert_all_close(run("host", tmp_path, body, *inputs), list(map(reference(graph), inputs)))
    assert run_file("host", tmp_path / "main.c").startswith(b"y: 0.2 0.2")


@SOME
@pytest.mark.parametrize("target", ["host", "cortex-a53"])
def test_a_pool_starts_shares_the_work_and_stops(target, tmp_path, rng):
    graph, x = layers(rng, 500), normal(rng, 500, 24)
    export(graph, target, tmp_path, name="net", threads=3)
    body = f"""{START}
        static net_pool pool;
        float *x = dirty(NET_INPUT0_BYTES), *alone = dirty(NET_OUTPUT0_BYTES), *y = dirty(NET_OUTPUT0_BYTES);
        GET(x, NET_INPUT0_BYTES);
        OK(net_run(&c, x, alone));
        EXPECT(net_pool_start(&pool, 0) == NET_BAD_ARGUMENT && net_pool_start(&pool, 4) == NET_BAD_ARGUMENT);
        EXPECT(net_pool_stop(&pool) == NET_BAD_ARGUMENT);
        c.pool = &pool;
        for (int round = 0; round < 6; round++) {{
            OK(net_pool_start(&pool, round % 3 + 1));
            OK(net_run(&c, x, memset(y, 0, NET_OUTPUT0_BYTES)));
            OK(memcmp(y, alone, NET_OUTPUT0_BYTES));
            OK(net_pool_stop(&pool));
        }}
        OK(net_run(&c, x, y));
        EXPECT(intact(c.arena, NET_ARENA_BYTES));
        PUT(y, NET_OUTPUT0_BYTES);"""
    assert_all_close(run(target, tmp_path, body, x), [reference(graph)(x)])


def test_threads_run_at_once_and_share_a_pool(tmp_path, rng):
    graph, x = layers(rng, 500), normal(rng, 2, 500, 24)
    export(graph, "host", tmp_path, name="net", threads=2)
    helpers = """#include <pthread.h>
        static net_pool pool;
        typedef struct { net_context c; float x[NET_INPUT0_COUNT], y[NET_OUTPUT0_COUNT]; } job;
        static void *work(void *given) {
            job *it = given;
            for (int i = 0; i < 50; i++) if (net_run(&it->c, it->x, it->y)) abort();
            return 0;
        }"""
    body = """static job jobs[2];
        pthread_t threads[2];
        OK(net_pool_start(&pool, 2));
        for (int i = 0; i < 2; i++) {
            jobs[i].c.arena = dirty(jobs[i].c.arena_bytes = NET_ARENA_BYTES), jobs[i].c.pool = &pool;
            GET(jobs[i].x, NET_INPUT0_BYTES);
            OK(pthread_create(threads + i, 0, work, jobs + i));
        }
        OK(pthread_join(threads[0], 0));
        while (net_pool_stop(&pool)) {} /* while the other thread may be starting a run */
        OK(pthread_join(threads[1], 0));
        for (int i = 0; i < 2; i++) PUT(jobs[i].y, NET_OUTPUT0_BYTES);"""
    assert_all_close(run("host", tmp_path, body, x, helpers=helpers), list(map(reference(graph), x)))


@SOME
@EVERYWHERE
def test_a_bad_index_is_a_status_that_names_its_node(target, tmp_path):
    graph = parsed(tmp_path, "(float[3] x, int64[2] at) => (float[2] y) { [pick] y = Gather(x, at) }")
    export(graph, target, tmp_path)
    body = f"""{START}
        float x[] = {{1, 2, 3}}, y[2];
        int64_t bad[] = {{0, 3}}, good[] = {{2, 0}};
        EXPECT(strstr(net_message(net_run(&c, x, bad, y)), "Gather 'pick'"));
        OK(net_run(&c, x, good, y));
        EXPECT(y[0] == 3 && y[1] == 1);"""
    run(target, tmp_path, body)


@SOME
@EVERYWHERE
def test_loops_branches_and_sizes_from_data(target, tmp_path):
    graph = parsed(
        tmp_path,
        """(float[4] x, int64 n, bool flip) => (float[4] last, float[?, 4] all, int64[1, ?] where) {
            last, all = Loop(n, , x) <body = f (int64 i, bool go, float[4] v) => (bool on, float[4] w, float[4] row) {
                on = Identity(go)
                w = If(flip) <then_branch = a () => (float[4] p) { p = Neg(v) },
                              else_branch = b () => (float[4] q) { q = Add(v, x) }>
                row = Mul(w, w)
            }>
            where = NonZero(last)
        }""",
    )
    assert export(graph, target, tmp_path).arena_may_grow
    body = """net_context c = {0};
        float x[] = {1, 0, -2, 3}, last[4];
        const float *all;
        const int64_t *where;
        for (uint8_t flip = 0; flip < 2; flip++) {
            int64_t n = flip ? 3 : 70;
            int status, tries = 0;
            c.arena = dirty(c.arena_bytes = NET_ARENA_BYTES);
            while ((status = net_run(&c, x, &n, &flip, last, &all, &where)) == NET_ARENA_TOO_SMALL) {
                EXPECT(c.arena_needed > c.arena_bytes && intact(c.arena, c.arena_bytes) && ++tries < 50);
                c.arena = dirty(c.arena_bytes = c.arena_needed);
            }
            OK(status);
            EXPECT(tries > 0 && intact(c.arena, c.arena_bytes));
            PUT(last, 16); PUT(all, c.output1_shape[0] * 16); PUT(where, c.output2_shape[1] * 8);
        }"""
    x, model = np.float32([1, 0, -2, 3]), reference(graph)
    assert_all_close(run(target, tmp_path, body), [*model(x, 70, False), *model(x, 3, True)])


def test_the_arena_has_room_for_a_loop_of_constant_length(tmp_path):
    graph = parsed(
        tmp_path,
        """(float[40] x) => (float[?, 40] all) <int64 n = {50}> {
            last, all = Loop(n, , x) <body = f (int64 i, bool go, float[40] v) => (bool on, float[40] w, float[40] r) {
                on = Identity(go)  w = Add(v, x)  r = Neg(w)
            }>
        }""",
    )
    assert not export(graph, "cortex-m4", tmp_path, self_test=True).arena_may_grow
    run("cortex-m4", tmp_path, f"{START} OK(net_self_test(&c)); EXPECT(intact(c.arena, NET_ARENA_BYTES));")


@SOME
@pytest.mark.parametrize(
    ("node", "count"),
    [("NonZero(x)", 160 * 3), ("Unique(x)", 160), ("NonMaxSuppression(x, scores, most, overlap)", 2 * 7 * 3)],
)
def test_the_arena_has_room_for_the_greatest_count(node, count, tmp_path, rng):
    graph = parsed(
        tmp_path,
        f"""(float[1, 40, 4] x, float[1, 2, 40] scores) => (float[?] y)
            <int64[1] most = {{7}}, float overlap = {{1}}> {{
            found = {node}
            whole = Cast <to = 1> (found)
            flat = Constant <value_ints = [-1]> ()
            y = Reshape(whole, flat)
        }}""",
    )
    inputs = {"x": normal(rng, 1, 40, 4), "scores": normal(rng, 1, 2, 40)}
    assert len(reference(graph).run(inputs)["y"]) == count
    assert not export(graph, "cortex-m4", tmp_path, self_test=inputs).arena_may_grow
    run("cortex-m4", tmp_path, f"{START} OK(net_self_test(&c)); EXPECT(intact(c.arena, NET_ARENA_BYTES));")


def test_random_numbers_follow_the_seed(tmp_path):
    graph = parsed(tmp_path, "(float[8] x) => (float[8] y) { y = RandomUniformLike(x) }")
    export(graph, "host", tmp_path)
    body = f"""{START} float x[8] = {{0}}, y[3][8];
        OK(net_run(&c, x, y[0])); OK(net_run(&c, x, y[1]));
        c.seed = 0;
        OK(net_run(&c, x, y[2]));
        EXPECT(memcmp(y[0], y[1], 32) && !memcmp(y[0], y[2], 32));"""
    run("host", tmp_path, body)
    with pytest.raises(opsmith.Error, match="'y' is random"):
        export(graph, "host", tmp_path, self_test=True)


@SOME
@pytest.mark.parametrize("target", ["host", "cortex-m55"])
def test_a_streaming_model_carries_its_state(target, tmp_path, rng):
    path = shared("tflite/dtln_noise_suppression_int8.tflite")
    graph = opsmith.load(path, inputs=dict.fromkeys(opsmith.load(path).inputs, (1, 1, 257)), rounding="micro")
    frames = rng.integers(-128, 128, (4, 1, 1, 257), np.int8)
    export(graph, target, tmp_path, name="net")
    body = f"""{START}
        int8_t x[257], y[257];
        EXPECT(net_run(&c, x, y) == NET_BAD_ARGUMENT);
        c.state = dirty(NET_STATE_BYTES);
        for (int frame = 0; frame < 4; frame++) {{
            if (frame % 3 == 0) OK(net_reset(&c));
            GET(x, 257); OK(net_run(&c, x, y)); PUT(y, 257);
        }}
        EXPECT(intact(c.state, NET_STATE_BYTES) && intact(c.arena, NET_ARENA_BYTES));"""
    model = reference(graph)
    expected = [*map(model.session(), frames[:3]), model(frames[3])]
    assert (expected[1] != model(frames[1])).any()
    assert run(target, tmp_path, body, frames) == np.stack(expected).tobytes()


def test_state_grows_on_a_microcontroller_whose_inputs_lie_in_the_arena(tmp_path, rng):
    builder = opsmith.GraphBuilder(capacity=9)
    x, late = builder.input("x", "float32", (1, 64)), builder.input("late", "float32", (1, 64))
    wide = ops.tanh(builder.append("history", x) @ normal(rng, 64, 16))
    builder.output("y", ops.mean(wide, (0,), keepdims=True) @ normal(rng, 16, 64) + late)
    graph, frames = builder.build(), normal(rng, 9, 2, 1, 64)
    export(graph, "cortex-m4", tmp_path, name="net")
    body = f"""{START} c.state = dirty(NET_STATE_BYTES);
        #define AT(port) (float *)((char *)c.arena + NET_##port##_OFFSET)
        OK(net_reset(&c));
        while (c.length < NET_CAPACITY) {{
            GET(AT(INPUT0), NET_INPUT0_BYTES); GET(AT(INPUT1), NET_INPUT1_BYTES);
            OK(net_run(&c, AT(INPUT0), AT(INPUT1), AT(OUTPUT0)));
            PUT(AT(OUTPUT0), NET_OUTPUT0_BYTES);
        }}
        EXPECT(net_run(&c, AT(INPUT0), AT(INPUT1), AT(OUTPUT0)) == NET_STATE_FULL && c.length == 9);
        EXPECT(intact(c.arena, NET_ARENA_BYTES) && intact(c.state, NET_STATE_BYTES));"""
    session = reference(graph).session()
    assert_all_close(run("cortex-m4", tmp_path, body, frames), [session(*frame) for frame in frames])


@pytest.fixture
def llama(tmp_path):
    pytest.importorskip("tokenizers")
    from tests.llm.chatting import write_tiny_llama

    write_tiny_llama(tmp_path)
    return open_checkpoint(str(tmp_path))


@SOME
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("cortex-a53", {}),
        ("cortex-a710", {"quantize": "q4_0"}),
        ("x86-64", {"cache": "q8"}),
        ("cortex-m4", {"tokens": 1, "quantize": "q8_0"}),
        ("cortex-m55", {"tokens": 1}),
    ],
)
def test_a_language_model_chooses_the_desktops_tokens(target, options, llama, tmp_path):
    graph = decoder_graph(llama, context=40, **options)
    export(graph, target, tmp_path / "out", name="net", self_test=True, tolerance=1e-3)
    body = f"""net_context c = {{0}};
        static float logits[NET_OUTPUT0_COUNT], uses[NET_OUTPUT0_COUNT];
        int32_t token = 104;
        {"" if "tokens" in options else "c.dim_tokens = 1;"}
        c.arena = dirty(c.arena_bytes = 200000), c.state = dirty(NET_STATE_BYTES);
        OK(net_self_test(&c));
        while (c.length < NET_CAPACITY) {{
            OK(net_run(&c, &token, logits));
            uses[token] += 4, token = 0; /* or it would repeat itself */
            for (int i = 1; i < NET_OUTPUT0_COUNT; i++)
                if (logits[i] - uses[i] > logits[token] - uses[token]) token = i;
            PUT(&token, 4);
        }}"""
    session, tokens = opsmith.compile(graph, backends=["cpu"], threads=1).session(), [104]
    for _ in range(40):
        (logits,) = session(np.int32(tokens[-1:]))
        tokens.append(int((logits - 4 * np.bincount(tokens, minlength=len(logits))).argmax()))
    assert len(set(tokens)) > 5
    assert np.frombuffer(run(target, tmp_path / "out", body), np.int32).tolist() == tokens[1:]


@SOME
@pytest.mark.parametrize(("target", "quantize"), [("host", None), ("cortex-a76", "q8_0")])
def test_a_language_models_step_keeps_its_cache(target, quantize, llama, tmp_path):
    graph = decoder_graph(llama, context=40, quantize=quantize)
    export(graph, target, tmp_path / "out", name="net", threads=2)
    ids = np.arange(60, 101, dtype=np.int32)
    body = """net_context c = {0};
        static net_pool pool;
        int32_t ids[41];
        float *logits = dirty(NET_OUTPUT0_BYTES);
        GET(ids, sizeof ids);
        OK(net_pool_start(c.pool = &pool, 2));
        c.state = dirty(NET_STATE_BYTES);
        OK(net_reset(&c));
        size_t counts[] = {35, 1, 4, 2};
        for (int i = 0; i < 4; i++) {
            c.dim_tokens = counts[i];
            if (i == 3) {
                EXPECT(net_run(&c, ids, logits) == NET_STATE_FULL && c.length == 40);
                c.length = 10;
            }
            OK(net_measure(&c));
            c.arena = dirty(c.arena_bytes = c.arena_needed);
            OK(net_run(&c, ids + c.length, logits));
            EXPECT(intact(c.arena, c.arena_bytes) && intact(c.state, NET_STATE_BYTES));
            PUT(logits, NET_OUTPUT0_BYTES);
        }"""
    session = opsmith.compile(graph, backends=["cpu"], threads=1).session()
    expected = [session(ids[:35]), session(ids[35:36]), session(ids[36:40])]
    session.truncate(10)
    assert_all_close(run(target, tmp_path / "out", body, ids), [*expected, session(ids[10:12])], 1e-3)
    assert run_file(target, tmp_path / "out" / "main.c").startswith(b"logits: ")


def test_the_code_in_the_docs(llama, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")
    helpers = "".join(re.findall(r"^```c\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    builder = opsmith.GraphBuilder()
    builder.output("scores", -builder.input("features", "int8", (4,)))
    export(builder.build(), "host", tmp_path / "out", name="kws")
    graph = decoder_graph(llama, context=8)
    export(graph, "host", tmp_path / "out", name="chat")
    body = """int8_t features[] = {3, 1, -5, 0};
        EXPECT(classify(features) == 2);
        chat_context c = {.state = dirty(CHAT_STATE_BYTES)};
        int32_t ids[] = {7, 8, 9};
        float logits[CHAT_OUTPUT0_COUNT];
        OK(chat_reset(&c)); OK(step(&c, ids, 1, logits)); OK(step(&c, ids + 1, 2, logits));
        PUT(logits, sizeof logits);"""
    expected = opsmith.compile(graph, backends=["cpu"], threads=1)(np.int32([7, 8, 9]))
    assert_all_close(run("host", tmp_path / "out", body, helpers=helpers), [expected], 1e-3)


class Cube(opsmith.Elementwise, register=False):
    def reference(self, x):
        return x**3

    def formula(self, x):
        return x * x * x


class RunningSum(opsmith.Operator, register=False):
    def infer(self, x):
        return x

    def reference(self, x):
        return np.cumsum(x)

    def kernel(self, y, x):
        for _ in lang.grid(1):
            y[0] = x[0]
            for at in lang.loop(1, x.shape[0]):
                y[at] = y[at - 1] + x[at]


@SOME
@EVERYWHERE
def test_models_with_users_operators_link_into_one_program(target, tmp_path):
    for name, operator in ("one", Cube()), ("two", lambda x: RunningSum()(Cube()(x) + np.float32([1, 2]))):
        builder = opsmith.GraphBuilder()
        builder.output("y", operator(builder.input("x", "float32", (2,))))
        export(builder.build(), target, tmp_path, name=name, threads=1 if "-m" in target else 2, self_test=True)
    body = """one_context a = {0}; two_context b = {0};
        a.arena = b.arena = dirty(a.arena_bytes = b.arena_bytes = 1024);
        float x[] = {2, -1}, y[2], z[2];
        OK(one_run(&a, x, y)); OK(two_run(&b, y, z)); OK(one_self_test(&a)); OK(two_self_test(&b));
        EXPECT(z[0] == 513 && z[1] == 514);"""
    run(target, tmp_path, body)
