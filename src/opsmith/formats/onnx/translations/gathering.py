"""Gather, which constant indices may turn into a view."""

import numpy as np

from opsmith.formats.meanings.building import reshaped
from opsmith.ir.graph import Results
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ops.gather import Gather
from opsmith.ops.indices import in_range
from opsmith.ops.views import Slice


@translates("onnx", "Gather")
def gather(node: SourceNode) -> Results:
    x, indices = node.input(0), node.input(1)
    axis = x.type.axis(node.attribute("axis", 0))
    y, size = Gather(axis=axis)(x, indices), x.shape[axis]
    if indices.data is None or not indices.data.size or not isinstance(size, int):
        return y
    cells = in_range(indices.data, size).ravel()
    first, last, step = int(cells[0]), int(cells[-1]), int(cells[1] - cells[0]) if len(cells) > 1 else 1
    if step < 1 or (np.diff(cells) != step).any():
        return y
    return reshaped(x if len(cells) == size else Slice(axis=axis, start=first, stop=last + 1, step=step)(x), y.shape)
