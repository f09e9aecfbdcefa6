"""Traced objects on a board and on the host, read by babeltrace2 and by our own readers."""

import re
import shutil
import struct
import subprocess
from itertools import pairwise

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.export import export
from opsmith.trace import ctf_writing
from opsmith.trace.elf import Firmware
from opsmith.trace.events import EVENTS
from opsmith.trace.losses import Losses
from opsmith.trace.outline import Outline
from opsmith.trace.reading.sources import open_streams
from tests.export import programs
from tests.on_board import boards, needs_boards
from tests.trace.test_ctf_writing import assert_babeltrace_agrees, needs_babeltrace

pytestmark = needs_boards

LAYER = 'first "\\\n层' * 20 + " " * 200 + "[1 0x1] zpl_inference_exit"
# The clock starts past 32 bits. Reading it takes 10 ns, and writing an event takes a million.
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "net.h"

static uint64_t now = 5000000000;
static uint64_t read_clock(void *user) { (void)user; return now += 10; }
static void send(void *user, const void *bytes, size_t count) {
    if (count > NET_LONGEST_EVENT) abort();
    net_trace_enter(user, (void *)send, 0);  /* as if this function were instrumented */
    fwrite(bytes, 1, count, stdout);
    now += 1000000;
    net_trace_exit(user, (void *)send, 0);
}
static opsmith_tracer tracer = {.clock = read_clock, .write = send, .user = &tracer, .thread_id = 0xfedc0b10};

int infer(opsmith_tracer *to, int32_t row) {
    static _Alignas(16) char arena[NET_ARENA_BYTES + 1];
    static float x[NET_INPUT0_COUNT], y[NET_OUTPUT0_COUNT];
    net_context context = {.arena = arena, .arena_bytes = sizeof arena, .tracer = to};
    return net_run(&context, x, &row, y);
}

void nest(int depth) {
    net_trace_enter(&tracer, (void *)nest, __builtin_return_address(0));
    if (depth) nest(depth - 1);
    if (depth) infer(&tracer, 0);
    net_trace_exit(&tracer, (void *)nest, __builtin_return_address(0));
}

