"""Writes the generated files again. Run it in the repository's root."""

import sys
from pathlib import Path

from opsmith.files import writing
from opsmith.tools.catalogue.generated import files

if __name__ == "__main__":
    if not Path("src/opsmith/ops").is_dir():
        sys.exit("run this in the root of opsmith's repository")
    for name, text in files(Path()).items():
        with writing(Path(name)) as file:
            file.write(text.encode())
