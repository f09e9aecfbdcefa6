import os

import onnx
import pytest
from click.testing import CliRunner

from opsmith.cli.main import main

MODELS = {
    "double": "(float[batch, 3] x) => (float[batch, 3] y) { y = Add(x, x) }",
    "pair": "(float[2] a, float[2] b) => (float[2] sum, float[2] product) { sum = Add(a, b) product = Mul(a, b) }",
    "colour": "(float[1, 3, height, width] image) => (float[1, 3, 1, 1] mean) { mean = GlobalAveragePool(image) }",
}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command line in a folder that holds `MODELS`, and check how it exits."""
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {graph}')
        onnx.save(model, f"{name}.onnx")

    def command(line, exit_code=0):
        line = line.replace(os.sep, "/") if isinstance(line, str) else line  # a backslash would escape
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return command
