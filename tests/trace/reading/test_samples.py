"""Zephelin's samples decode to what babeltrace2 printed of them, field for field."""

import re
import shutil

import pytest

from tests.trace.devices import SAMPLES, needs_samples, read

pytestmark = needs_samples


def printed(name):
    """Each line's event, time and fields."""
    for line in (SAMPLES / f"{name}.babeltrace.txt").read_text().splitlines():
        time, event, text = re.fullmatch(r"(?:\[(\d+)\] )?(\w+): \{ (.*) \}", line).groups()
        text = re.sub(r'\( "\w+" : container = (\d+) \)', r"\1", re.sub(r"\[\d+\] = ", "", text))
        fields = dict(re.findall(r'(\w+) = ("[^"]*"|\[.*?\]|\d+)', text))
        yield event, int(time or fields.pop("timestamp")), list(fields.items())


def spelt(value):
    return (
        f"[ {', '.join(map(str, value))} ]"
        if isinstance(value, tuple)
        else f'"{value}"'
        if value == str(value)
        else str(value)
    )


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize(
    ("sample", "listing"),
    [
        *((name, name) for name in ("made/flat", "made/packet", "real/instrumentation", "real/named_event_flat")),
        ("made/packet_interleaved.bin", "made/packet"),
    ],
)
def test_fields(sample, listing, has_metadata, tmp_path):
    path, metadata = SAMPLES / sample, [SAMPLES / listing / "metadata"] * has_metadata
    if path.is_dir() and not has_metadata:
        path = shutil.copytree(path, tmp_path / "bare", ignore=lambda *_: ["metadata"])
        path.chmod(0o755)
    records, losses = read(path, *metadata)
    records.sort(key=lambda record: record.timestamp)
    decoded = [(name, time, [(key, spelt(value)) for key, value in fields.items()]) for name, time, fields in records]
    assert (decoded, losses) == (list(printed(listing)), [])
