"""main.c: a program that runs the model once, on zeros."""

from opsmith.export.folder import NOTICE
from opsmith.export.interface import Interface, Port
from opsmith.ir import dims


def example(interface: Interface, sizes: dict[str, int], may_grow: bool, has_test: bool) -> str:
    """`sizes` are values of the free dimensions that the model accepts."""
    name, macro, is_hosted = interface.name, interface.name.upper(), not interface.target.microcontroller
    statics, body = _hosted(interface, sizes, may_grow, has_test) if is_hosted else _bare(interface, may_grow)
    if has_test:
        body.append(f"CHECK({name}_self_test(&context));")
    if interface.state:
        body.append(f"CHECK({name}_reset(&context));")
    body += ["", "/* Put real data here. */"]
    body += [f"memset({it.parameter}, 0, {_nbytes(interface, it, sizes)});" for it in interface.inputs]
    arguments = ["&context", *(f"&{it.parameter}" if it.is_late else it.parameter for it in interface.ports)]
    body.append(f"CHECK({name}_run({', '.join(arguments)}));")
    for port in interface.outputs:
        count = " * ".join(f"context.{port.label}_shape[{axis}]" for axis in range(port.type.rank))
        arguments = [f"{macro}_{port.label.upper()}_NAME", port.parameter]
        is_float = port.type.dtype.name in ("float32", "float64")
        arguments += [f"{macro}_{port.label.upper()}_COUNT" if port.is_fixed else count]
        arguments += ['" %g"', "double"] if is_float else ['" %ld"', "long"]
        body.append(f"SHOW({', '.join(arguments)});")
    if interface.threads > 1:
        body.append(f"CHECK({name}_pool_stop(&pool));")
    if is_hosted:
        owned = ["context.arena", *["context.state"] * bool(interface.state)]
        body += [f"free({it});" for it in (*owned, *(port.parameter for port in interface.ports if not port.is_late))]
    lines = "\n".join(f"    {line}".rstrip() for line in body)
    return f"""\
/* {NOTICE} */
/* Runs {name} once, on zeros, and prints the start of each output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "{name}.h"

#define CHECK(call) do {{ \\
    int status = (call); \\
    if (status != {macro}_OK) {{ printf("%s\\n", {name}_message(status)); return 1; }} \\
}} while (0)

#define SHOW(name, values, count, format, type) do {{ \\
    printf("%s:", name); \\
    for (size_t i = 0; i != (count) && i < 10; i++) printf(format, (type)(values)[i]); \\
    printf("\\n"); \\
}} while (0)

{statics}

int main(void) {{
{lines}
    return 0;
}}
"""


def _bare(interface: Interface, may_grow: bool) -> tuple[str, list[str]]:
    name, macro = interface.name, interface.name.upper()
    aligned = f"__attribute__((aligned({macro}_ALIGNMENT)))"
    spare = " + 4096 /* for the sizes that depend on data */" if may_grow else ""
    statics = [f"static {name}_context context;", f"static unsigned char arena[{macro}_ARENA_BYTES{spare}] {aligned};"]
    body = ["context.arena = arena;", "context.arena_bytes = sizeof arena;"]
    if interface.state:
        statics.append(f"static unsigned char state[{macro}_STATE_BYTES] {aligned};")
        body.append("context.state = state;")
    for port in interface.ports:
        type, place = f"{name}_{port.label}_t *", f"(void *)(arena + {macro}_{port.label.upper()}_OFFSET)"
        body.append(f"const {type}{port.parameter};" if port.is_late else f"{type}{port.parameter} = ({type}){place};")
    return "\n".join(statics), body


def _hosted(interface: Interface, sizes: dict[str, int], may_grow: bool, has_test: bool) -> tuple[str, list[str]]:
    name, macro = interface.name, interface.name.upper()
    statics = [f"static {name}_context context;"]
    body = [f'if (!{name}_is_supported()) {{ printf("this processor cannot run {name}\\n"); return 1; }}']
    body += [f"context.{field} = {sizes[key]};" for key, field in interface.free.items()]
    if interface.arena_varies:
        body.append(f"CHECK({name}_measure(&context));")
    body.append(
        f"context.arena_bytes = {'context.arena_needed' if interface.arena_varies else f'{macro}_ARENA_BYTES'};"
    )
    if has_test:
        test = f"{macro}_SELF_TEST_ARENA_BYTES"
        body.append(f"if (context.arena_bytes <= {test}) context.arena_bytes = {test};")
    if may_grow:
        body.append("context.arena_bytes += 64 << 20; /* for the sizes that depend on data */")
    body.append("context.arena = malloc(context.arena_bytes);")
    if interface.state:
        body.append(f"context.state = malloc({macro}_STATE_BYTES);")
    if interface.threads > 1:
        statics.append(f"static {name}_pool pool;")
        body += [f"CHECK({name}_pool_start(&pool, {macro}_MAX_THREADS));", "context.pool = &pool;"]
    for port in interface.ports:
        type = f"{name}_{port.label}_t *"
        if port.is_late:
            body.append(f"const {type}{port.parameter};")
        else:
            body.append(f"{type}{port.parameter} = ({type})malloc({_nbytes(interface, port, sizes)});")
    return "\n".join(statics), body


def _nbytes(interface: Interface, port: Port, sizes: dict[str, int]) -> str:
    if port.is_fixed:
        return f"{interface.name.upper()}_{port.label.upper()}_BYTES"
    if port in interface.outputs:
        factors = [f"context.{port.label}_shape[{axis}]" for axis in range(port.type.rank)]
    else:
        fields: dict[dims.Dim, str] = {dims.symbol(key): f"context.{field}" for key, field in interface.free.items()}
        factors = [fields.get(size) or str(dims.evaluate(size, sizes)) for size in port.type.shape]
    return " * ".join([f"sizeof *{port.parameter}", *factors])
