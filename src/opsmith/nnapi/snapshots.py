"""A prepared model may be compiled long after `prepare`, so it keeps nothing that its caller can change."""

from opsmith.nnapi.model import Model, Operand, Operation, Subgraph


def snapshot(model: Model) -> Model:
    """A valid model in tuples, bytes and Python's own numbers. Constants that are bytes already are not copied."""
    return Model(_subgraph(model.main), tuple(map(_subgraph, model.referenced)), bool(model.relaxed))


def _subgraph(it: Subgraph) -> Subgraph:
    operations = (Operation(op.type, (*map(int, op.inputs),), (*map(int, op.outputs),)) for op in it.operations)
    return Subgraph((*map(_operand, it.operands),), (*operations,), (*map(int, it.inputs),), (*map(int, it.outputs),))


def _operand(it: Operand) -> Operand:
    return Operand(
        it.type,
        tuple(map(int, it.dimensions)),
        float(it.scale),
        int(it.zero_point),
        it.lifetime,
        None if it.value is None else bytes(it.value),
        None if it.subgraph is None else int(it.subgraph),
        tuple(map(float, it.channel_scales)),
        int(it.channel_dim),
    )
