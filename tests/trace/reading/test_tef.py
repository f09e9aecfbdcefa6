import json

import pytest

from opsmith.trace.losses import Losses
from opsmith.trace.reading.tef import first_event, read_tef

EVENTS = [{"name": f"é}},{{{n}", "ph": "BE"[n % 2], "ts": n / 8, "pid": 0, "tid": 1} for n in range(3000)]
PIECES = [json.dumps(event, ensure_ascii=False).encode() for event in EVENTS]


def read(content):
    losses = Losses()
    events = list(read_tef(content, first_event(content), "t.json", losses))
    return events, [(loss.start, loss.end) for loss in losses.kept]


def test_an_array_or_an_object_with_a_large_event():
    events = [EVENTS[0] | {"args": {"ops": list(range(50_000))}}, *EVENTS]
    for document in events, {"displayTimeUnit": "ns", "traceEvents": events}:
        assert read(json.dumps(document, indent=1).encode()) == (events, [])


@pytest.mark.seeds(4)
def test_damage_and_a_cut_cost_one_event_each(rng):
    damaged, last = sorted(rng.choice(len(PIECES), 2, replace=False).tolist())
    pieces = [*PIECES[:last], PIECES[last][: rng.integers(1, 50)]]
    pieces[damaged] = pieces[damaged][:-9] + b"<boot>"
    content = b"[" + b",".join(pieces)
    start = content.index(pieces[damaged])
    lost = [(start, start + len(pieces[damaged]) + 1), (len(content) - len(pieces[-1]), len(content))]
    assert read(content) == (EVENTS[:damaged] + EVENTS[damaged + 1 : last], lost)


def test_what_is_no_event():
    events, lost = read(
        b'[{"ph": "B", "ts": "x"}, 5, {"ph": "B", "ts": NaN}, {"ph": "M", "tid": []}, {"ph": "i", "ts": 1}]'
    )
    assert (events, len(lost)) == ([{"name": "", "ph": "i", "ts": 1, "pid": 0, "tid": 0}], 4)
