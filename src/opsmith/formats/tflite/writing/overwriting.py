"""Keeps LiteRT from overwriting a tensor that is still needed.

Its planner lets a RESHAPE share its input's memory, and arithmetic overwrite an input. Before that it counts the
readers of the input and of the memory's first owner, but not of the tensors between those. There it gets a copy.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from opsmith.formats.spelling import TargetNode
from opsmith.ir.graph import Value

_SHARING = ("RESHAPE", "BITCAST")
_OVERWRITING = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX")


def with_copies(targets: Sequence[TargetNode], outputs: Iterable[Value]) -> Iterator[TargetNode]:
    readers = Counter([*(x for target in targets for x in target.inputs), *outputs])
    makers = {y: target for target in targets for y in target.outputs}

    def is_at_risk(x: Value) -> bool:
        maker = makers.get(x)
        if maker is None or maker.kind not in _SHARING or (source := maker.inputs[0]) not in makers:
            return False
        is_between = makers[source].kind in _SHARING + _OVERWRITING
        return (is_between and readers[source] > 1) or is_at_risk(source)

    for target in targets:
        inputs = list(target.inputs)
        for place, x in enumerate(inputs if target.kind in _OVERWRITING else ()):
            if x is not None and readers[x] == 1 and x.type.size == target.outputs[0].type.size and is_at_risk(x):
                inputs[place] = copy = Value(x.type)
                yield TargetNode("MAXIMUM", [x, x], [copy])
        yield dataclasses.replace(target, inputs=inputs)
