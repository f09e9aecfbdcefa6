"""Functions, loops and conditionals. Those of TensorFlow 1 arrive here as While and If too."""

from collections.abc import Sequence
from typing import Any

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, required, scalar
from opsmith.formats.ordering import WiringError
from opsmith.formats.tensorflow import carrying, lists
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import BOOL

_HINTS = ("config", "config_proto", "executor_type", "output_shapes", "parallel_iterations")


@translates("PartitionedCall", "StatefulPartitionedCall", takes_lists=True)
def call(node: Source) -> Results:
    return _function(node, "f")(node.all_inputs())


@translates("If", "StatelessIf", takes_lists=True)
def if_(node: Source) -> Results:
    then, otherwise, inputs = _function(node, "then_branch"), _function(node, "else_branch"), node.all_inputs()[1:]
    return carrying.branch(_truth(node.input(0)), lambda: then(inputs), lambda: otherwise(inputs))


@translates("Case", "StatelessCase", takes_lists=True)
def case(node: Source) -> Results:
    """An index that is out of range takes the last branch."""
    branches, index, inputs = node.setting("branches", tuple), scalar(node.input(0), "the index"), node.all_inputs()[1:]
    node.attribute("output_shapes", None)
    if not branches or not all(map(callable, branches)):
        raise Error("its branches must be one or more functions")

    def among(first: int, end: int) -> Sequence[Value]:
        if end - first == 1:
            return branches[first](inputs)
        middle = (first + end) // 2
        is_early = shapes.size((index >= 0) & (index < middle))
        return carrying.branch(is_early, lambda: among(first, middle), lambda: among(middle, end))

    return among(0, len(branches))


@translates("While", "StatelessWhile", takes_lists=True)
def while_(node: Source) -> Results:
    condition, body, values = _function(node, "cond"), _function(node, "body"), node.all_inputs()
    # Weights stay constants, and sizes stay dimensions, only if they are not carried.
    varying = [position for position in range(len(values)) if position not in body.body.passed_through]

    def merged(carried: Sequence[Value]) -> list[Value]:
        news = dict(zip(varying, carried, strict=True))
        return [news.get(position, value) for position, value in enumerate(values)]

    def holds(carried: Sequence[Value]) -> Dim:
        if len(results := condition(merged(carried))) != 1:
            raise WiringError(f"its condition must have one output, but has {len(results)}")
        return _truth(results[0])

    def step(carried: Sequence[Value]) -> Sequence[Value]:
        if len(results := body(merged(carried))) != len(values):
            raise WiringError(f"its body must have {len(values)} outputs, but has {len(results)}")
        return [results[position] for position in varying]

    return merged(carrying.repeat(holds, step, [values[position] for position in varying]))


@translates("Switch", "RefSwitch", takes_lists=True)
def switch(node: Source) -> Results:
    """One that no Merge closes, as when the graph is cut within a branch. That branch must then be taken."""
    x, truth = node.input(0), _truth(node.input(1))
    if len(node.wanted) > 1:
        raise UnsupportedError("both outputs in use, and no Merge that chooses between them")
    if lists.is_list(x):
        raise UnsupportedError("a list of tensors, and no Merge")
    x = required(x, truth if 1 in node.wanted else 1 - truth, "an output lies in a branch that is not taken")
    return x, x


@translates("Merge", "RefMerge", takes_lists=True)
def merge(node: Source) -> Value:
    if not node.inputs:
        raise WiringError("it lies within a loop, so an output that needs it has no one value; name an Exit instead")
    if len(node.inputs) != 1:
        raise UnsupportedError("inputs that are not the two branches of a conditional, or a use of value_index")
    return node.input(0)


@translates("Enter", "RefEnter", takes_lists=True)
def enter(node: Source) -> Value:
    """Reached when the graph is cut within a loop, whose weights come this way."""
    for name in "frame_name", "is_constant", "parallel_iterations":
        node.attribute(name, None)
    return node.input(0)


@translates("Exit", "RefExit", "LoopCond", takes_lists=True)
def stray(node: Source) -> Value:
    raise UnsupportedError("a loop that tf.while_loop would not have made")


@translates("ToBool")
def to_bool(node: Source) -> Value:
    return cast(as_scalar(_truth(node.input(0))), BOOL)


def _function(node: Source, name: str) -> Any:
    for hint in _HINTS:
        node.attribute(hint, None)
    if not callable(function := node.attribute(name)):
        raise Error(f"attribute {name!r} must be a function, not {function!r}")
    return function


def _truth(condition: Value) -> Dim:
    """A scalar holds unless it is zero, and any other tensor unless it is empty."""
    if lists.is_list(condition):
        raise Error("a condition cannot be a list")
    if condition.rank:
        return dims.minimum(condition.type.size, 1)
    return shapes.size(cast(condition, BOOL) if condition.data is None else constant(condition.data != 0))
