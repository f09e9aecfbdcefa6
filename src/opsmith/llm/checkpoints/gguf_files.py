"""A GGUF file, or the parts of a split one."""

import re
from pathlib import Path
from typing import Any

from opsmith.ir.errors import Error, located
from opsmith.llm.checkpoints.checkpoint import Checkpoint
from opsmith.llm.checkpoints.gguf_header import read_header
from opsmith.llm.checkpoints.mapping import Stamp, mapped, merged, quoted, tensors_at
from opsmith.ops.blocks.encodings import Encoded


def part_names(name: str) -> list[str]:
    """The names of all the parts, given that of any one."""
    if (match := re.fullmatch(r"(?s)(.*)-\d{5}-of-(\d{5})\.gguf", name)) and int(match[2]):
        return [f"{match[1]}-{index + 1:05}-of-{match[2]}.gguf" for index in range(int(match[2]))]
    return [name]


def open_gguf(path: Path, name: str) -> Checkpoint:
    metadata, tensors = _read(path)
    count = _whole_number(metadata, "split.count")
    if count <= 1:
        return Checkpoint(name, tensors, metadata=metadata, stamps=(Stamp(path),))

    paths = [path.with_name(part) for part in part_names(path.name)]
    if len(paths) != count:
        raise Error(f"it is one of {count:,} parts, which must be named like NAME-00001-of-{count:05}.gguf")
    if absent := [part.name for part in paths if not part.exists()]:
        raise Error(f"{len(absent):,} of its {count:,} parts are missing, first {absent[0]}")
    parts = []
    for index, part in enumerate(paths):
        with located(part.name):
            keys, found = (metadata, tensors) if part == path else _read(part)
            if (said := (_whole_number(keys, "split.no"), _whole_number(keys, "split.count"))) != (index, count):
                raise Error(f"it says that it is part {said[0] + 1:,} of {said[1]:,}")
            parts.append((keys, found))
    metadata, tensors = parts[0][0], merged(zip(paths, (found for _, found in parts), strict=True))
    if (claimed := _whole_number(metadata, "split.tensors.count")) != len(tensors):
        raise Error(f"its {count:,} parts hold {len(tensors):,} tensors, but the first claims {claimed:,}")
    return Checkpoint(name, tensors, metadata=metadata, stamps=tuple(map(Stamp, paths)))


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Encoded]]:
    content = mapped(path)
    metadata, places = read_header(content)
    return metadata, tensors_at(content, places)


def _whole_number(metadata: dict[str, Any], key: str) -> int:
    if type(value := metadata.get(key, 0)) is not int:
        raise Error(f"{key} must be a whole number, not {quoted(value)}")
    return value
