import functools
from pathlib import Path

import pytest

from opsmith.tools.catalogue import generated

ROOT = Path(__file__).parents[2]
files = functools.cache(generated.files)


@pytest.mark.parametrize("name", ["docs/operators.md", "docs/formats.md", "src/opsmith/ops/__init__.pyi"])
def test_a_generated_file_is_fresh(name):
    assert (ROOT / name).read_text("utf-8") == files(ROOT)[name], f"it is stale: run `{generated.COMMAND}`"
