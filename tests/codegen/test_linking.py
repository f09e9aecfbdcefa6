import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it arranges Linux's address space")
def test_code_reaches_its_constants_in_a_crowded_address_space():
    command = [sys.executable, "-m", "tests.codegen.crowded"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "42\n"), result.stderr
