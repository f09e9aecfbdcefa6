"""The files that an export writes, as other tools see them, and what it refuses."""

import errno
import os
import re
from pathlib import Path

import numpy as np
import pytest

import opsmith
from examples.firmware import boards
from opsmith import ops
from opsmith.codegen import llvm
from opsmith.export import c_text, export
from opsmith.export.report import check_limits
from tests.export.programs import STRICT, need, parsed, run, run_file, tool
from tests.support import normal

NEGATION = "(float[2] x) => (float[2] y) { y = Neg(x) }"
ODD_NAMES = [
    "",
    "int",
    "a-b",
    "a_b",
    "a__b",
    "*/ #error /*",
    'q"\\',
    "??/\nx",
    "入力",
    "\ud800",
    "9",
    "run",
    "input0_t",
    "x" * 5000,
]


@pytest.fixture
def graph(rng):
    builder = opsmith.GraphBuilder()
    image = builder.input("image", "float32", (1, 8, 8, 4))
    wide = builder.name("widen", ops.relu(ops.conv(image, normal(rng, 32, 3, 3, 4))))
    builder.output("y", builder.name("narrow", ops.conv(wide, normal(rng, 2, 1, 1, 32))))
    return builder.build()


@pytest.mark.sampled(0.4)
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v4", "cortex-a710", "cortex-m7", "cortex-m33"])
def test_the_object_keeps_its_promises(target, graph, tmp_path):
    report = export(graph, target, tmp_path, name="net", self_test=True)
    assert {it.relative_to(tmp_path).as_posix() for it in tmp_path.rglob("*") if it.is_file()} == set(report.files)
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


