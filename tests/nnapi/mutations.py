"""Ways to spoil a valid model or request, of the kinds that Android's VTS tries. Each result is invalid."""

import math
from dataclasses import replace

from opsmith.nnapi import Argument, Lifetime, Operand, OperandType

_CONSTANT = (Lifetime.CONSTANT_COPY, Lifetime.CONSTANT_REFERENCE)
_WRITTEN = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_OUTPUT)


def _put(items, index, *new):
    return (*items[:index], *new, *items[index + 1 :])


def _operand_changes(operand):
    type, lifetime = operand.type, operand.lifetime
    yield from ({"type": code} for code in (-1, 16, 10002))
    yield {"dimensions": (2**16, 2**16, 2) if type.is_tensor else (1,)}
    yield from ({"scale": scale} for scale in (-1.0, math.nan, math.inf, 1e39))
    if type != OperandType.TENSOR_INT32:
        yield {"scale": 0.0 if operand.scale else 1.0}
    yield from ({"zero_point": it} for it in ((-129, 65536) if "ASYMM" in type.name else (-1, 1)))
    yield {"channel_scales": (*operand.channel_scales, 1.0)}
    yield {"channel_dim": 4}
    if operand.channel_scales:
        yield {"channel_scales": (0.0, *operand.channel_scales[1:])}
    # Omitting an operand, or giving one that was omitted, may be valid.
    alike = _CONSTANT if lifetime in _CONSTANT else (lifetime,)
    yield from ({"lifetime": other} for other in (*Lifetime, 7) if other not in alike)
    if lifetime in _CONSTANT:
        yield from ({"value": value} for value in (None, operand.value[:-1], operand.value + b"\0"))
        yield {"dimensions": (*operand.dimensions, 2)}
    if lifetime == Lifetime.SUBGRAPH:
        yield from ({"subgraph": number} for number in (-1, 1000, None))
    else:
        yield from ({"subgraph": number} for number in (0, 1000))


def _subgraphs(graph):
    operands, operations, count = graph.operands, graph.operations, len(graph.operands)
    for index, operand in enumerate(operands):
        for change in _operand_changes(operand):
            yield (
                f"operand {index}: {change}",
                replace(graph, operands=_put(operands, index, replace(operand, **change))),
            )
    yield "an operand fewer", replace(graph, operands=operands[:-1])
    for number, operation in enumerate(operations):
        changes = [{"type": code} for code in (-1, 106, 10001)]
        for side in "inputs", "outputs":
            indices = getattr(operation, side)
            changes += [{side: _put(indices, at, index)} for at in range(len(indices)) for index in (count, -1)]
            changes.append({side: ()})
        changes += [{"outputs": operation.outputs * 2}, {"outputs": _put(operation.outputs, 0, graph.inputs[0])}]
        changes.append({"inputs": _put(operation.inputs, 0, operation.outputs[0])})
        for change in changes:
            changed = _put(operations, number, replace(operation, **change))
            yield f"operation {number}: {change}", replace(graph, operations=changed)
        yield f"without operation {number}", replace(graph, operations=_put(operations, number))
        yield f"operation {number} twice", replace(graph, operations=_put(operations, number, operation, operation))
        if any(operands[index].lifetime in _WRITTEN for index in operation.inputs):
            yield f"operation {number} first", replace(graph, operations=(operation, *_put(operations, number)))
        # No operation takes or gives a UINT32.
        for index in (*operation.inputs, *operation.outputs):
            if operands[index].lifetime != Lifetime.SUBGRAPH:
                value = operands[index].value and bytes(4)
                other = Operand(OperandType.UINT32, lifetime=operands[index].lifetime, value=value)
                yield f"operand {index} as UINT32", replace(graph, operands=_put(operands, index, other))
    for side in "inputs", "outputs":
        indices = getattr(graph, side)
        for changed in indices[1:], indices * 2, (*indices, count), (-1, *indices[1:]):
            yield f"{side}: {changed}", replace(graph, **{side: changed})


def of_model(model):
    """Each with a description."""
    for description, main in _subgraphs(model.main):
        yield description, replace(model, main=main)
    for number, graph in enumerate(model.referenced):
        for description, changed in _subgraphs(graph):
            yield (
                f"subgraph {number}, {description}",
                replace(model, referenced=_put(model.referenced, number, changed)),
            )
    if model.referenced:
        yield "a cycle", replace(model, referenced=(model.main,) * len(model.referenced))


def of_request(request):
    for side in "inputs", "outputs":
        arguments = getattr(request, side)
        yield f"one of the {side} fewer", replace(request, **{side: arguments[1:]})
        yield f"one of the {side} more", replace(request, **{side: [*arguments, Argument(has_no_value=True)]})
        for position, argument in enumerate(arguments):
            changes = [{"pool": len(request.pools)}, {"pool": -1}, {"offset": -1}, {"offset": 2**32}, {"length": -1}]
            changes.append({"dimensions": None})
            if not argument.has_no_value:
                size = len(request.pools[argument.pool])
                changes += [{"offset": size - argument.length + 1}, {"length": size + 1}, {"has_no_value": True}]
                changes += [{"dimensions": (-1,)}, {"dimensions": (2**31,) * 3}]
            if side == "inputs" and not argument.has_no_value:
                changes += [{"length": argument.length - 1}, {"dimensions": (argument.length + 1,)}]
            for change in changes:
                changed = _put(arguments, position, replace(argument, **change))
                yield f"{side}[{position}]: {change}", replace(request, **{side: changed})
    yield "no pools", replace(request, pools=[])
    yield "a pool that is not memory", replace(request, pools=[None] * len(request.pools))
    yield "read-only pools", replace(request, pools=list(map(bytes, request.pools)))
