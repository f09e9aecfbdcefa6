"""What the engine takes on trust from a reader, checked for a graph that a file states outright.

An operator's `infer` checks its inputs. But the types of a branch or a loop are attributes, which generated code
relies on, and a size means something only where it has been measured.
"""

from collections.abc import Iterable, Sequence, Set

from opsmith.ir import conditions, dims
from opsmith.ir.conditions import Rule
from opsmith.ir.containers import ContainerType
from opsmith.ir.control import If, Loop
from opsmith.ir.dims import Dim, Expr
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Node, Origin, Value, listed, originating
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, TensorType


def checked_node(op: Operator, inputs: Sequence[Value], origins: Sequence[Origin]) -> tuple[Node, list[Rule]]:
    """The node, and what its graph must require of the sizes for it."""
    types, rules = [x.type for x in inputs], list[Rule]()
    if "object" not in op.dtypes and any(isinstance(type, ContainerType) for type in types):
        raise Error(f"{op.kind} takes only tensors")
    if isinstance(op, If | Loop):
        label = listed(origins)
        with conditions.collecting() as required:
            op = _branch(op, types, label) if isinstance(op, If) else _loop(op, types, label)
        rules = [Rule(label, condition) for condition in required]
    try:
        with originating(*origins):
            node = Node(op, inputs)
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError) as error:  # from absurd attributes
        shown = ", ".join(map(str, types)) or "no inputs"
        raise Error(f"the attributes of {op.kind} do not suit {shown}: {error}") from error
    if names := op.measures:
        lone = {size.name for y in node.outputs for size in y.shape if isinstance(size, Expr)}
        if len(set(names)) < len(names) or not all(name.startswith("#") and name in lone for name in names):
            raise Error("each size that it measures must be a dimension of its results, with a name that begins with #")
    return node, rules


def _branch(op: If, inputs: Sequence[TensorType], label: str) -> If:
    def fitted(graph: Graph) -> Graph:
        _match(_types(graph.inputs.values()), inputs, (), "a branch takes")
        with conditions.collecting() as required:
            _match(op.types, _types(graph.outputs.values()), op.unknown, "its results are")
        return _requiring(graph, label, required)

    return op.with_graphs(fitted)


def _loop(op: Loop, inputs: Sequence[TensorType], label: str) -> Loop:
    results = _types(op.body.outputs.values())
    if not 0 <= op.carried <= min(len(inputs), len(results)) or len(op.types) != len(results) + 1:
        raise Error(f"it cannot carry {op.carried} values, with {len(inputs)} inputs and {len(op.types)} results")
    carried, stacks, varying = op.types[: op.carried], op.types[op.carried : -1], _varying(op)
    if op.count not in op.unknown or op.count in varying or op.types[-1] != TensorType(BOOL, (op.count, 0)):
        raise Error("its last result must measure the number of iterations")
    lengths = (op.count, op.limit) if op.first == op.again == 1 else (op.count,)
    if not all(stack.rank and stack.shape[0] in lengths for stack in stacks):
        raise Error("what it stacks must have a row for each iteration")
    _match(carried, inputs[: op.carried], varying, "it carries")
    _match(_types(op.body.inputs.values()), [*carried, *inputs[op.carried :]], (), "its body takes")
    with conditions.collecting() as required:
        _match(carried, results[: op.carried], varying, "it carries")
        entries = [TensorType(stack.dtype, stack.shape[1:]) for stack in stacks]
        own = [size for size in op.unknown if size != op.count and size not in varying]
        if any(size == op.count or size in varying for entry in entries for size in entry.shape):
            raise Error("what it stacks cannot have a size that changes")
        _match(entries, results[op.carried :], own, "it stacks")
    return op.replace(body=_requiring(op.body, label, required))


def _varying(op: Loop) -> list[Expr]:
    """The dimensions of the carried values that an iteration may change."""
    return [size for size in op.unknown if any(size in type.shape for type in op.types[: op.carried])]


def _match(stated: Sequence[TensorType], actual: Sequence[TensorType], unknown: Sequence[Expr], subject: str) -> None:
    """An unknown dimension may be any size, but only one. Sizes that are spelt differently are compared in the run."""
    if [(type(it), it.dtype, it.rank) for it in stated] != [(type(it), it.dtype, it.rank) for it in actual]:
        raise Error(_mismatch(stated, actual, subject))
    settled: dict[Dim, Dim] = {}
    for first, second in zip(stated, actual, strict=True):
        for a, b in zip(first.shape, second.shape, strict=True):
            if (size := settled.setdefault(a, b) if a in unknown else a) != b:
                conditions.require_equal(size, b, _mismatch([first], [second], subject))


def _mismatch(stated: Sequence[TensorType], actual: Sequence[TensorType], subject: str) -> str:
    first, second = (", ".join(map(str, types)) or "nothing" for types in (stated, actual))
    return f"{subject} {first}, which does not fit {second}"


def _requiring(graph: Graph, label: str, required: Sequence[conditions.Condition]) -> Graph:
    if not required:
        return graph
    return Graph(
        graph.inputs, graph.outputs, sizes=graph.sizes, rules=[*graph.rules, *(Rule(label, it) for it in required)]
    )


def _types(values: Iterable[Value]) -> list[TensorType]:
    return [value.type for value in values]


def check_sizes(graph: Graph) -> None:
    """Each size is a dimension of an input, or is measured once, before it is used and where it can be seen."""
    free = {size.name for x in graph.inputs.values() for size in x.shape if isinstance(size, Expr) and size.name}
    free |= {graph.growth.length} if graph.growth else set()
    _check_scope(graph, free, set(free))


def _check_scope(graph: Graph, outer: Set[str], taken: set[str]) -> None:
    known = set(outer)
    for value in graph.inputs.values():
        _require_known(value.shape, known)
    for node in graph.nodes:
        op = node.op
        if not (op.graphs or op.symbols or op.measures or "object" in op.dtypes):
            continue  # it has its sizes from its inputs
        with located(node.label):
            if twice := taken.intersection(op.measures):
                raise Error(f"it measures the size {min(twice)!r}, which is in use already")
            taken.update(op.measures)
            if isinstance(op, If):
                _require_known([op.condition], known)
                for branch in op.then, op.otherwise:
                    _check_scope(branch, known, taken)
            elif isinstance(op, Loop):
                _require_known([op.limit, op.first], known)
                inside = known | {str(size) for size in (op.count, *_varying(op))}
                _check_scope(op.body, inside, taken)
                _require_known([op.again], inside | op.body.sizes.keys())
            elif op.graphs or op.symbols:
                for inner in op.graphs.values():
                    _check_scope(inner, known.union(op.measures), taken)
                # A node that reads the ticket gets a new one, so it can be no tensor's size.
                _require_known(map(dims.symbol, op.symbols - {*op.measures, dims.TICKET.name}), known)
            if op.measures or op.symbols or "object" in op.dtypes:
                own = list(map(dims.symbol, op.measures))
                _require_known((size for y in node.outputs for size in y.shape if size not in own), known)
                known.update(op.measures)
    for label, condition in graph.rules:
        with located(label):
            _require_known([condition.left, condition.right], known)


def _require_known(sizes: Iterable[Dim], known: Set[str]) -> None:
    for size in sizes:
        if unknown := dims.symbols(size) - known:
            raise Error(f"the size {min(unknown)!r} is not a dimension of any input, and nothing has measured it")