def test_cmake_links_the_object_once_however_it_is_reached(graph, tmp_path):
    need("cmake", "make", "g++")
    export(graph, "host", tmp_path / "a model", name="net", threads=2, self_test=True)
    (tmp_path / "main.cpp").write_text((tmp_path / "a model" / "main.c").read_text())
    (tmp_path / "part.cpp").write_text("")
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.16)
        project(app CXX)
        include("a model/net.cmake")
        include("a model/net.cmake")
        add_library(part STATIC part.cpp)
        target_link_libraries(part PRIVATE opsmith::net)
        add_executable(app main.cpp)
        target_link_libraries(app PRIVATE opsmith::net part)"""
    )
    tool("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    tool("cmake", "--build", tmp_path / "build")
    assert tool(tmp_path / "build" / "app").startswith(b"y: 0 0")


def test_the_zephyr_module_builds_with_stand_ins_for_zephyrs_commands(tmp_path):
    need("cmake", "make", "arm-none-eabi-gcc")
    export(parsed(tmp_path, NEGATION), "cortex-m33", tmp_path / "net")
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.20)
        set(CMAKE_SYSTEM_NAME Generic)
        set(CMAKE_C_COMPILER arm-none-eabi-gcc)
        set(CMAKE_C_FLAGS "-mcpu=cortex-m33 -mfloat-abi=hard --specs=nosys.specs")
        project(firmware C)
        add_executable(app main.c)
        macro(zephyr_library_named name)
          add_library(${name} STATIC "")
          set(ZEPHYR_CURRENT_LIBRARY ${name})
          target_link_libraries(app PRIVATE ${name})
        endmacro()
        function(zephyr_library_sources)
          target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGV})
        endfunction()
        function(zephyr_include_directories)
          target_include_directories(app PRIVATE ${ARGV})
        endfunction()
        set(CONFIG_OPSMITH_NET y)
        add_subdirectory(net/zephyr)"""
    )
    (tmp_path / "net" / "main.c").rename(tmp_path / "main.c")
    tool("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    tool("cmake", "--build", tmp_path / "build")
    assert b" T net_run" in tool("arm-none-eabi-nm", tmp_path / "build" / "app")


def test_an_applications_own_files_are_left_alone(tmp_path):
    graph = parsed(tmp_path, NEGATION)
    export(graph, "cortex-m4", tmp_path, name="first")
    for name in "main.c", "zephyr/Kconfig":
        (tmp_path / name).write_text((tmp_path / name).read_text().partition("\n")[2])
    report = export(graph, "cortex-m4", tmp_path, name="second")
    assert report.kept == ("main.c", "zephyr/Kconfig") and "main.c" not in report.files
    assert all("first" in (tmp_path / name).read_text() for name in report.kept)
    assert "second" in (tmp_path / "zephyr" / "module.yml").read_text()


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("abi", ["hard", "softfp", "soft"])
def test_each_float_abi_runs_in_a_firmware_of_its_own(abi, graph, tmp_path):
    need(boards.COMPILER, boards.EMULATOR)
    export(graph, "cortex-m4", tmp_path, name="net", float_abi=abi, self_test=True)
    flags = [f"-mfloat-abi={abi}", "-Werror"]
    for library in "libc.a", "libgcc.a":  # Given this ABI after the board's own, GCC would take those of neither.
        found = tool(boards.COMPILER, "-mcpu=cortex-m4", *flags, f"-print-file-name={library}")
        flags.append(f"-L{Path(found.decode()).parent}")
    firmware = boards.build("cortex-m4", [tmp_path / "main.c", tmp_path / "net.o"], tmp_path / "firmware", flags)
    assert boards.run("cortex-m4", firmware, timeout=20).startswith(b"y: 0 0")
    code = tool("arm-none-eabi-objdump", "-d", tmp_path / "net.o")
    assert (b".f32" in code) == (abi != "soft")
    assert f"-mfloat-abi={abi}." in (tmp_path / "zephyr" / "Kconfig").read_text()


@pytest.mark.parametrize(("target", "compiler"), [("x86-64", "gcc"), ("cortex-a76", "aarch64-linux-gnu-gcc")])
def test_the_object_suits_an_android_library(target, compiler, rng, tmp_path):
    builder = opsmith.GraphBuilder()
    builder.output("y", ops.conv(builder.input("x", "float32", (1, "h", "w", 16)), normal(rng, 16, 5, 5, 16)))
    export(builder.build(), target, tmp_path, name="net", threads=2)
    flags = "-shared", "-pthread", "-Wl,-z,text,-z,defs,-z,max-page-size=16384,--fatal-warnings"
    tool(compiler, *flags, tmp_path / "net.o", "-o", tmp_path / "net.so")
    if target == "cortex-a76":
        used = set(re.findall(rb"\b[xw](\d+)\b", tool("aarch64-linux-gnu-objdump", "-d", tmp_path / "net.o")))
        assert {b"17", b"19"} <= used and b"18" not in used


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize(
    ("target", "cpu", "expected"),
    [
        ("cortex-a76", "cortex-a53", False),
        ("cortex-a76", "cortex-a76", True),
        ("cortex-a710", "cortex-a76", False),
        ("cortex-a710", "max", True),
        ("x86-64-v2", "Conroe", False),
        ("x86-64-v2", "Nehalem", True),
        ("x86-64-v3", "Nehalem", False),
        ("x86-64-v3", "Haswell", True),
        ("x86-64-v4", "Haswell", False),
        *((name, "max", name in [it.name for it in llvm.host_targets()]) for name in ("avx2", "avxvnni", "avx512vnni")),
    ],
)
def test_the_check_of_features(target, cpu, expected, tmp_path):
    export(parsed(tmp_path, NEGATION), target, tmp_path)
    run(target, tmp_path, f"EXPECT(net_is_supported() == {expected:d});", cpu=cpu)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("3-D net.v2", "model_3_d_net_v2"), ("stdint", "model_stdint"), ("X", "model_x"), ("é*/", "ue9"), ("_", "model")],
)
def test_a_models_name_becomes_a_prefix(name, prefix):
    assert c_text.prefix(name) == prefix


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("name", ["in", "int", "x", "../é*/\n$(a)"])
@pytest.mark.linux
def test_any_names_give_valid_c_and_cxx(name, tmp_path):
    builder = opsmith.GraphBuilder()
    for odd in ODD_NAMES[1:]:
        quantization = opsmith.Quantization([0.5, 1e-30], [-3, 4], 1)
        builder.output(f"{odd} ", builder.input(odd, "int8", (odd, 2), quantization))
    export(builder.build(), "host", tmp_path, name=name)
    printed = run_file("host", tmp_path / "main.c")
    assert all(f"{odd} : 0 0\n".encode() in printed for odd in ODD_NAMES[1:9])
    tool("g++", "-std=c++11", *STRICT[1:], "-fsyntax-only", "-include", "unistd.h", "-x", "c++", tmp_path / "main.c")


