"""The files that an export writes, as other tools see them, and what it refuses."""

import re

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.codegen import llvm
from opsmith.export import export
from tests.export.programs import STRICT, need, parsed, run, run_file, tool
from tests.support import normal

ODD_NAMES = ["", "int", "a-b", "a_b", "a__b", "*/ #error /*", 'q"\\', "??/\nx", "入力", "\ud800", "9", "x" * 5000]


@pytest.fixture
def graph(rng):
    builder = opsmith.GraphBuilder()
    image = builder.input("image", "float32", (1, 8, 8, 4))
    wide = builder.name("widen", ops.relu(ops.conv(image, normal(rng, 32, 3, 3, 4))))
    builder.output("y", builder.name("narrow", ops.conv(wide, normal(rng, 2, 1, 1, 32))))
    return builder.build()


@pytest.mark.parametrize("target", ["x86-64", "x86-64-v4", "cortex-a710", "cortex-m7", "cortex-m33"])
def test_the_object_keeps_its_promises(target, graph, tmp_path):
    report = export(graph, target, tmp_path, name="net", self_test=True)
    assert {str(it.relative_to(tmp_path)) for it in tmp_path.rglob("*") if it.is_file()} == set(report.files)
    symbols = [line.split() for line in tool("readelf", "-sW", tmp_path / "net.o").decode().splitlines()[4:]]
    assert {it[7] for it in symbols if it[4] != "LOCAL" and it[6] != "UND"} == {"net_run", "net_self_test"}
    needed = {it[7] for it in symbols if it[6] == "UND"}
    assert needed == set(report.needs)
    assert all(re.fullmatch(r"(__aeabi_)?mem(cpy|set|move|clr)\d?", name) for name in needed)

    listing = tool("readelf", "-SW", tmp_path / "net.o").decode()
    sections = re.findall(r"\] (\S+) +\w+ +\w+ \w+ (\w+) \w\w +([A-Z]*) ", listing)
    assert not [name for name, _, flags in sections if "W" in flags]
    assert (".note.GNU-stack", "000000", "") in sections
    assert sum(int(size, 16) for _, size, flags in sections if "A" in flags) == report.flash_bytes
    assert f"Flash: {report.flash_bytes:,} bytes" in (tmp_path / "net_report.txt").read_text()