int main(void) {
    int wrong = 0;
    STATEMENTS
    fflush(stdout);
    return wrong;
}
"""


def graph():
    builder = opsmith.GraphBuilder()
    x, row = builder.input("x", "float32", (4, 8)), builder.input("row", "int32", (1,))
    hidden = builder.name(LAYER, x @ np.ones((8, 16), np.float32))
    builder.output("y", ops.softmax(ops.gather(hidden, row, axis=0)))
    return builder.build()


def traced(folder, statements, target="cortex-m4", format="ctf"):
    """The events that the program sends. The bytes stay in `sent`."""
    export(graph(), target, folder, name="net", trace=format)
    (folder / "app.c").write_text(PROGRAM.replace("STATEMENTS", statements))
    sources = [folder / "app.c", folder / "net.o"]
    if target == "host":
        subprocess.run(["cc", "-Wall", "-Werror", *sources, "-o", folder / "app.elf"], check=True)
        sent = subprocess.run([folder / "app.elf"], capture_output=True, check=True, timeout=20).stdout
    else:
        sent = boards.run(target, boards.build(target, sources, folder / "app.elf", ["-Werror"]))
    return decoded(folder, sent)


def decoded(folder, sent):
    (folder / "sent").write_bytes(sent)
    [stream] = open_streams(folder / "sent", [], losses := Losses())
    records = list(stream.records())
    assert not list(losses.lines())
    return records


def words(records):
    return [record.name.removeprefix("zpl_") for record in records]


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("format", ["ctf", "text"])
@pytest.mark.parametrize("target", ["cortex-m4", "host"])
def test_a_run_gives_its_operators_inside_an_inference(target, format, tmp_path):
    statements = """
        opsmith_tracer deaf = {.clock = read_clock}, timeless = {.write = send}, *off[] = {NULL, &deaf, &timeless};
        for (int n = 0; n < 3; n++) net_trace_describe(off[n]), wrong += infer(off[n], 0);
        net_trace_describe(&tracer);
        wrong += infer(&tracer, 0);"""
    records = traced(tmp_path, statements, target, format)
    outline = Outline.of_pieces(it.fields["outline"] for it in records if it.name == "opsmith_model")
    run = [record for record in records if record.name.startswith("zpl_")]
    assert outline.name == "net" and LAYER in outline.steps[0].names
    assert words(run) == ["inference_enter", *["tflm_enter", "tflm_exit"] * 3, "inference_exit"]
    assert [(it.fields["op_idx"], it.fields["tag"]) for it in run[1:-1:2]] == [
        *enumerate(["MatMul", "Gather", "Softmax"])
    ]
    assert run[1].fields["arena_used_bytes"] >= 4 * 16 * 4
    assert {it.fields["thread_id"] for it in run} == {0xFEDC0B10}
    assert f"NET_MODEL_ID {run[0].fields['model_id']:#010x}u" in (tmp_path / "net.h").read_text()
    assert [it.timestamp for it in records] == [5_000_000_010 + 10 * n for n in range(len(records))]


def test_wall_time_includes_the_sink_and_a_failed_run_still_ends(tmp_path):
    records = traced(tmp_path, "tracer.wall_time = 1; wrong = infer(&tracer, 99) < 16;", "cortex-m55")
    assert words(records) == ["inference_enter", *["tflm_enter", "tflm_exit"] * 2, "inference_exit"]
    assert {b.timestamp - a.timestamp for a, b in pairwise(records)} == {1_000_010}


@needs_babeltrace
def test_babeltrace_reads_the_boards_bytes(tmp_path):
    statements = "net_trace_describe(&tracer); infer(&tracer, 0); tracer.trigger = (uintptr_t)nest; nest(1);"
    records, rest = traced(tmp_path, statements), (tmp_path / "sent").read_bytes()
    (folder := tmp_path / "ctf").mkdir()
    (folder / "metadata").write_text(ctf_writing.metadata(EVENTS))
    while rest:  # it wants a file for each stream
        stream, bits = struct.unpack_from("<HH", rest)
        with (folder / f"stream{stream}").open("ab") as file:
            file.write(rest[: bits // 8])
        rest = rest[bits // 8 :]
    assert len(list(folder.iterdir())) == 5
    assert_babeltrace_agrees(folder, records)


def calls(records, elf):
    """Such as `nest( net_run( k() ) )`, where k stands for any kernel."""
    firmware = Firmware(elf)
    names = [firmware.function_at(it.fields["callee"]) for it in records]
    assert all(it.fields["callee"] & 1 for it in records), "a pointer to Thumb code is odd"
    short = [name if name in ("nest", "net_run") else name and "k" for name in names]
    return "".join(f"{name}(" if "entry" in it.name else ")" for name, it in zip(short, records, strict=True))


def test_calls_are_recorded_from_the_trigger_to_the_stopper(tmp_path):
    usual = "infer(&tracer, 0); nest(1); infer(&tracer, 0);"
    cases = {
        f"tracer.trigger = (uintptr_t)nest; {usual}": "nest(nest()net_run(k()k()k()))",
        f"tracer.trigger = (uintptr_t)net_run; {usual}": "net_run(k()k()k())" * 3,
        f"tracer.stopper = tracer.trigger, tracer.trigger = (uintptr_t)nest; {usual}": "nest(nest()net_run(k()k()k())",
        "tracer.stopper = (uintptr_t)abort; nest(0); infer(&tracer, 0);": "nest()net_run(k()k()k())",
        # The stopper never came, but no trigger, or another one, ends that recording.
        "tracer.trigger = 0; nest(0); tracer.trigger = (uintptr_t)abort; nest(1);": "",
    }
    assert calls(traced(tmp_path, "".join(cases)), tmp_path / "app.elf") == "".join(cases.values())


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize(("target", "format"), [("cortex-a76", "ctf"), ("host", "text"), ("cortex-m33", "text")])
def test_loops_and_branches_give_the_operators_that_ran(target, format, tmp_path):
    """Where the target has them, with a free dimension and a pool."""
    is_board = target in boards.BOARDS
    type = f"float[{2 if is_board else 'rows'}, 4]"
    model = f"""({type} x, int64 n, bool flip) => ({type} y) {{
        y = Loop(n, , x) <body = step (int64 i, bool go, {type} v) => (bool on, {type} w) {{
            on = Identity(go)
            w = If(flip) <then_branch = a () => ({type} p) {{ p = Neg(v) }},
                          else_branch = b () => ({type} q) {{ q = Add(v, x) }}>
        }}>
    }}"""
    export(programs.parsed(tmp_path, model), target, tmp_path, name="net", trace=format, threads=1 if is_board else 2)
    free = "" if is_board else "net_pool pool; OK(net_pool_start(c.pool = &pool, 2)); c.dim_rows = 2;"
    (tmp_path / "sink.h").write_text("""
        static uint64_t tick(void *now) { return ++*(uint64_t *)now; }
        static void send(void *now, const void *bytes, size_t count) { (void)now; PUT(bytes, count); }
    """)
    body = f"""uint64_t now = 0;
        opsmith_tracer tracer = {{.clock = tick, .write = send, .user = &now}};
        net_context c = {{.arena = dirty(4096), .arena_bytes = 4096, .tracer = &tracer}};
        float x[8] = {{1}}, y[8];
        {free}
        net_trace_describe(&tracer);
        for (uint8_t flip = 0; flip < 2; flip++) OK(net_run(&c, x, &(int64_t){{3 + 2 * flip}}, &flip, y));
        {"" if is_board else "OK(net_pool_stop(&pool));"}
        EXPECT(y[0] == -1);"""
    records = decoded(tmp_path, programs.run(target, tmp_path, body))
    outline = Outline.of_pieces(it.fields["outline"] for it in records if it.name == "opsmith_model")
    entered = [it.fields for it in records if it.name == "zpl_tflm_enter"]
    assert [it["tag"] for it in entered if it["tag"] in ("Add", "Neg")] == ["Add"] * 3 + ["Neg"] * 5
    assert all(outline.steps[it["op_idx"]].tag == it["tag"] for it in entered)
    assert len(entered) == words(records).count("tflm_exit")


@pytest.mark.skipif(not shutil.which("arm-none-eabi-nm"), reason="needs binutils")
def test_tracing_needs_no_variable_and_no_library(tmp_path):
    export(graph(), "cortex-m4", tmp_path, name="net", trace="text")
    listing = subprocess.check_output(["arm-none-eabi-nm", tmp_path / "net.o"], text=True)
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtRrU")
    assert all(name.startswith("__aeabi_mem") for kind, name in symbols if kind == "U")


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(opsmith.Error, match="trace must be ctf or text, not 'json'"):
        export(graph(), "cortex-m4", tmp_path, trace="json")
    assert not list(tmp_path.iterdir())


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize(("format", "most"), [("ctf", 350), ("text", 900)])
def test_what_an_event_costs(format, most, tmp_path):
    report = export(graph(), "cortex-m4", tmp_path, name="net", trace=format)
    (tmp_path / "sink.h").write_text("""
        static uint32_t events, sent;
        static uint64_t tick(void *user) { (void)user; return 123456789; }
        static void count(void *user, const void *bytes, size_t n) { (void)user, (void)bytes; events++, sent += n; }
    """)
    body = """static opsmith_tracer tracer = {.clock = tick, .write = count};
        static net_context c;
        static float x[NET_INPUT0_COUNT], y[NET_OUTPUT0_COUNT];
        static uint32_t took[2], row;
        c.arena = dirty(c.arena_bytes = NET_ARENA_BYTES);
        for (int on = 0; on < 2; on++, c.tracer = &tracer) {
            uint32_t start = board_nanoseconds();
            OK(net_run(&c, x, (int32_t *)&row, y));
            took[on] = board_nanoseconds() - start;
        }
        uint32_t figures[] = {events, sent, took[1] - took[0], board_stack_used()};
        PUT(figures, sizeof figures);"""
    events, sent, instructions, stack = struct.unpack("<4I", programs.run("cortex-m4", tmp_path, body))
    print(f"{format}: {instructions / events:.0f} instructions and {sent / events:.0f} bytes for an event")
    assert events == 8 and instructions <= most * events
    assert stack <= report.stack_bytes + 96, "the frames of main and of the reset handler are not the model's"
    described = [b'"float32"' in (tmp_path / name).read_bytes() for name in ("net.o", "program")]
    assert described == [True, False], "the linker drops an outline that is never sent"


def test_the_docs_firmware_runs(tmp_path):
    page = (boards.HERE.parents[1] / "docs/export-tracing.md").read_text(encoding="utf-8")
    builder = opsmith.GraphBuilder()
    builder.output("y", ops.softmax(builder.input("x", "float32", (1, 8))))
    export(builder.build(), "cortex-m4", tmp_path, name="kws", trace="ctf")
    (tmp_path / "app.c").write_text("".join(re.findall(r"```c\n(.*?)```", page, re.DOTALL)))
    flags = ["-Werror", "-finstrument-functions", "-finstrument-functions-exclude-file-list=board.c"]
    elf = boards.build("cortex-m4", [tmp_path / "app.c", tmp_path / "kws.o"], tmp_path / "app.elf", flags)
    sent = words(decoded(tmp_path, boards.run("cortex-m4", elf)))
    assert sent[:2] == ["event_reboot", "opsmith_model"]
    assert sent[-4:] == ["inference_enter", "tflm_enter", "tflm_exit", "inference_exit"]
