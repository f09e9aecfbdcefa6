import copy
import itertools
import json

import pytest

from opsmith.tools.report.content import content
from opsmith.tools.report.gathering import Gathered
from tests.tools.report.traces import chain, event, inference, sample, span


def shown(events):
    result = content(Gathered(events))
    json.dumps(result, allow_nan=False)
    return result


def bars(result, view="rows"):
    """Of the first thread: each row's names, starts and durations, in microseconds."""
    return [
        [
            (result["kinds"][kind]["name"], start / 1000, duration / 1000)
            for kind, start, duration in zip(
                row["kinds"], itertools.accumulate(row["gaps"]), row["durations"], strict=True
            )
        ]
        for row in result["threads"][0][view]
    ]


def kinds(result):
    return {kind["name"]: kind for kind in result["kinds"]}


def test_events_nest_by_time_whatever_their_order_in_the_file():
    events = [*span("outer", 100, 110), *span("b", 105, 110), {**event("a", "X", 100), "dur": 2}]
    assert bars(shown(events)) == [[("outer", 0, 10)], [("a", 0, 2), ("b", 5, 5)]]


def test_slices_that_overlap_take_few_rows():
    result = shown([it for n in range(50) for it in span(f"s{n}", n, n + 1.5)])
    assert [len(row) for row in bars(result)] == [25, 25]


def test_an_end_without_a_name_closes_the_innermost():
    events = [event("a", "B", 0), event("b", "B", 1), event("", "E", 2), event("", "E", 5)]
    assert bars(shown(events)) == [[("a", 0, 5)], [("b", 1, 1)]]


def test_unmatched_events_are_reported_and_kept_out_of_medians():
    result = shown([event("lost", "E", 0), *span("a", 1, 3), event("a", "B", 4), *span("b", 5, 104)])
    assert result["problems"] == [
        "On thread 1, 1 event ended without a begin: lost",
        "On thread 1, 1 event began and never ended: a",
    ]
    assert bars(result)[0] == [("a", 1, 2), ("a", 4, 100)]
    assert kinds(result)["a"]["median"] == 2000


def test_flames_merge_by_path_and_recursion_counts_once():
    events = span("main", 0, 100, span("g", 0, 10), span("f", 10, 40, span("f", 15, 25)), span("f", 50, 70))
    result = shown(events)
    assert bars(result, "flame") == [[("main", 0, 100)], [("f", 0, 50), ("g", 50, 10)], [("f", 0, 10)]]
    figures = {name: (it["calls"], it["total"], it["own"]) for name, it in kinds(result).items()}
    assert figures == {"main": (1, 100_000, 40_000), "f": (3, 50_000, 50_000), "g": (1, 10_000, 10_000)}


def test_calls_deeper_than_pythons_stack():
    events = [event("f", "B" if n < 3000 else "E", n) for n in range(6000)]
    assert len(shown(events)["threads"][0]["flame"]) == 3000


def test_operators_find_their_own_models_even_when_those_are_listed_in_another_order():
    first, second, *rest = sample("made/two_models.tef.json")
    result = shown([second, first, *rest])
    for name, weights in ("MODEL0::FULLY_CONNECTED_0_0", 1024), ("MODEL1::BATCH_MATMUL_0_0", 4096):
        kind = kinds(result)[name]
        assert [it["nbytes"] for it in result["models"][kind["model"]]["nodes"][kind["node"]]["weights"]] == [weights]
    series = {it["name"]: it["values"] for it in result["series"]}
    assert series == {
        "Arena, model 0": [512, 512],
        "Arena, model 1": [512, 512],
        "CPU load": [50, 60],
        "Heap 0x20001000": [512, 1024],
    }


@pytest.mark.parametrize(("name", "idle"), [("tflm_profiler", None), ("tvm_profiler", 5)])  # TVM's reshape never runs
def test_a_real_model_is_a_chain_from_its_input_to_its_output(name, idle):
    result = shown(sample(f"tef/{name}.json"))
    assert [(it["from"], it["to"]) for it in result["models"][0]["edges"]] == [(n, n + 1) for n in range(9)]
    assert [it["node"] for it in result["kinds"] if it["role"] == "operator"] == [n for n in range(1, 9) if n != idle]


def test_memory_regions_take_their_symbols_names():
    series = {it["name"]: it for it in shown(sample("tef/memory_profiling.json"))["series"]}
    assert series["Stack z_main_stack"]["capacity"] == 1024


def test_an_unknown_arena_is_not_drawn():
    result = shown(span("MODEL::A_0", 0, 1, tag="A", op_idx=0, arena_used_bytes=0xFFFFFFFF))
    assert not result["series"] and "arena" not in result["kinds"][0]


def test_what_cannot_be_shown_is_counted():
    assert shown([3, event("a", "B", "soon"), event("a", "s", 1), event("MODEL", "M", 0, ops=[{}])])["problems"] == [
        "Skipped 2 events: malformed",
        "Skipped 1 event: of phase 's'",
        "MODEL event 0 is malformed, so its graph is left out: it lacks 'index'",
    ]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.seeds(3)
def test_any_value_anywhere_still_gives_a_report(rng):
    whole = [chain("AB", "ab"), *inference(0, "AB", [1, 2]), *sample("made/two_models.tef.json")]
    junk = [None, -1, 1e308, float("nan"), 10**400, "x", [], [[]], {}, {"a": {}}, True]
    for _ in range(100):
        events = copy.deepcopy(whole)
        found = list(places(events))
        for position in rng.integers(len(found), size=4):
            owner, key = found[position]
            owner[key] = junk[rng.integers(len(junk))]
        shown(events)
