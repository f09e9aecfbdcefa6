"""How long a million events take to become Trace Event Format, beside only decoding them with babeltrace2.

Run `python -m benchmarks.converting`. The peer needs Debian's python3-bt2, which serves the system's Python.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from opsmith.trace import Record, write_ctf
from opsmith.trace.events import builtin

# One only steps through the messages. The other reads every field, as a converter must.
PEER = """
import sys, bt2
count = 0
for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if type(message) is bt2._EventMessageConst:
        count += 1
        if sys.argv[2] == "fields":
            message.default_clock_snapshot.value, [str(field) for field in message.event.payload_field.values()]
print(count)
"""
THREAD = {"cpu_id": 0, "thread_id": 0x20000100}
TAGS = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD")


def operators() -> Iterator[Record]:
    """Two models of 64 operators take turns."""
    while True:
        for model in 0x10008000, 0x10020000:
            yield Record(builtin.INFERENCE_ENTER.name, 0, THREAD | {"model_id": model})
            for index in range(64):
                fields = {"subgraph_idx": 0, "op_idx": index, "tag_len": 20, "tag": TAGS[index % 3]}
                fields = THREAD | fields | {"arena_used_bytes": 15408 + index, "arena_tail_usage": 88}
                yield from (Record(event.name, 0, fields) for event in (builtin.TFLM_ENTER, builtin.TFLM_EXIT))
            yield Record(builtin.INFERENCE_EXIT.name, 0, THREAD | {"model_id": model})


def scopes() -> Iterator[Record]:
    """Each has another count of cycles, so no two events are alike."""
    for n, event in enumerate(itertools.cycle((builtin.SCOPE_ENTER, builtin.SCOPE_EXIT))):
        yield Record(event.name, 0, THREAD | {"scope_name_len": 31, "scope_name": "loop", "cycles": 97 * n})


def arenas() -> Iterator[Record]:
    """The same operators, but no two events report the same arena."""
    for n, record in enumerate(operators()):
        yield record._replace(fields=record.fields | {"arena_used_bytes": n}) if "tag" in record.fields else record


def measured(*command: object) -> tuple[dict, str]:
    """A whole process, with its start-up."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{command[0]} failed")
    seconds = {"seconds": time.perf_counter() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return {key: round(value, 2) for key, value in seconds.items()} | {"peak_mib": usage.ru_maxrss >> 10}, output


@click.command()
@click.option("--events", type=click.IntRange(1), default=1_000_000, show_default=True)
@click.option("--peer", "peers", type=click.Choice(["messages", "fields", "none"]), multiple=True, default=["messages"])
def main(events: int, peers: tuple) -> None:
    """Prints a line of JSON for each trace and program. `--peer fields` takes minutes."""
    events = -(-events // 130) * 130  # whole inferences
    for source in operators, scopes, arenas:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "ctf")
            write_ctf((it._replace(timestamp=4321 * n) for n, it in zip(range(events), source(), strict=False)), trace)
            command = "trace", "convert", trace, "-o", Path(folder, "out.json"), "--json"
            figures, output = measured(sys.executable, "-m", "opsmith", *command)
            assert (json.loads(output)["events"], json.loads(output)["losses"]) == (events, [])
            click.echo(json.dumps({"trace": source.__name__, "events": events, "program": "opsmith"} | figures))
            for peer in (peer for peer in peers if peer != "none"):
                figures, output = measured("/usr/bin/python3", "-c", PEER, trace, peer)
                assert int(output) == events
                click.echo(json.dumps({"trace": source.__name__, "events": events, "program": f"bt2 {peer}"} | figures))


if __name__ == "__main__":
    main()
