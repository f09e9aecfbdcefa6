"""Which files hold the samples: those in a folder, or those in Arm NN's CSV list."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from opsmith.data.inputs import RAW_SUFFIXES, TEXT_SUFFIXES
from opsmith.data.text import NUMBER
from opsmith.files import decode_lines, reading
from opsmith.ir.errors import Error, warn

ARRAY_SUFFIXES = (".npy", ".npz")
PICTURE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".tif", ".tiff", ".webp",
    ".avif",
)  # fmt: skip
NAMED_STRAYS = 5
_HEAD_BYTES = 1 << 14
COMMENT = re.compile(r"\s*#(?![A-Z][A-Z/0]*[!?]?\s*[,;\t])")  # not a spreadsheet's #N/A, which would hide its row
WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}(\.0*)?", re.ASCII)


def list_folder(folder: Path) -> list[Path]:
    """The samples at any depth, by name. Text and raw files count only where there is nothing better: `labels.txt`."""
    entries = list(_entries(folder))
    visible = [path for path in entries if not path.name.startswith(".") and (path.is_file() or not path.exists())]
    for suffixes in PICTURE_SUFFIXES + ARRAY_SUFFIXES, RAW_SUFFIXES, TEXT_SUFFIXES:
        found = [path for path in visible if path.suffix.lower() in suffixes]
        if found := [path for path in found if suffixes != TEXT_SUFFIXES or not _is_prose(path)]:
            break
    strays = sorted(str(path.relative_to(folder)) for path in set(entries).difference(found))
    named = ", ".join(strays[:NAMED_STRAYS])
    if len(strays) > NAMED_STRAYS:
        named += f" and {len(strays) - NAMED_STRAYS} more"
    if not found:
        raise Error(f"{folder}: holds no samples (pictures, .npy or .npz){f', only {named}' if strays else ''}")
    if strays:
        warn(f"{folder}: passed over what is not a sample: {named}")
    return found


def _is_prose(path: Path) -> bool:
    """Whether half of its first words, or more, are no numbers. One that cannot be read is left for its reader."""
    with suppress(OSError), path.open("rb") as file:
        words = re.findall(rb"[\w.+-]+", file.read(_HEAD_BYTES).replace(b"\0", b""))
        return 2 * sum(not NUMBER.fullmatch(word.decode()) for word in words) >= max(len(words), 1)
    return False


def _entries(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Hidden folders, and links that lead back up, are not entered."""
    above = (*above, folder.resolve())
    try:
        for path in sorted(folder.iterdir()):
            if path.is_dir() and not path.name.startswith(".") and path.resolve() not in above:
                yield from _entries(path, above)
            else:
                yield path
    except OSError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}") from error


def list_passes(path: Path, inputs: Sequence[str]) -> list[dict[str, Path]]:
    """Each pass's file for each input, from rows of `pass id, binding id, path`."""
    with reading(path) as content:
        rows = list(_rows(decode_lines(content)))
        if not rows:
            raise Error("lists no samples; a row is 'pass id, binding id, path'")
        names = _bound({binding for _, _, binding, _ in rows}, inputs)
        passes: dict[int, dict[str, Path]] = {}
        for line, number, binding, file in rows:
            files = passes.setdefault(number, {})
            if names[binding] in files:
                raise Error(f"line {line}: pass {number} already has a file for the input {names[binding]!r}")
            files[names[binding]] = _find(file, path.parent, line)
        for number, files in passes.items():
            if missing := [name for name in inputs if name not in files]:
                raise Error(f"pass {number} has no file for the input {missing[0]!r}")
        return [passes[number] for number in sorted(passes)]


def _rows(lines: list[str]) -> Iterator[tuple[int, int, int, str]]:
    """The line's number, the pass, the binding and the file. Lines of words before the first row are headings."""
    has_begun = False
    for line, text in enumerate(lines, 1):
        if COMMENT.match(text) or not (fields := _fields(text.strip())):
            continue
        if len(fields) == 3 and all(map(WHOLE_NUMBER.fullmatch, fields[:2])):
            has_begun = True
            yield line, int(fields[0].partition(".")[0]), int(fields[1].partition(".")[0]), fields[2]
        elif has_begun or any(map(WHOLE_NUMBER.fullmatch, fields[:2])):
            raise Error(f"line {line}: {text.strip()[:80]!r} is not 'pass id, binding id, path'")


def _fields(text: str) -> list[str]:
    separator = re.search(r"[,;]|\t(?![\s,;])", text)  # The first comes before the path, which may hold the others.
    try:
        [fields] = csv.reader([text], delimiter=separator[0] if separator else ",", skipinitialspace=True)
    except csv.Error:
        return [text]
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _bound(bindings: set[int], inputs: Sequence[str]) -> dict[int, str]:
    """Each of Arm NN's parsers numbers the inputs in its own way, so only the order of the ids can count.

    But the inputs of a model that was read from Arm NN's own format are named after their ids.
    """
    if set(map(str, bindings)) == set(inputs):
        return {binding: str(binding) for binding in bindings}
    if len(bindings) != len(inputs):
        raise Error(f"has the binding ids {sorted(bindings)[:10]}, but the model's inputs are {list(inputs)}")
    return dict(zip(sorted(bindings), inputs, strict=True))


def _find(file: str, folder: Path, line: int) -> Path:
    """Beside the list, or else where Arm NN looks: in the working directory. Windows' separators serve too."""
    for place in folder, Path():
        for spelling in file, file.replace("\\", "/"):
            if os.path.isfile(place / spelling):  # noqa: PTH113 (`Path.is_file` raises on a name that is too long)
                return place / spelling
    raise Error(f"line {line}: there is no file {file!r}")