@pytest.mark.linux
def test_quantization_is_in_the_header(tmp_path):
    builder = opsmith.GraphBuilder()
    builder.output("y", builder.input("x", "int8", (2, 3), opsmith.Quantization(0.1, -7)))
    export(builder.build(), "host", tmp_path, name="net")
    body = """EXPECT(NET_INPUT0_SCALE == 0.1f && 1-NET_OUTPUT0_ZERO_POINT == 8 && (net_input0_t)-1 < 0);
        EXPECT(NET_INPUT0_TYPE == OPSMITH_INT8 && OPSMITH_INT8 == 3 && OPSMITH_FLOAT32 == 1 && OPSMITH_BFLOAT16 == 16);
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
        assert "OnlyNumPy 'sorter': it has no kernel" in refusal(builder.build(), "x86-64")

    def test_a_node_that_needs_the_maths_library(self, refusal, tmp_path):
        graph = parsed(tmp_path, "(double[2] x) => (double[2] y) { [bend] y = Atan(x) }")
        assert "Atan 'bend': atan" in refusal(graph, "cortex-a53")

    def test_a_free_dimension_on_a_microcontroller(self, refusal, tmp_path):
        graph = parsed(tmp_path, "(float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }")
        assert re.search("input 'x'.*'batch' cannot be free.*--shape x=1,3", refusal(graph, "cortex-m4"))

    def test_the_advised_shape_is_one_that_the_model_takes(self, refusal, rng):
        builder = opsmith.GraphBuilder()
        builder.output("y", ops.conv(builder.input("x", "float32", ("n", "h", "w", 2)), normal(rng, 1, 7, 7, 2)))
        assert "--shape x=1,8,8,2," in refusal(builder.build(), "cortex-m4")

    def test_an_output_that_grows_on_a_microcontroller(self, refusal):
        builder = opsmith.GraphBuilder(capacity=3)
        builder.output("y", -builder.append("history", builder.input("x", "float32", (1, 2))))
        assert re.search("output 'y'.*cannot grow", refusal(builder.build(), "cortex-m4"))

    def test_a_full_disk_leaves_no_folder(self, refusal, tmp_path, monkeypatch):
        def fail(_):
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fail)
        assert "No space left" in refusal(parsed(tmp_path, NEGATION), "cortex-m4")

    def test_limits_name_what_takes_the_room(self, refusal, graph, tmp_path):
        report = export(graph, "cortex-m4", tmp_path / "fits")
        check_limits(report, report.ram_bytes, report.flash_bytes)
        message = refusal(graph, "cortex-m4", ram=report.ram_bytes - 1, flash=report.flash_bytes - 1)
        assert f"needs {report.ram_bytes:,} bytes of RAM" in message
        assert re.search(r"fullest at .*'widen'.*\n +4,608 .*widen.*\n(.*\n)? +1,024  input 'image'", message + "\n")
        assert re.search(r"weights are those of:\n +4,608  Conv", message)

    @pytest.mark.parametrize(
        ("target", "options", "complaint"),
        [
            ("cortex-m0", {}, "there is no target 'cortex-m0'; the targets are host, x86-64"),
            ("cortex-m4", {"threads": 2}, "has no threads"),
            ("cortex-m55", {"float_abi": "soft"}, "hard or softfp"),
            ("x86-64", {"float_abi": "hard"}, "only a microcontroller"),
            ("cortex-a53+fp16", {}, "no float16 arithmetic"),
            ("x86-64-v3+fp16", {}, "no float16 arithmetic"),
            pytest.param("host+fp16", {}, "no float16 arithmetic", marks=pytest.mark.linux),
            ("x86-64", {"ram": "64K"}, "whole number of bytes"),
            ("x86-64", {"tolerance": float("nan")}, "tolerance"),
        ],
    )
    def test_options(self, refusal, graph, target, options, complaint):
        assert complaint in refusal(graph, target, **options)

    def test_a_file_that_cannot_be_written_leaves_no_other(self, graph, tmp_path):
        (tmp_path / "main.c").mkdir()
        with pytest.raises(opsmith.Error, match=r"main\.c: it is a folder"):
            export(graph, "x86-64", tmp_path)
        assert [it.name for it in tmp_path.iterdir()] == ["main.c"]
