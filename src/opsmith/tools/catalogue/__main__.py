"""Records the new operators, and writes the generated files again. Run it in the repository's root."""

import sys
from pathlib import Path

from opsmith.files import writing
from opsmith.tools.catalogue import generated, records, stub


def _write(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


if __name__ == "__main__":
    root = Path()
    if not (root / records.FOLDER).is_dir():
        sys.exit("run this in the root of opsmith's repository")
    _write(root / "src" / stub.PATH, stub.text())
    _write(records.current(root), records.completed(root))
    for name, text in generated.files(root).items():
        _write(root / name, text)
