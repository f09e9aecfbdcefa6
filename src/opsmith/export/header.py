"""The C header. It is C99, and C++ too."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from onnx import helper

from opsmith.export import c_text, features, pool
from opsmith.export.interface import ALIGNMENT, Interface, Port, Status
from opsmith.export.marks import Marks
from opsmith.ir import dims
from opsmith.ir.types import ALL_DTYPES, DType

_STATUSES = {
    Status.OK: "no error",
    Status.BAD_ARGUMENT: "a pointer is null or misaligned, or an argument is out of range",
    Status.ARENA_TOO_SMALL: "the arena is too small",
    Status.STATE_FULL: "the state is full",
    Status.TOO_LARGE: "the tensors are too large to address",
    Status.NO_THREADS: "a thread could not be started",
    Status.SELF_TEST_FAILED: "the outputs differ from the desktop's",
}


def header(
    interface: Interface,
    arena_bytes: int | None,
    may_grow: bool,
    offsets: dict[int, int],
    test_bytes: int | None,
    complaints: Sequence[str],
    marks: Marks,
) -> str:
    """`arena_bytes` is None if it depends on free dimensions, and `test_bytes` if there is no self-test."""
    name, macro = interface.name, interface.name.upper()
    parts = [
        f"/* The model in {name}.o, compiled for {c_text.comment(interface.target.name)} by opsmith. */\n"
        f"#ifndef OPSMITH_{macro}_H\n#define OPSMITH_{macro}_H",
        f"{features.includes(interface.target)}#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        _types(interface),
        _memory(interface, arena_bytes, may_grow, test_bytes),
        *(_port(interface, port, offsets.get(port.base)) for port in interface.ports),
        "/* Functions return one of these. Greater numbers are the complaints of nodes, such as a bad index. */\n"
        + "\n".join(f"#define {macro}_{status.name} {status.value}" for status in _STATUSES),
        _pool(interface) if interface.threads > 1 else "",
        marks.types(),
        _context(interface),
        *_functions(interface, test_bytes is not None),
        marks.declarations(),
        features.check(name, interface.target),
        _messages(name, complaints),
        "#ifdef __cplusplus\n}\n#endif\n#endif",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _types(interface: Interface) -> str:
    """Each model's header repeats these, which C allows. ONNX's numbers never change."""
    names = dict.fromkeys((*ALL_DTYPES, *(port.type.dtype.name for port in interface.ports)))
    numbers = {name: helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name, name))) for name in names}
    lines = (f"#define {_type_name(name)} {numbers[name]}" for name in sorted(names, key=numbers.__getitem__))
    return "\n".join(["/* Element types, numbered as in ONNX. */", *lines])


def _type_name(dtype: str) -> str:
    return f"OPSMITH_{dtype.upper()}"


def _memory(interface: Interface, arena_bytes: int | None, may_grow: bool, test_bytes: int | None) -> str:
    advice = "" if interface.target.microcontroller else "; 64 is faster"
    least = " /* at least: some sizes depend on data */" if may_grow else ""
    values = {
        "ALIGNMENT": f"{ALIGNMENT} /* of the arena and the state{advice} */",
        "ARENA_BYTES": None if arena_bytes is None else f"{max(arena_bytes, 1)}{least}",  # C has no empty array
        "SELF_TEST_ARENA_BYTES": None if test_bytes is None else f"{max(test_bytes, 1)}{least}",
        "STATE_BYTES": interface.state_bytes if interface.state else None,
        "CAPACITY": interface.growth and f"{interface.growth.capacity} /* the greatest length of the state */",
        "INPUTS": len(interface.inputs),
        "OUTPUTS": len(interface.outputs),
    }
    return "\n".join(f"#define {interface.name.upper()}_{key} {it}" for key, it in values.items() if it is not None)


def _port(interface: Interface, port: Port, offset: int | None) -> str:
    type, quantization = port.type, port.type.quantization
    values: dict[str, object] = {"NAME": c_text.literal(port.name), "TYPE": _type_name(type.dtype.name)}
    values["RANK"] = type.rank
    values |= {f"DIM{axis}": size for axis, size in enumerate(type.shape) if isinstance(size, int)}
    if port.is_fixed:
        values |= {"COUNT": type.size, "BYTES": type.nbytes}
    if offset is not None:
        values["OFFSET"] = f"{offset} /* it may lie here in the arena, where a run overwrites it */"
    if quantization and quantization.axis is None:
        values |= {"SCALE": _float(quantization.scale), "ZERO_POINT": f"({quantization.zero_point})"}
    elif quantization:
        values["AXIS"] = quantization.axis
        values["SCALES"] = f"{{{', '.join(map(_float, quantization.scales))}}}"
        values["ZERO_POINTS"] = f"{{{', '.join(map(str, quantization.zero_points))}}}"
    meaning = ", where q stands for SCALE * (q - ZERO_POINT)" if quantization else ""
    lines = [
        f"/* {c_text.comment(f'{port.name}: {type.dtype.name} {dims.show(type.shape)}')}{meaning} */",
        f"typedef {_c_type(type.dtype)} {interface.name}_{port.label}_t;",
        *(f"#define {interface.name.upper()}_{port.label.upper()}_{key} {value}" for key, value in values.items()),
    ]
    return "\n".join(lines)


def _c_type(dtype: DType) -> str:
    """What C has no type for goes as its bits."""
    bits = f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"
    return {"float32": "float", "float64": "double"}.get(dtype.name, bits)


def _float(number: float) -> str:
    return f"{number:.8e}f"


def _pool(interface: Interface) -> str:
    name = interface.name
    return f"""\
