"""Says where a file computes otherwise than its user may expect."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from opsmith.formats.cuts import listed
from opsmith.formats.spelling import TargetNode
from opsmith.formats.tflite.writing import kernels
from opsmith.ir.errors import FallbackWarning, warn
from opsmith.ir.graph import Node
from opsmith.ir.types import is_float

_MOST_LISTED = 4
_NO_ARITHMETIC = {"QUANTIZE", "DEQUANTIZE", "RESHAPE", "TRANSPOSE", "SHAPE", "IF", "WHILE"}


def warn_of_floats(targets: Sequence[TargetNode]) -> None:
    """If some operators give quantized tensors, and others compute in floats."""
    if not any(y.type.quantization for target in targets for y in target.outputs if target.kind not in kernels.MOVES):
        return
    working = [target for target in targets if target.kind not in _NO_ARITHMETIC and target.inputs and target.outputs]
    floats = [it for it in working if is_float(kernels.deciding(it.kind, it.inputs).dtype) and it.origins]
    _warn("the model is not integer-only, since these nodes compute in floats", floats)


def warn_of_narrowing(nodes: Sequence[Node]) -> None:
    _warn("TFLite has no 64-bit kernels for these nodes, so they compute in 32 bits", nodes)


def _warn(message: str, nodes: Iterable[Node | TargetNode]) -> None:
    names: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for origin in (origin for node in nodes for origin in node.origins):
        names[origin.kind][origin.name or origin.kind] = None
    if names:
        lines = (f"  {kind}: {listed(found, _MOST_LISTED)}" for kind, found in names.items())
        warn("\n".join([f"{message}:", *lines]), FallbackWarning)
