import json

import click
import pytest

from opsmith.cli.main import main


def command_lines(command, prefix=""):
    yield prefix
    for name, subcommand in command.commands.items() if isinstance(command, click.Group) else ():
        yield from command_lines(subcommand, f"{prefix} {name}")


@pytest.mark.parametrize("line", list(command_lines(main)))
def test_every_command_takes_a_plugin_and_reports_its_failure(command, tmp_path, line):
    (tmp_path / "bad.py").write_text("1 / 0")
    assert command(f"{line} --help").stdout.count("--plugin FILE") == 1
    assert command(f"{line} --plugin bad.py", exit_code=1).stderr.startswith("Error: bad.py: ZeroDivisionError")


def test_built_in_backends(command):
    cpu, ref, opencl = json.loads(command("backends --json").stdout)["backends"][:3]
    assert (cpu["name"], cpu["aliases"], cpu["available"], cpu["reason"]) == ("cpu", ["CpuAcc"], True, None)
    assert cpu["hardware"] in command("backends").stdout
    assert (ref["aliases"], opencl["aliases"], opencl["available"]) == (["CpuRef"], ["GpuAcc"], False)


def test_inspect_says_why_a_backend_was_passed_over(command):
    assert "cpu (opencl: it is unavailable: " in command("inspect double.onnx --backends GpuAcc,CpuAcc").stdout
    assert "no backend in the list is available" in command("inspect double.onnx --backends GpuAcc", 1).stderr


def test_opencl_devices_are_listed(command, opencl):
    found = json.loads(command("backends --json").stdout)["opencl_devices"][opencl.number]
    assert (found["name"], found["buffer_bytes"]) == (opencl.name, opencl.handle.max_mem_alloc_size)
    assert f"opencl:{opencl.number}  {opencl.name}" in command("backends").stdout
    assert "__kernel void" in command("inspect double.onnx --backends opencl --ir 0").stdout
