"""Writes the header and the library's C source from the table of functions."""

import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from opsmith.nnapi.caching import TOKEN_BYTES
from opsmith.nnapi.codes import OperandType, OperationType
from opsmith.nnapi.driver import Preference
from opsmith.nnapi.ndk.compilations import PRIORITIES
from opsmith.nnapi.ndk.executions import DURATIONS
from opsmith.nnapi.ndk.results import Code
from opsmith.nnapi.ndk.table import HANDLES, Function, Parameter, functions
from opsmith.nnapi.prepared import DEFAULT_LOOP_TIMEOUT, LONGEST_LOOP_TIMEOUT

HEADER = "android/NeuralNetworks.h"

_FEATURE_LEVELS = (27, 28, 29, 30, 31, 1000006, 1000007, 1000008)
_PREFIXED = re.compile(rf"\b(?=({'|'.join(HANDLES)}|OperandType|OperationType|SymmPerChannelQuantParams)\b)")
_CONSTANT_FUNCTIONS = {
    "uint64_t ANeuralNetworks_getDefaultLoopTimeout(void)": round(DEFAULT_LOOP_TIMEOUT * 1e9),
    "uint64_t ANeuralNetworks_getMaximumLoopTimeout(void)": round(LONGEST_LOOP_TIMEOUT * 1e9),
    "int64_t ANeuralNetworks_getRuntimeFeatureLevel(void)": _FEATURE_LEVELS[6],
}
_ENUMS: dict[str, Mapping[str, int]] = {
    "OperandCode": {it.name.replace("SUBGRAPH", "MODEL"): it for it in OperandType},
    "OperationCode": OperationType.__members__,
    "FuseCode": {f"FUSED_{name}": code for code, name in enumerate(("NONE", "RELU", "RELU1", "RELU6"))},
    "PaddingCode": {"PADDING_SAME": 1, "PADDING_VALID": 2},
    "PreferenceCode": {f"PREFER_{it.name}": it for it in Preference},
    "PriorityCode": {f"PRIORITY_{it.name}": code for code, it in PRIORITIES.items()} | {"PRIORITY_DEFAULT": 100},
    "DeviceTypeCode": {f"DEVICE_{it}": n for n, it in enumerate(("UNKNOWN", "OTHER", "CPU", "GPU", "ACCELERATOR"))},
    "FeatureLevelCode": {f"FEATURE_LEVEL_{number}": level for number, level in enumerate(_FEATURE_LEVELS, 1)},
    "DurationCode": {name: code for code, name in enumerate(DURATIONS)},
    "ResultCode": Code.__members__,
}
_STRUCTURES = f"""\
enum {{ ANEURALNETWORKS_MAX_SIZE_OF_IMMEDIATELY_COPIED_VALUES = 128 }};
enum {{ ANEURALNETWORKS_BYTE_SIZE_OF_CACHE_TOKEN = {TOKEN_BYTES} }};

typedef int32_t ANeuralNetworksOperationType;

typedef struct ANeuralNetworksOperandType {{
    int32_t type;
    uint32_t dimensionCount;
    const uint32_t* dimensions;
    float scale;
    int32_t zeroPoint;
}} ANeuralNetworksOperandType;

typedef struct ANeuralNetworksSymmPerChannelQuantParams {{
    uint32_t channelDim;
    uint32_t scaleCount;
    const float* scales;
}} ANeuralNetworksSymmPerChannelQuantParams;

typedef struct AHardwareBuffer AHardwareBuffer;"""


def header() -> str:
    prototypes = [*_CONSTANT_FUNCTIONS, *(_prototype(functions[name]) for name in sorted(functions))]
    parts = [
        "/* The Android NDK's Neural Networks API, as opsmith's libneuralnetworks.so provides it. */",
        "#ifndef OPSMITH_NEURAL_NETWORKS_H\n#define OPSMITH_NEURAL_NETWORKS_H",
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(_enum(name, members) for name, members in _ENUMS.items()),
        _STRUCTURES,
        "\n".join(f"typedef struct ANeuralNetworks{kind} ANeuralNetworks{kind};" for kind in HANDLES),
        "\n".join(textwrap.fill(f"{it};", 120, subsequent_indent="    ") for it in prototypes),
        "#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n\n".join(parts)


def library(python: str, libpython: str, package_folder: Path) -> str:
    """`package_folder` is where this opsmith is imported from, which may be known only to PYTHONPATH."""
    set_up = (
        "import os, signal, sys\n"
        f"folder = os.fsdecode({os.fsencode(package_folder)!r})\n"
        "if folder not in sys.path: sys.path.insert(0, folder)\n"
        "from opsmith.nnapi import ndk\n"
    )
    texts = {"PYTHON": python, "LIBPYTHON": libpython, "PYTHON_HOME": os.getenv("PYTHONHOME", ""), "SET_UP": set_up}
    parts = [
        f'#define _GNU_SOURCE\n#include "{HEADER}"',
        *(f"#define {name} {_string(text)}" for name, text in texts.items()),
        Path(__file__).with_name("bridge.c").read_text(encoding="utf-8"),
        *(f"{prototype} {{ return {value}; }}" for prototype, value in _CONSTANT_FUNCTIONS.items()),
        *map(_definition, functions.values()),
    ]
    return "\n".join(parts)


def _enum(name: str, members: Mapping[str, int]) -> str:
    lines = "".join(f"    ANEURALNETWORKS_{member} = {value:d},\n" for member, value in members.items())
    return f"typedef enum {{\n{lines}}} {name};"


def _parameters(function: Function) -> list[Parameter]:
    result = function.result
    return function.parameters + ([Parameter(f"{result.type}*", result.name, False)] if result else [])


def _prototype(function: Function) -> str:
    listed = ", ".join(f"{_PREFIXED.sub('ANeuralNetworks', it.type)} {it.name}" for it in _parameters(function))
    return f"{'void' if function.name.endswith('_free') else 'int'} ANeuralNetworks{function.name}({listed})"


def _definition(function: Function) -> str:
    parameters, result = _parameters(function), function.result
    formats, values = zip(*map(_passed, parameters), strict=True)
    call = f'call("(s{"".join(formats)})", "{function.name}", {", ".join(values)});'
    if function.name.endswith("_free"):
        lines = [f"if ({parameters[0].name}) {call}"]
    else:
        required = " || ".join(f"!{it.name}" for it in parameters if it.type.endswith("*") and not it.may_be_null)
        lines = [f"if ({result.name}) *{result.name} = NULL;"] if result and result.kind else []
        lines += [f"if ({required}) return ANEURALNETWORKS_UNEXPECTED_NULL;", f"return {call}"]
    return "\n    ".join([f"{_prototype(function)} {{", *lines]) + "\n}\n"


def _passed(parameter: Parameter) -> tuple[str, str]:
    """Its format for Py_BuildValue, and the expression of that type."""
    if parameter.type.endswith("*"):
        return "K", f"(unsigned long long)(uintptr_t){parameter.name}"
    if parameter.type.startswith(("uint", "size_t")):
        return "K", f"(unsigned long long){parameter.name}"
    return ("d", f"(double){parameter.name}") if parameter.type == "float" else ("i", f"(int){parameter.name}")


def _string(text: str) -> str:
    escaped = re.sub(rb"[^\w /.,()=-]", lambda found: b"\\%03o" % found[0][0], os.fsencode(text))
    return f'"{escaped.decode()}"'
