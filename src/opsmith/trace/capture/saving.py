"""What a board sent, as a file for each time that it started tracing."""

from pathlib import Path

from opsmith.trace.reading.layouts import START_TAG


def split_traces(received: bytes, path: Path) -> dict[Path, bytes]:
    """The first trace is for `path`, and later ones are numbered from 2. Without a tag, all of it is one trace.

    What came before the first tag is dropped if it is only text. Otherwise it is the end of an earlier trace.
    """
    before, *rest = received.split(START_TAG)
    traces = [trace for trace in rest if trace]
    if not traces:
        return {path: before} if before else {}
    named = {path: traces[0]} | {_beside(path, str(number)): it for number, it in enumerate(traces[1:], 2)}
    # A reset may put a stray zero on the line, but records are full of them.
    return named | ({_beside(path, "before"): before} if b"\0\0" in before else {})


def _beside(path: Path, word: str) -> Path:
    return path.with_stem(f"{path.stem}.{word}")
