"""Respells what exporters write, so that it fuses and runs fast. Results change by rounding at most."""

from collections import Counter
from collections.abc import Callable

from opsmith.ir.graph import Graph, Node, Value, originating
from opsmith.ir.types import FLOAT32
from opsmith.ops.activations import Clip, HardSwish
from opsmith.ops.arithmetic import Add, Div, Mul
from opsmith.ops.functions import Erf, Rsqrt, Sqrt
from opsmith.ops.matmul import MatMul
from opsmith.ops.views import Reshape
from opsmith.passes.attention import fuse_attention
from opsmith.passes.matching import inputs_of, number_in, reshaped, scaling
from opsmith.passes.rewriting import rewrite
from opsmith.passes.slices import hoist_slices


def recognise(graph: Graph, is_formula: Callable[[Node], bool], is_tuned: Callable[[Node], bool]) -> Graph:
    """The functions tell which nodes the backend computes by their formula, and which by its attention kernel."""

    def rule(node: Node, readers: Counter[Value]) -> Value | None:
        found = (each(node, readers) for each in _RULES.get(type(node.op), ()))
        return next((value for value in found if value is not None), None)

    return hoist_slices(rewrite(fuse_attention(graph, is_formula, is_tuned), rule))


def _reshape(node: Node, readers: Counter[Value]) -> Value | None:
    """Exporters flatten the rows around a linear layer, which would come between the product and its epilogue."""
    (source,), shape = node.inputs, node.outputs[0].shape
    terms = inputs_of(source, Add) or (source,)
    product, *bias = sorted(terms, key=lambda term: -term.rank)
    factors = inputs_of(product, MatMul)
    is_linear = factors and factors[1].rank == 2 and product.type == source.type and all(x.rank <= 1 for x in bias)
    keeps_rows = source.shape[-1:] == shape[-1:] and 0 not in shape
    if not (is_linear and keeps_rows and readers[source] == readers[product] == 1):
        return reshaped(source, shape) if source.shape == shape or inputs_of(source, Reshape) else None
    with originating(*(product.node or node).origins):
        product = reshaped(factors[0], (*shape[:-1], factors[0].shape[-1])) @ factors[1]
    with originating(*(source.node or node).origins, *node.origins):
        return product + bias[0] if bias else product


def _norm(node: Node, _: object) -> Value | None:
    """x / sqrt(variance + epsilon) needs only one division for each row."""
    x, divisor = node.inputs
    root = inputs_of(divisor, Sqrt)
    terms = inputs_of(root[0], Add) if root else ()
    if x.dtype != FLOAT32 or divisor.shape == node.outputs[0].shape or not any(map(number_in, terms)):
        return None
    with originating(*(divisor.node or node).origins):
        inverse: Value = Rsqrt()(*root)
    return x * inverse


def _gelu(node: Node, readers: Counter[Value]) -> Value | None:
    """erf(x / c) has a division of its own to wait for."""
    (argument,) = node.inputs
    if not (
        argument.node and inputs_of(argument, Div) and readers[argument] == 1 and (scaled := scaling(argument.node))
    ):
        return None
    with originating(*argument.node.origins, *node.origins):
        result: Value = node.op(scaled[0] * scaled[1])
    return result


def _hard_swish(node: Node, readers: Counter[Value]) -> Value | None:
    """x * clip(x + 3, 0, 6) / 6 would spend longer on its division than a depthwise layer does on its window."""
    product, divisor = node.inputs
    factors = inputs_of(product, Mul)
    if not factors or number_in(divisor) != 6 or product.dtype != FLOAT32 or readers[product] != 1:
        return None
    for x, gate in factors, factors[::-1]:
        if not (gate.node and type(gate.node.op) is Clip and (gate.node.op.low, gate.node.op.high) == (0, 6)):
            continue
        terms = inputs_of(gate.node.inputs[0], Add)
        if x in terms and 3 in map(number_in, terms) and x.type == node.outputs[0].type:
            steps = (gate.node.inputs[0].node, gate.node, product.node, node)
            with originating(*(origin for step in steps if step for origin in step.origins)):
                result: Value = HardSwish()(x)
            return result
    return None


_RULES = {Reshape: (_reshape,), Div: (_norm, _hard_swish), Erf: (_gelu,)}
