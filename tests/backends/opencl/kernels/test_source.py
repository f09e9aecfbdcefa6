"""The printed text is plain OpenCL C 1.2, by a compiler that has every extension turned off. Drivers forgive more."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from opsmith.backends.opencl import OpenCLBackend
from tests.backends.opencl.kernels.cases import CASES, DEVICES, graph
from tests.backends.opencl.kernels.test_rounding import layers

# Debian's PoCL brings a numbered one.
CLANG = next(filter(None, map(shutil.which, ["clang", *(f"clang-{n}" for n in range(30, 13, -1))])), None)

pytestmark = [pytest.mark.skipif(not CLANG, reason="clang is missing"), pytest.mark.usefixtures("opencl")]


def complaints(source, extensions="-all"):
    options = ["-x", "cl", "-cl-std=CL1.2", "--target=spir64", "-Xclang", f"-cl-ext={extensions}", "-pedantic"]
    options.append("-Wno-tautological-compare")  # a traced index may be compared with itself
    ended = subprocess.run([CLANG, *options, "-fsyntax-only", "-"], input=source, capture_output=True, text=True)
    return ended.stderr or ended.returncode or ""


def printed(graphs, facts):
    backend = OpenCLBackend(facts=facts, checked=False)
    return "\n".join({name: text for each in graphs for name, text in backend.lower(each).modules.items()}.values())


@pytest.mark.sampled(0)
@pytest.mark.parametrize("device", DEVICES)
def test_every_case(device):
    assert complaints(printed(map(graph, CASES), replace(DEVICES[device], doubles=False))) == ""


def test_a_rounding_rule_that_is_defined_in_doubles_needs_none():
    graphs = [layers("litert", "int8"), graph("attention of halves")]
    assert complaints(printed(graphs, DEVICES["mobile"])) == ""
    assert "'double' requires cl_khr_fp64" in complaints(printed(graphs[:1], DEVICES["discrete"]))


def test_only_float16_arithmetic_needs_its_extension():
    source = printed([graph("product of halves")], replace(DEVICES["mobile"], halves=True, half_arithmetic=True))
    assert complaints(source, "-all,+cl_khr_fp16") == ""
    assert "cl_khr_fp16" in complaints(source)
