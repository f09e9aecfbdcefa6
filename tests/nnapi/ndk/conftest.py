import shutil
import sys

import pytest
from click.testing import CliRunner

from opsmith.cli.main import main


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """With the library and its header."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("nnapi") / "not yet 'made' \"é\" *"
    environment = {"CC": "cc -Wall -Wextra -Werror"}
    result = CliRunner().invoke(main, ["nnapi", "build", "-o", str(folder)], env=environment)
    assert result.exit_code == 0, result.output
    return folder
