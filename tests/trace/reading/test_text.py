import math

import pytest

from tests.trace.devices import BOOT, read, saved

ZEPHELIN = b"""zpl_scope_enter 4294960000 main loop 0x20000100
zpl_inference_enter: model_id=0x10008000
zpl_inference_exit: model_id=0x10008000
zpl_tflm_enter_event: subgraph_idx=0 op_idx=3 tag=CONV_2D arena_used_bytes=15408 arena_tail_usage=88
zpl_tflm_exit_event: subgraph_idx=0 op_idx=3 tag=CONV_2D arena_used_bytes=15408 arena_tail_usage=88
zpl_scope_exit 5000 main loop 0x20000100
zpl_inference_enter:
zpl_tvm_enter_event: op_idx=4 tag=tvmgen_default_fused_add
zpl_memory_event k_heap (0x20004000) 280B 744B 0x0
zpl_cpu_load_event: cpu_load=53.4%
zpl_named_event: counter (7; 0)
zpl_die_temp_event: die_temp[0]=21.5 die_temp[1]=NaN
"""
OURS = b"""[100 0x7] zpl_inference_enter: model_id=0x2
[200 0x7] zpl_tflm_enter_event: subgraph_idx=0 op_idx=0 tag=zpl_named_event: a arena_used_bytes=64 arena_tail_usage=10
[300 0x7] zpl_scope_enter 300 two words 0x7
[900 0x7] zpl_inference_exit: model_id=0x2
"""


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b" \x1b[0m\r\n"])
def test_zephelins_lines_keep_their_order(ending, tmp_path):
    records, (note,) = read(saved(tmp_path, ZEPHELIN.replace(b"\n", ending)))
    operator = {"subgraph_idx": 0, "op_idx": 3, "tag": "CONV_2D", "arena_used_bytes": 15408, "arena_tail_usage": 88}
    scope = {"scope_name": "main loop", "thread_id": 0x20000100}
    assert [(name, fields) for name, _, fields in records[:-1]] == [
        ("zpl_scope_enter", scope),
        ("zpl_inference_enter", {"model_id": 0x10008000}),
        ("zpl_tflm_enter", operator),
        ("zpl_tflm_exit", operator),
        ("zpl_inference_exit", {"model_id": 0x10008000}),
        ("zpl_scope_exit", scope),
        ("zpl_inference_enter", {}),
        ("zpl_tvm_enter", {"op_idx": 4, "tag": "tvmgen_default_fused_add"}),
        ("zpl_memory", {"memory_region": 2, "memory_addr": 0x20004000, "used": 280, "unused": 744, "for_thread_id": 0}),
        ("zpl_cpu_load_event", {"cpu_load": 534}),
        ("named_event", {"name": "counter", "arg0": 7, "arg1": 0}),
    ]
    assert records[-1].fields["die_temp"] == pytest.approx((21.5, math.nan), nan_ok=True)
    times = [record.timestamp for record in records]
    assert (times, times[5]) == (sorted(set(times)), 2**32 + 5000)
    assert "no time is given for 10 events" in note.message


def test_spaces_after_our_own_lines(tmp_path):
    assert read(saved(tmp_path, OURS.replace(b"\n", b"  \r\n"))) == read(saved(tmp_path, OURS))


def test_the_time_of_zephyrs_log(tmp_path):
    (record,), losses = read(saved(tmp_path, b"[00:01:02.003,004] <inf> zpl: zpl_inference_enter: model_id=0x1\n"))
    assert (record.timestamp, losses) == (62_003_004_000, [])


def test_other_text_is_reported_by_offset(tmp_path):
    records, losses = read(saved(tmp_path, [b"hello\n", OURS, b"a\n\nb\n\xff\0> ", OURS]))
    assert records == read(saved(tmp_path, OURS, "clean"))[0] * 2
    assert [(loss.start, loss.end) for loss in losses] == [(0, 6), (6 + len(OURS), 15 + len(OURS))]
    assert records[1].fields["tag"] == "zpl_named_event: a"


def test_a_cut_anywhere_invents_nothing(tmp_path):
    whole, _ = read(saved(tmp_path, OURS))
    for cut in range(OURS.index(b"\n") + 1, len(OURS), 3):
        kept = OURS.count(b"\n", 0, cut)
        records, losses = read(saved(tmp_path, OURS[:cut]))
        assert records == whole[:kept]
        assert [(loss.start, loss.end) for loss in losses] in ([], [(OURS.rindex(b"\n", 0, cut) + 1, cut)])
        assert bool(losses) == (OURS[cut - 1] != 10)


def test_a_reset_in_the_middle_of_a_line(tmp_path):
    records, (loss,) = read(saved(tmp_path, [OURS[:70], BOOT, OURS]))
    assert [record.name for record in records][:3] == ["zpl_inference_enter", "event_reboot", "zpl_inference_enter"]
    assert (loss.start, loss.end) == (OURS.index(b"\n") + 1, 70 + len(BOOT))
