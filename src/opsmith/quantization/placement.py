"""Decides which nodes work on integers.

Every product with constant weights does. The other nodes fall into regions between the products, and a region is
integer only if all its nodes take to that. So a convolutional network is integer throughout, while a transformer's
norms, attention and residual sums stay float.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from opsmith.ir.graph import Node, Value
from opsmith.ir.types import FLOAT32, is_float, unbroadcast
from opsmith.ops.elementwise import Elementwise
from opsmith.quantization import traits
from opsmith.quantization.layers import Layer, layers_of
from opsmith.quantization.naming import Followed
from opsmith.quantization.preparing import clipping

MASKING = -9999.0  # a number below this is there to hide something from a softmax or a maximum
_ENORMOUS = 1e30


class Sets:
    """Disjoint sets of values."""

    def __init__(self) -> None:
        self._parents: dict[Value, Value] = {}

    def __getitem__(self, value: Value) -> Value:
        while (parent := self._parents.get(value, value)) is not value:
            self._parents[value] = self._parents.get(parent, parent)
            value = parent
        return value

    def join(self, values: Iterable[Value]) -> None:
        roots = [self[value] for value in values]
        self._parents |= dict.fromkeys(roots[1:], roots[0]) if roots else {}


class Placement:
    """`masks` are tensors that calibration found to have no usable range. `ends` must be integers if they can."""

    def __init__(
        self, graph: Followed, full_integer: bool, ends: Collection[Value] = (), masks: Collection[Value] = ()
    ) -> None:
        self.graph, self.layers = graph, layers_of(graph)
        self.masks = _masked(graph, self.layers, masks)
        self.nodes = self._integer_nodes(full_integer)
        self.fused = self._fused()
        # What integer nodes give as integers. A product in front of a float region gives floats.
        results = [y for node in self.nodes for y in traits.computed_floats(node.outputs)]
        self.made = {y: None for y in results if y not in self._floats and y not in self.fused}
        read = [x for node in self.nodes for x in traits.computed_floats(node.inputs) if x not in self.fused]
        self.tensors = list(
            dict.fromkeys([*read, *self.made, *(it for it in ends if it not in self.masks)])
        )  # all that are rounded

    def _integer_nodes(self, full_integer: bool) -> dict[Node, None]:
        graph, regions = self.graph, Sets()
        signals = set(graph.inputs.values())  # not what follows from sizes and constants alone
        spoilers: list[Value] = []
        able: dict[Node, list[Value]] = {}
        for node in graph.nodes:
            if signals.isdisjoint(node.inputs):
                continue
            signals.update(node.outputs)
            given = [x for x in traits.computed_floats(node.inputs) if x in signals]
            own = [*given, *traits.computed_floats(node.outputs)]
            if node in self.layers:
                able[node] = []
                continue
            if _changes_float_type(node):  # as at the ends of a float16 model
                continue
            regions.join(own)
            role, is_table = traits.role(node.op), full_integer and bool(traits.weights(node))
            is_able = (bool(given) or is_table) and self._is_able(node)
            if role == "exact" and given:
                spoilers += given
            elif not full_integer and (role not in ("rescale", "keep") or not is_able):
                spoilers += own
            elif is_able:
                able[node] = own
        spoilt = {regions[value] for value in spoilers}
        self._floats = {value for value in signals if regions[value] in spoilt} | self.masks
        chosen = (node for node, own in able.items() if self._floats.isdisjoint(own))
        return dict.fromkeys(node for node in chosen if node.inputs[0] not in self.masks)

    def _is_able(self, node: Node) -> bool:
        """Whether a quantized node can stand for it."""
        if len(node.outputs) > 1 or node.op.graphs or node.op.measures or node.op.takes_quantized:
            return False
        return self.masks.isdisjoint(node.inputs) and not (traits.weights(node) and traits.role(node.op) == "float")

    def _fused(self) -> dict[Value, Value]:
        """Results that only a relu or a clip reads, each with what that gives. They are rounded after it."""
        fused = {}
        for node in self.nodes:
            x, ends = node.inputs[0], clipping(node)
            if not (ends and ends[0] <= ends[1] and x.node and x.node in self.nodes and self.graph.readers[x] == 1):
                continue
            if traits.role(x.node.op) != "keep" and not _has_fixed_range(x) and not clipping(x.node):
                fused[x] = node.outputs[0]
        return fused

    def groups(self) -> list[list[Value]]:
        """The tensors that share one scale. One whose range is settled joins no other, and is converted instead."""
        sets, settled = Sets(), {*self.graph.pinned_values, *filter(_has_fixed_range, self.tensors)}
        for node in self.nodes:
            if self._is_kept(y := node.outputs[0]):
                roots = {sets[x] for x in traits.computed_floats(node.inputs)}
                has_others = len(roots) > 1 or any(x.data is not None and x.dtype == FLOAT32 for x in node.inputs)
                if has_others or (y in settled and any(map(_has_fixed_range, roots))):
                    roots -= settled
                if not settled.isdisjoint(roots):
                    settled.add(y)
                sets.join([y, *roots])
        members = defaultdict(list)
        for value in self.tensors:
            members[sets[value]].append(value)
        return list(members.values())

    def sources(self, group: Collection[Value]) -> list[Value]:
        """The tensors and constants that all of a group's values come from."""
        found: dict[Value, None] = {}
        for value in group:
            if value.node and self._is_kept(value):
                found |= dict.fromkeys(x for x in value.node.inputs if x.dtype == FLOAT32 and x not in group)
            else:
                found[value] = None
        return list(found)

    def _is_kept(self, value: Value) -> bool:
        return value.node is not None and value in self.made and traits.role(value.node.op) == "keep"


def _changes_float_type(node: Node) -> bool:
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
    return len(dtypes) > 1 and all(map(is_float, dtypes))


def _has_fixed_range(value: Value) -> bool:
    return value.node is not None and value.node.op.fixed_range is not None


def _masked(graph: Followed, layers: dict[Node, Layer], observed: Collection[Value]) -> set[Value]:
    """What may hold huge numbers. It is told from the constants, since the samples may happen to mask nothing."""
    masks = set(observed)
    for node in graph.nodes:
        if node in layers:  # a bias can be of any size, since the weight's steps make room for it
            masks.update(node.outputs if any(_is_enormous(bias) for bias in node.inputs[2:]) else ())
            continue
        masks.update(filter(_is_huge, node.inputs))
        passes_on = traits.role(node.op) == "keep" or (isinstance(node.op, Elementwise) and not node.op.fixed_range)
        if passes_on and not masks.isdisjoint(node.inputs):
            masks.update(traits.computed_floats(node.outputs))
    return masks


def _is_enormous(value: Value) -> bool:
    return value.data is not None and not abs(value.data).max(initial=0) < _ENORMOUS


def _is_huge(value: Value) -> bool:
    if value.data is None or value.dtype != FLOAT32:
        return False
    data = unbroadcast(value.data)
    return is_mask(float(np.min(data, initial=0)), float(np.max(data, initial=0)))


def is_mask(low: float, high: float) -> bool:
    """Whether a tensor with these extremes is far too lopsided, or too large, to be a signal."""
    return not -_ENORMOUS < low <= high < _ENORMOUS or (low <= MASKING and high < -low / 100)
