"""Prints a traced kernel as OpenCL C 1.2: one `__kernel` for each stage, with a work-item for each task.

    __kernel void stage(__global int *status, long tasks, parameters...)

A size is one `long`; memory is a buffer and then a `long` offset in bytes. A stage with a `group` must be launched in
groups of that size. In the others, work-items past `tasks` do nothing, so the global size may be rounded up. `status`
starts as 0 and takes the status of a check that fails, after which later stages do nothing. Each work-item is its own
worker: `WORKERS` must be the most tasks that any stage has.

Flushing denormals, and rounding division and square roots correctly, are build options. Modules may be concatenated.
"""

import re

from opsmith.codegen.llvm_ir import stage_name
from opsmith.codegen.opencl_c import doubles
from opsmith.codegen.opencl_c.formulas import DIVISION
from opsmith.codegen.opencl_c.function import Function
from opsmith.ir.errors import Error
from opsmith.lang.program import Kernel, Size
from opsmith.lang.targets import Target


def module(kernel: Kernel, name: str, target: Target) -> str:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise Error(f"an OpenCL kernel's name is a letter and then letters, digits or underscores, not {name!r}")
    parameters = ["volatile __global int *status", "long tasks"]
    for number, parameter in enumerate(kernel.parameters):
        parameters += [] if isinstance(parameter, Size) else [f"__global uchar *buffer{number}"]
        parameters.append(f"long argument{number}")
    functions = []
    for number, stage in enumerate(kernel.stages):
        size = f"__attribute__((reqd_work_group_size({stage.group}, 1, 1)))\n" if stage.group else ""
        head = f"{size}__kernel void {stage_name(name, number)}({', '.join(parameters)})"
        functions.append(f"{head} {{\n{Function(stage, target).body()}\n}}")
    text = "\n\n".join(functions)
    needs = {
        r"\bdouble": "#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
        r"\bas_half": "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        r"\bf64_": doubles.SOURCE,
        r"\bf32_div": DIVISION,
    }
    prelude = [source for sign, source in needs.items() if re.search(sign, text)]
    return "\n\n".join(["#pragma OPENCL FP_CONTRACT OFF", *prelude, text]) + "\n"
