"""The commands take a session's first run."""

import json

import pytest

import opsmith
from opsmith import nn


@pytest.fixture(autouse=True)
def cached(command):
    builder = opsmith.GraphBuilder(capacity=64)
    x = builder.input("x", "float32", ("n", 1, 4))
    builder.output("y", nn.CachedAttention()(x, x * 2, x))
    opsmith.save(builder.build(), "cached.osm")


def test_inspect(command):
    # Keys and values of 4 halves, and a position of 8 bytes.
    assert f"grows to 64 entries, in {64 * (2 * 4 * 2 + 8):,} bytes" in command("inspect cached.osm").stdout
    report = json.loads(command("inspect cached.osm --json --shape x=3,1,4").stdout)
    assert [type(report[key]) for key in ("flops", "arena_bytes", "live_bytes")] == [int] * 3


def test_compare(command):
    shown = command("compare cached.osm --shape x=3,1,4 --seconds 0.01").stdout
    assert "AttendToCache" in shown
    assert "No layer diverges" in shown
