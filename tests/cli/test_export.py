import json
from pathlib import Path

import numpy as np
import pytest


def test_it_writes_the_files_and_reports(command):
    output = command("export pair.onnx --target cortex-m4 -o out --ram 1K --flash 1MiB").output
    assert "pair for cortex-m4" in output and "RAM: " in output
    for name in "pair.o", "pair.h", "main.c", "pair.cmake", "pair_report.txt", "zephyr/module.yml":
        assert Path("out", name).stat().st_size


def test_a_self_test_takes_its_sizes_from_the_input(command):
    np.save("x.npy", np.ones((5, 3), np.float32))
    report = json.loads(command("export double.onnx -t cortex-a76+fp16 -o out --self-test -i x.npy --json").output)
    assert (report["target"], report["sizes"]) == ("cortex-a76+fp16", {"batch": 5})
    assert "double_self_test" in Path("out/double.h").read_text()


@pytest.mark.sampled(0.34)
@pytest.mark.parametrize(
    ("target", "context", "sizes"),
    [("cortex-m55", 48, {}), ("cortex-a53", 48, {"tokens": 8}), ("x86-64", 3, {"tokens": 3})],
)
def test_a_language_model(target, context, sizes, command, tmp_path):
    pytest.importorskip("tokenizers")
    from tests.llm.chatting import write_tiny_llama

    write_tiny_llama(tmp_path)
    output = command(f"export {tmp_path} -t {target} -o out --name tiny --context {context} --self-test --json").output
    assert json.loads(output)["sizes"].items() >= sizes.items()
    assert f"#define TINY_CAPACITY {context} " in Path("out/tiny.h").read_text()


@pytest.mark.parametrize(
    ("line", "exit_code", "complaint"),
    [
        ("missing.onnx -t pentium", 1, "there is no target 'pentium'"),
        ("double.onnx -t cortex-m4", 1, "--shape x=1,3"),
        ("pair.onnx -t cortex-m4 --ram 100", 1, "input 'a'"),
        ("pair.onnx -t host --ram lots", 2, "not a number of bytes"),
        ("pair.onnx -t host -i x.npy", 2, "--self-test"),
        ("pair.onnx -t host --tolerance 0.1", 2, "--self-test"),
        ("pair.onnx -t host --context 8", 2, "for language models"),
    ],
)
def test_refusals_write_nothing(command, line, exit_code, complaint):
    assert complaint in command(f"export {line} -o out", exit_code).output
    assert not Path("out").exists()
