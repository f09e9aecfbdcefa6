"""What a case exercises, as (topic, item) pairs."""

from opsmith.ir import dims
from tests.random_graphs.comparing import target_of


def covered(case):
    graph = case.graph
    nodes = [node for part in graph.nested() for node in part.nodes]
    values = [value for node in nodes for value in (*node.inputs, *node.outputs)]
    outputs = list(graph.outputs.values())
    features = {
        "free dimensions": any(dims.symbols(size) for value in values for size in value.shape) and len(case.runs) > 1,
        "run-time sizes": bool(graph.sizes),
        "empty tensors": any(0 in x.shape for inputs in case.runs for x in inputs.values())
        or any(0 in y.shape for y in outputs),
        "scalars": any(not node.outputs[0].rank for node in nodes),
        "broadcasts": any(node.op.in_place and len({x.shape for x in node.inputs}) > 1 for node in nodes),
        "shared values": any(count > 1 and value.node for value, count in graph.readers.items()),
        "an input as an output": any(y in graph.inputs.values() for y in outputs),
        "a value as two outputs": len(set(outputs)) < len(outputs),
        "constants to fold": any(all(x.is_constant for x in node.inputs) for node in nodes),
        "quantization": any(value.type.quantization for value in values),
        "2 threads": case.threads == 2,
        "checked code": case.checked,
    }
    return {
        *(("features", name) for name, holds in features.items() if holds),
        *(("dtypes", value.dtype.name) for value in values),
        *(("operators", node.op.kind) for node in nodes),
        *(("layers", name) for name in case.layers),
        ("targets", target_of(case)),
    }
