"""The schedules on the real device. A `checked` backend tests every load and store against its bounds."""

import re
from dataclasses import replace

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.backends.opencl import OpenCLBackend
from opsmith.codegen import opencl_c
from tests.backends.opencl.kernels.cases import CASES, DEVICES, check, floats, graph, tuned, tunings
from tests.support import assert_close, graph_of

pytestmark = pytest.mark.usefixtures("opencl")

DISCRETE, MOBILE = DEVICES["discrete"], DEVICES["mobile"]
IN_HALVES = replace(DISCRETE, halves=True, half_arithmetic=True)


@pytest.mark.sampled(0.02)
@pytest.mark.parametrize("name", CASES)
def test_the_devices_own_schedules(name):
    check(name, OpenCLBackend(checked=True))


@pytest.mark.sampled(0)
@pytest.mark.parametrize("checked", [False, True], ids=["plain", "checked"])
@pytest.mark.parametrize(
    ("device", "name", "option"),
    [
        ("discrete", "product", "staged 4x4 by 8x8"),
        ("discrete", "convolution of bytes", "staged"),
        ("discrete", "product of free sizes", "split"),
        ("discrete", "norm", ""),
        ("mobile", "convolution of planes", "direct"),
        ("mobile", "product of halves", "split"),
        ("mobile", "softmax of a free size", ""),
        ("mobile", "attention in a window", "16"),
    ],
)
def test_a_gpus_schedules(device, name, option, checked):
    check(name, tuned(graph(name), DEVICES[device], option, checked=checked))


def test_free_sizes_that_cross_every_edge_of_a_tile():
    model = opsmith.compile(graph("product of free sizes"), backends=[OpenCLBackend(facts=MOBILE, checked=True)])
    for rows, depth, columns in (0, 3, 2), (2, 0, 3), (3, 2, 0), (1, 1, 1), (4, 4, 4), (5, 3, 9), (67, 18, 7):
        a, b = floats(rows, depth), floats(depth, columns)
        assert_close(model(a, b), (a.astype(np.float64) @ b).astype(np.float32))


def test_members_past_the_last_column_of_a_staged_product_store_nothing():
    """PoCL 3.1 lets them follow the first member, unless a barrier ends the kernel. Bounds checks would hide that."""
    a, b = floats(69, 32), floats(32, 104)
    whole = graph_of(lambda a: ops.relu(a @ b), a)
    model = opsmith.compile(whole, backends=[tuned(whole, DISCRETE, "staged 4x4 by 16x16", checked=False)])
    assert_close(model(a), np.maximum(a.astype(np.float64) @ b, 0).astype(np.float32))


def with_imitated_halves(source):
    """For devices with no `cl_khr_fp16`: each multiply-add is done in float32, and then rounded to float16."""
    helpers = "".join(
        f"float{n} widened{n}(ushort{n} x) {{ return vload_half{n}(0, (half *)&x); }}\n"
        f"ushort{n} rounded{n}(float{n} x) {{ ushort{n} y; vstore_half{n}_rte(x, 0, (half *)&y); return y; }}\n"
        for n in (4, 8, 16)
    )
    return helpers + re.sub(r"as_ushort(\d+)\(fma", r"rounded\1(fma", source).replace("as_half", "widened")


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("option", ["direct 2x4", "staged", "split"])
def test_float16_arithmetic_sums_only_short_stretches(monkeypatch, rng, opencl, option):
    if not opencl.facts.halves:
        module = opencl_c.module
        monkeypatch.setattr(opencl_c, "module", lambda *arguments: with_imitated_halves(module(*arguments)))
    # Summed wholly in float16, each result would stall at about half of its value.
    a, b = (rng.uniform(0.5, 1, shape).astype(np.float16) for shape in [(32, 8192), (8192, 32)])
    whole = graph_of(lambda a: a @ b, a)
    backend = tuned(whole, IN_HALVES, option, checked=False)
    (source,) = backend.lower(whole).modules.values()
    assert "cl_khr_fp16" in source
    expected = (a.astype(np.float64) @ b).astype(np.float16)
    assert_close(opsmith.compile(whole, backends=[backend])(a), expected, 2**-10)


def sources(whole, facts):
    return "\n".join(OpenCLBackend(facts=facts, checked=False).lower(whole).modules.values())


def test_local_memory_is_used_only_where_the_device_has_it():
    large = graph_of(lambda a: a @ floats(64, 256), floats(256, 64))
    for whole in large, graph("softmax"), graph("attention"):
        assert "__local" in sources(whole, DISCRETE)
        assert "__local" not in sources(whole, MOBILE) + sources(whole, DEVICES["processor"])


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(("group_size", "local_bytes"), [(1, 0), (24, 1024), (64, 2048), (256, 4000)])
def test_no_option_passes_a_devices_limits(group_size, local_bytes):
    facts = replace(DISCRETE, group_size=group_size, local_bytes=local_bytes)
    for name in "product", "product of one row", "softmax":
        for tuning in tunings(graph(name), facts).values():
            (source,) = OpenCLBackend(facts=facts, tuning=tuning, checked=False).lower(graph(name)).modules.values()
            assert all(int(size) <= group_size for size in re.findall(r"reqd_work_group_size\((\d+)", source))
            assert 4 * sum(map(int, re.findall(r"__local float \w+\[(\d+)\]", source))) <= local_bytes
