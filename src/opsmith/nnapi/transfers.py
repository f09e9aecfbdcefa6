"""Between a client's memory and the arrays that a program reads and writes."""

from typing import Any

import numpy as np

from opsmith.ir.types import Array
from opsmith.nnapi.ends import Bound, End
from opsmith.nnapi.programs import Program
from opsmith.nnapi.status import DriverError, OutputShape, Status


def bound_array(end: End, array: Any) -> Bound:
    if not isinstance(array, np.ndarray | np.generic) or array.dtype != end.dtype:
        came = getattr(array, "dtype", type(array).__name__)
        raise DriverError(f"{end.label} must be an array of {end.dtype}, not {came}")
    flat = np.ascontiguousarray(array).reshape(-1)
    return end.bind(flat.view(np.uint8).data, end.narrowed(array.shape if end.is_tensor else ()))


def readable(end: End, bound: Bound) -> Array | None:
    array = bound.buffer._contents(bound.dimensions) if bound.buffer else bound.array
    if array is None:
        return None
    if end.is_bool:  # NNAPI takes any other byte than 0 for true, and kernels only 1
        return array.view(np.uint8).astype(bool)
    return array if array.flags.aligned else array.copy()


def output_places(program: Program, inputs: list[Array], outputs: list[Bound]) -> list[Array]:
    """Where the program writes each output: in its own memory if that is large enough, aligned and not shared."""
    taken = [*inputs]
    for output, (shape, dtype) in zip(outputs, program.outputs, strict=True):
        place = output.array
        if place is None or place.shape != shape or not place.flags.aligned:
            place = np.empty(shape, dtype)
        else:
            for other in taken:
                if np.may_share_memory(place, other):
                    place = np.empty(shape, dtype)
                    break
        taken.append(place)
    return taken[len(inputs) :]


def deliver(results: list[Array], outputs: list[Bound]) -> tuple[OutputShape, ...]:
    shapes: list[OutputShape] = []
    faults = []
    for result, output in zip(results, outputs, strict=True):
        fits, memory = True, output.memory
        if output.buffer:
            output.buffer._array = result
        elif memory is not None and result is not output.array:
            if fits := result.nbytes <= len(memory):
                np.ndarray(result.shape, result.dtype, memory)[...] = result
            else:
                needs = f"has dimensions {list(result.shape)} and needs {result.nbytes} bytes"
                faults.append(f"output {len(shapes)} {needs}, but was given {len(memory)}")
        shapes.append(OutputShape(result.shape, fits))
    if faults:
        error = DriverError("; ".join(faults), Status.OUTPUT_INSUFFICIENT_SIZE)
        error.output_shapes = tuple(shapes)
        raise error
    return tuple(shapes)
