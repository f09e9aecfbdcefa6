"""Installed with pip, the example plug-in works from the command line and from Python, unannounced."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "examples" / "plugin"
MODEL = """
<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
capped (float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
    product = MatMul(x, w)
    y = com.example.SoftCap<limit = 2.0>(product)
}
"""
X = np.array([[1, 1]], np.float32)
Y = np.tanh(np.array([[4, -2]]) / 2) * 2

pytestmark = pytest.mark.skipif(
    os.environ.get("OPSMITH_TEST_INSTALL") != "1", reason="installing downloads packages; set OPSMITH_TEST_INSTALL=1"
)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Run an interpreter that has the plug-in, and read the JSON that it prints."""
    folder = tmp_path_factory.mktemp("plugin")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder / "site", PACKAGE], check=True
    )
    onnx.save(onnx.parser.parse_model(MODEL), folder / "capped.onnx")
    np.save(folder / "x.npy", X)
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    return lambda *arguments: json.loads(
        subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
    )


def test_from_the_command_line(python):
    def opsmith(line):
        return python("-m", "opsmith", *line.split(), "--json")

    listed = opsmith("backends")
    assert "BLAS" in next(backend["hardware"] for backend in listed["backends"] if backend["name"] == "blas")
    assert listed["failed_plugins"] == []
    nodes = opsmith("inspect capped.onnx --backends blas,cpu")["nodes"]
    assert [node["backends"] for node in nodes] == [["blas"], ["cpu"]]
    outputs = opsmith("run capped.onnx -i x.npy --backends blas,cpu")["outputs"]
    np.testing.assert_allclose(outputs["y"]["values"], Y, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        "opsmith.compile('capped.onnx', backends=['blas', 'cpu'])([[1, 1]])",
        "opsmith.ops.soft_cap([[4.0, -2.0]], limit=2)",
    ],
)
def test_from_python(python, call):
    np.testing.assert_allclose(python("-c", f"import opsmith; print({call}.tolist())"), Y, rtol=1e-5)
