"""The board support that the firmware example, the tests and the benchmarks stand on."""

import struct

import pytest

from examples.firmware import boards

pytestmark = pytest.mark.skipif(bool(boards.missing()), reason=str(boards.missing()))

PROGRAM = """
#include <stdio.h>
#include "board.h"

static volatile float factor = 1.5f;

int main(void) {
    uint8_t bytes[300];
    board_write(bytes, board_read(bytes, sizeof bytes));
    uint32_t turns = 500000, stack = board_stack_used();
    uint64_t start = board_nanoseconds();
    __asm__ volatile("1: subs %0, #1\\n bne 1b" : "+r"(turns));
    uint32_t figures[] = {board_nanoseconds() - start, stack};
    board_write(figures, sizeof figures);
    printf("%.2f\\n", factor * factor);
    return 0;
}
"""


def firmware(target, folder, program):
    (folder / "main.c").write_text(program)
    return boards.build(target, [folder / "main.c"], folder / "main.elf", ["-Werror"])


@pytest.mark.parametrize("target", boards.BOARDS)
def test_a_board_passes_every_byte_and_counts_instructions(target, tmp_path):
    sent = boards.run(target, firmware(target, tmp_path, PROGRAM), bytes(range(256)))
    instructions, stack = struct.unpack("<II", sent[256:264])
    assert sent[:256] == bytes(range(256))
    assert 1_000_000 - 50 <= instructions <= 1_000_300
    assert 256 <= stack < 600
    assert sent[264:] == b"2.25\n"


def test_a_fault_is_an_error(tmp_path):
    elf = firmware("cortex-m4", tmp_path, 'int main(void) { __asm__("udf #0"); }')
    with pytest.raises(boards.FirmwareError, match=r"ended with 99 .*fault, CFSR 0x00010000"):
        boards.run("cortex-m4", elf)
