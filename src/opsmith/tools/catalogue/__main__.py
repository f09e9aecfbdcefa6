"""Writes the generated files again. Run it in the repository's root."""

import sys
from pathlib import Path

from opsmith.files import writing
from opsmith.tools.catalogue.generated import files

if __name__ == "__main__":
    for name, text in files().items():
        if not Path(name).parent.is_dir():
            sys.exit(f"there is no folder for {name}; run this in the root of opsmith's repository")
        with writing(Path(name)) as file:
            file.write(text.encode())