/* Worker threads, which sleep between runs. A pool must not move while it is started. */
#define {name.upper()}_MAX_THREADS {interface.threads}
typedef struct {{ uint64_t opaque[{pool.words(interface.threads)}]; }} {name}_pool;
/* `threads` counts the caller, and is from 1 to {name.upper()}_MAX_THREADS. */
int {name}_pool_start({name}_pool *pool, int threads);
/* Ends the workers and waits for them. It refuses while a run has the pool. */
int {name}_pool_stop({name}_pool *pool);"""


def _context(interface: Interface) -> str:
    members = [
        f"    {it.type}{it.name}{f'[{it.length}]' if it.length else ''}; /* {c_text.comment(it.remark)} */"
        for it in interface.fields
    ]
    start = "/* All that a run changes. Start from zeros. Threads may run at once, each with a context of its own. */"
    return "\n".join([start, "typedef struct {", *members, f"}} {interface.name}_context;"])


def _functions(interface: Interface, has_test: bool) -> list[str]:
    name, context = interface.name, f"{interface.name}_context *context"
    parameters = [context, *(f"const {name}_{it.label}_t *{it.parameter}" for it in interface.inputs)]
    for port in interface.outputs:
        type = f"{name}_{port.label}_t"
        parameters.append(f"const {type} **{port.parameter}" if port.is_late else f"{type} *{port.parameter}")
    late = "\n   An output whose size depends on data comes as a pointer into the arena."
    remark = "Tensors are dense and row-major, and must not overlap." + late * any(it.is_late for it in interface.ports)
    listed = ",\n    ".join(parameters)
    functions = [f"/* {remark} */\nint {name}_run(\n    {listed});"]
    if interface.arena_varies:
        remark = "Checks the context's sizes, and sets what follows from them. It needs no arena."
        functions.append(f"/* {remark} */\nint {name}_measure({context});")
    if interface.state:
        remark = "Gives the state its first values. Call it before the first run."
        functions.append(f"/* {remark} */\nint {name}_reset({context});")
    if has_test:
        remark = "Runs a stored input, and compares with the outputs on the desktop. It resets any state."
        functions.append(f"/* {remark} */\nint {name}_self_test({context});")
    return functions


def _messages(name: str, complaints: Sequence[str]) -> str:
    messages = {int(status): text for status, text in _STATUSES.items()}
    messages.update(enumerate(complaints, Status.FIRST_NODE_ERROR))
    cases = "".join(f"    case {status}: return {c_text.literal(text)};\n" for status, text in messages.items())
    return (
        f"static inline const char *{name}_message(int status) {{\n    switch (status) {{\n"
        f'{cases}    default: return "unknown status";\n    }}\n}}'
    )
