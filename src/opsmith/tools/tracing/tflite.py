"""A TFLite file by its own numbers for operators and tensors, which are the ones that TFLite Micro reports."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opsmith import files
from opsmith.formats import tflite
from opsmith.ir.errors import located

if TYPE_CHECKING:
    from opsmith.formats.tflite.tensors import Tensor

# Where the schema's own names for options differ from our reader's.
_OPTIONS = {
    "activation": "fused_activation_function",
    "window_w": "filter_width",
    "window_h": "filter_height",
    "dilation_w": "dilation_w_factor",
    "dilation_h": "dilation_h_factor",
}


def describe(path: Path) -> dict[str, Any] | None:
    """It lists operators that opsmith cannot run too."""
    if not tflite.recognises(files.head(path)):
        return None
    from opsmith.formats.tflite.file import ModelFile

    with located(str(path)):
        file = ModelFile(path)
    tensors, ops = [], []
    for subgraph, body in enumerate(file.bodies):
        numbers = {name: index for index, name in enumerate(body.tensors)}
        tensors += [
            {"name": name, "subgraph_idx": subgraph, "index": numbers[name], "size": _size(it), **_type(it)}
            for name, it in body.tensors.items()
        ]
        ops += [
            {
                "op_name": node.origin.kind,
                "name": node.origin.name,
                "subgraph_idx": subgraph,
                "index": index,
                "inputs": [numbers[name] for name in node.inputs if name],
                "outputs": [numbers[name] for name in node.outputs if name],
                "parameters": {_OPTIONS.get(key, key): value for key, value in node.content.options.items()},
            }
            for index, node in enumerate(body.nodes)
        ]
    main = file.bodies[0]
    signatures = [signature for signature in file.signatures.values() if signature.body is main]
    aliases = {name: alias for it in signatures[::-1] for alias, name in (*it.inputs.items(), *it.outputs.items())}
    inputs, outputs = (
        [{"name": aliases.get(name, name), "name_long": name, **_type(main.tensors[name])} for name in names]
        for names in (main.inputs, main.outputs)
    )
    return {"inputs": inputs, "outputs": outputs, "tensors": tensors, "ops": ops}


def _type(tensor: "Tensor") -> dict[str, Any]:
    shape, given = tensor.record.shape.tolist(), tensor.record.quantization
    scales, zeros = (given.scales.tolist(), given.zero_points.tolist()) if given else ([], [])
    axis = given.axis if given else 0
    return {
        "shape": shape,
        "shape_signature": tensor.record.shape_signature.tolist() or shape,
        "dtype": tensor.kind,
        "quantization": [scales[0], zeros[0]] if len(scales) == len(zeros) == 1 else [0.0, 0],
        "quantization_parameters": {"scales": scales, "zero_points": zeros, "quantized_dimension": axis},
    }


def _size(tensor: "Tensor") -> int:
    bits = re.search(r"[0-9]+", tensor.kind)
    return tensor.buffer.size or -(-math.prod(tensor.record.shape.tolist()) * (int(bits[0]) if bits else 8) // 8)
