"""The report as one file: its markup, style, scripts and compressed content."""

import base64
import gzip
import json
import re
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from opsmith.tools import pages
from opsmith.tools.report.content import content
from opsmith.tools.report.gathering import Gathered

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


def write_report(
    path: Path,
    title: str,
    events: Iterable[Any],
    losses: Callable[[], Sequence[str]] = tuple,
    notes: Sequence[str] = (),
    is_repeated: bool = False,
) -> list[str]:
    """From events in Trace Event Format. `losses` is asked once they are read. It returns all that was amiss.

    `is_repeated` says that every inference does the same work, so the page opens on one, and shares go by medians.
    """
    shown = content(Gathered(events))
    problems = shown["problems"] = [pages.visible(line) for line in (*losses(), *shown["problems"])]
    shown |= {
        "title": pages.visible(title),
        "notes": list(map(pages.visible, notes)),
        "isRepeated": is_repeated,
    }
    # In base64, nothing from a trace can be taken for markup.
    packed = base64.b64encode(gzip.compress(json.dumps(shown, separators=(",", ":")).encode(), 6, mtime=0)).decode()
    body = f'{_asset("body.html")}<script id="content" type="application/gzip">{packed}</script>'
    pages.write(path, pages.document(title, _asset("style.css"), body, _bundled("main.js", set())))
    return problems


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _bundled(name: str, included: set[str]) -> str:
    """A module after those that it imports. They come to share one scope, so their names must differ."""
    if name in included:
        return ""
    included.add(name)
    source = _asset(name)
    return "".join(_bundled(it, included) for it in _IMPORT.findall(source)) + _IMPORT.sub("", source)
