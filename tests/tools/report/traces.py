"""Trace events written by hand."""

import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[3].parent / "shared/conformance/zephelin"


def sample(name):
    if not SAMPLES.is_dir():
        pytest.skip("../shared is absent")
    return json.loads((SAMPLES / name).read_text())


def event(name, phase, ts, tid=1, **args):
    return {"name": name, "ph": phase, "ts": ts, "pid": 0, "tid": tid, "args": args}


def span(name, start, end, *inner, tid=1, **args):
    return [event(name, "B", start, tid, **args), *(e for it in inner for e in it), event(name, "E", end, tid, **args)]


def chain(types, names, **more):
    """The MODEL event of operators in a row. Operator n has 100 (n + 1) bytes of weights."""
    count = len(types)
    tensors = [{"name": f"t{n}", "index": n, "shape": [1, n + 1], "dtype": "float32"} for n in range(count + 1)]
    tensors += [{"name": f"{names[n]}.w", "index": count + 1 + n, "size": 100 * (n + 1)} for n in range(count)]
    ops = [
        {"op_name": type, "name": name, "index": n, "inputs": [n, count + 1 + n], "outputs": [n + 1]}
        for n, (type, name) in enumerate(zip(types, names, strict=True))
    ]
    return event("MODEL", "M", 0, inputs=tensors[:1], outputs=[tensors[count]], tensors=tensors, ops=ops, **more)


def inference(start, types, durations):
    operators, time = [], start
    for n, (type, duration) in enumerate(zip(types, durations, strict=True)):
        args = {"tag": type, "op_idx": n, "arena_used_bytes": 1000 * (n + 1)}
        operators.append(span(f"MODEL::{type}_{n}", time, time + duration, **args))
        time += duration
    return span("INFERENCE::MODEL", start, time, *operators)
