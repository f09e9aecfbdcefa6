"""Runs exported models on QEMU's boards, many to one firmware."""

import numpy as np
import pytest

from examples.firmware import boards

needs_boards = pytest.mark.skipif(bool(boards.missing()), reason=str(boards.missing()))


def _runner(name, graph, runs):
    macro = name.upper()
    ends = [f"INPUT{n}" for n in range(len(graph.inputs))], [f"OUTPUT{n}" for n in range(len(graph.outputs))]
    return "\n".join(
        [
            f"{name}_context {name} = {{.arena = arena, .arena_bytes = {macro}_ARENA_BYTES}};",
            f"{name}.state = state; if ({name}_reset(&{name})) return 2;" if graph.state else "",
            f"for (int run = 0; run < {runs}; run++) {{",
            f"memset(arena, 0xA5, {macro}_ARENA_BYTES); top = tensors;",
            *(f"void *{end} = take({macro}_{end}_BYTES);" for end in (*ends[0], *ends[1])),
            *(f"board_read({end}, {macro}_{end}_BYTES);" for end in ends[0]),
            f"if ({name}_run({', '.join([f'&{name}', *ends[0], *ends[1]])})) return 1;",
            *(f"board_write({end}, {macro}_{end}_BYTES);" for end in ends[1]),
            "}",
        ]
    )


def run_exported(target, folder, models):
    """`models` maps each name that was exported into `folder` to its graph, and its list of inputs for each run.

    The result has the list of outputs for each run, by name. State carries over from run to run.
    """
    (folder / "firmware.c").write_text(
        "\n".join(
            [
                '#include <string.h>\n#include "board.h"',
                *(f'#include "{name}.h"' for name in models),
                "static _Alignas(16) uint8_t arena[1 << 20], tensors[1 << 20], state[1 << 16], *top;",
                "static void *take(size_t bytes) { void *start = top; top += bytes / 8 * 8 + 8; return start; }",
                "int main(void) {",
                *(_runner(name, graph, len(runs)) for name, (graph, runs) in models.items()),
                "}",
            ]
        )
    )
    sources = [folder / "firmware.c", *(folder / f"{name}.o" for name in models)]
    given = b"".join(x.tobytes() for _, runs in models.values() for inputs in runs for x in inputs)
    sent = memoryview(
        boards.run(
            target, boards.build(target, sources, folder / "firmware.elf", ["-O0", "-Wno-unused-variable"]), given
        )
    )

    def received(y):
        nonlocal sent
        content, sent = sent[: y.type.nbytes], sent[y.type.nbytes :]
        return np.frombuffer(content, y.dtype).reshape(y.shape)

    outputs = {name: [[*map(received, graph.outputs.values())] for _ in runs] for name, (graph, runs) in models.items()}
    assert not sent
    return outputs