def test_the_object_links_into_a_shared_library_and_with_cmake(graph, tmp_path):
    need("cmake", "make", "g++")
    export(graph, "host", tmp_path / "a model", name="net", threads=2, self_test=True)
    tool("gcc", "-shared", "-Wl,-z,text,--fatal-warnings", tmp_path / "a model" / "net.o", "-o", tmp_path / "net.so")
    (tmp_path / "main.cpp").write_text((tmp_path / "a model" / "main.c").read_text())
    (tmp_path / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.16)\nproject(app CXX)\ninclude("a model/net.cmake")\n'
        "add_executable(app main.cpp)\ntarget_link_libraries(app PRIVATE opsmith::net)\n"
    )
    tool("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    tool("cmake", "--build", tmp_path / "build")
    assert tool(tmp_path / "build" / "app").startswith(b"y: 0 0")


@pytest.mark.parametrize("abi", ["hard", "softfp", "soft"])
def test_each_float_abi_links_with_its_own(abi, graph, tmp_path):
    export(graph, "cortex-m4", tmp_path, name="net", float_abi=abi)
    flags = "-mcpu=cortex-m4", f"-mfloat-abi={abi}", "--specs=nosys.specs", "-Wl,-z,noexecstack"
    tool("arm-none-eabi-gcc", *STRICT, *flags, tmp_path / "main.c", tmp_path / "net.o", "-o", tmp_path / "firmware")
    code = tool("arm-none-eabi-objdump", "-d", tmp_path / "net.o")
    assert (b".f32" in code) == (abi != "soft")
    assert f"-mfloat-abi={abi}." in (tmp_path / "zephyr" / "Kconfig").read_text()


def test_aarch64_code_leaves_androids_register_alone(rng, tmp_path):
    builder = opsmith.GraphBuilder()
    builder.output("y", ops.conv(builder.input("x", "float32", (1, "h", "w", 16)), normal(rng, 16, 5, 5, 16)))
    export(builder.build(), "cortex-a76", tmp_path, name="net")
    used = set(re.findall(rb"\b[xw](\d+)\b", tool("aarch64-linux-gnu-objdump", "-d", tmp_path / "net.o")))
    assert {b"17", b"19"} <= used and b"18" not in used


@pytest.mark.parametrize(
    ("target", "cpu", "expected"),
    [
        ("cortex-a76", "cortex-a53", False),
        ("cortex-a76", "cortex-a76", True),
        ("cortex-a710", "cortex-a76", False),
        ("cortex-a710", "max", True),
        *((name, "", name in [it.name for it in llvm.host_targets()]) for name in ("avx2", "avxvnni", "avx512vnni")),
    ],
)
def test_the_check_of_features(target, cpu, expected, tmp_path):
    export(parsed(tmp_path, "(float[2] x) => (float[2] y) { y = Neg(x) }"), target, tmp_path)
    run(target, tmp_path, f"EXPECT(net_is_supported() == {expected:d});", cpu=cpu)


@pytest.mark.parametrize(
    ("name", "prefix"), [("3-D net.v2", "model_3_d_net_v2"), ("stdint", "model_stdint"), ("é*/", "ue9"), ("_", "model")]
)
def test_any_names_give_valid_c_and_cxx(name, prefix, tmp_path):
    builder = opsmith.GraphBuilder()
    for odd in ODD_NAMES[1:]:
        quantization = opsmith.Quantization([0.5, 1e-30], [-3, 4], 1)
        builder.output(f"{odd} ", builder.input(odd, "int8", (odd, 2), quantization))
    report = export(builder.build(), "host", tmp_path, name=name)
    assert report.name == prefix
    printed = run_file("host", tmp_path / "main.c")
    assert all(f"{odd} : 0 0\n".encode() in printed for odd in ODD_NAMES[1:9])
    tool("g++", "-std=c++11", *STRICT[1:], "-fsyntax-only", "-x", "c++", tmp_path / "main.c")


def test_quantization_is_in_the_header(tmp_path):
    builder = opsmith.GraphBuilder()
    builder.output("y", builder.input("x", "int8", (2, 3), opsmith.Quantization(0.1, -7)))
    export(builder.build(), "host", tmp_path, name="net")
    body = """EXPECT(NET_INPUT0_SCALE == 0.1f && 1-NET_OUTPUT0_ZERO_POINT == 8 && (net_input0_t)-1 < 0);
        EXPECT(NET_INPUT0_RANK == 2 && NET_INPUT0_DIM1 == 3 && NET_INPUT0_COUNT == 6);"""
    run("host", tmp_path, body)


class OnlyNumPy(opsmith.Operator, register=False):
    def infer(self, x):
        return x

    def reference(self, x):
        return np.sort(x)


class TestRefusals:
    @pytest.fixture
    def refusal(self, tmp_path):
        def refusal(graph, target, **options):
            with pytest.raises(opsmith.Error) as caught:
                export(graph, target, tmp_path / "out", **options)
            assert not (tmp_path / "out").exists()
            return str(caught.value)

        return refusal

    def test_an_operator_with_only_a_reference(self, refusal):
        builder = opsmith.GraphBuilder()
        builder.output("y", builder.name("sorter", OnlyNumPy()(builder.input("x", "float32", (4,)))))
        assert "OnlyNumPy 'sorter': it has no kernel" in refusal(builder.build(), "host")

    def test_a_node_that_needs_the_maths_library(self, refusal, tmp_path):
        graph = parsed(tmp_path, "(double[2] x) => (double[2] y) { [bend] y = Atan(x) }")
        assert "Atan 'bend': atan" in refusal(graph, "cortex-a53")

    def test_a_free_dimension_on_a_microcontroller(self, refusal, tmp_path):
        graph = parsed(tmp_path, "(float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }")
        assert re.search("input 'x'.*'batch' cannot be free.*--shape x=1,3", refusal(graph, "cortex-m4"))

    def test_limits_name_what_takes_the_room(self, refusal, graph, tmp_path):
        report = export(graph, "cortex-m4", tmp_path / "fits")
        export(graph, "cortex-m4", tmp_path / "fits", ram=report.ram_bytes, flash=report.flash_bytes)
        message = refusal(graph, "cortex-m4", ram=report.ram_bytes - 1)
        assert f"needs {report.ram_bytes:,} bytes of RAM" in message and "flash" not in message
        assert re.search(r"fullest at .*'widen'.*\n +4,608 .*widen.*\n(.*\n)? +1,024  input 'image'", message + "\n")
        assert re.search(r"weights are those of:\n +4,608  Conv", refusal(graph, "cortex-m4", flash=1000))

    @pytest.mark.parametrize(
        ("target", "options", "complaint"),
        [
            ("cortex-m0", {}, "there is no target 'cortex-m0'; the targets are host, x86-64"),
            ("cortex-m4", {"threads": 2}, "has no threads"),
            ("cortex-m55", {"float_abi": "soft"}, "hard or softfp"),
            ("host", {"float_abi": "hard"}, "only a microcontroller"),
            ("cortex-a53+fp16", {}, "no float16 arithmetic"),
            ("x86-64-v3+fp16", {}, "no float16 arithmetic"),
            ("host+fp16", {}, "no float16 arithmetic"),
            ("host", {"ram": "64K"}, "whole number of bytes"),
            ("host", {"tolerance": float("nan")}, "tolerance"),
        ],
    )
    def test_options(self, refusal, graph, target, options, complaint):
        assert complaint in refusal(graph, target, **options)

    def test_a_file_that_cannot_be_written_leaves_no_other(self, graph, tmp_path):
        (tmp_path / "main.c").mkdir()
        with pytest.raises(opsmith.Error, match=r"main\.c: it is a folder"):
            export(graph, "host", tmp_path)
        assert [it.name for it in tmp_path.iterdir()] == ["main.c"]
