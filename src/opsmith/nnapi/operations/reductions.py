"""Operations that combine or choose elements along axes."""

from typing import Any

import numpy as np

from opsmith.formats.meanings import reducing
from opsmith.formats.meanings.building import cast
from opsmith.ir import conditions, dims
from opsmith.ir.graph import Results, Value
from opsmith.ir.types import INT32, INT64
from opsmith.nnapi.forms import FLOATS, MASK, NUMBERS, REALS, declare
from opsmith.nnapi.nodes import Source, means, moves
from opsmith.ops.functions import Log
from opsmith.ops.logic import Equal, Where
from opsmith.ops.random import RandomUniform
from opsmith.ops.reduce import ArgMax, ArgMin, Max, Mean, Min, Prod, Sum
from opsmith.ops.sizes import scalar_size
from opsmith.ops.sorting import TopK

_REDUCTIONS: dict[str, Any] = {
    "MEAN": Mean,
    "REDUCE_ALL": Min,
    "REDUCE_ANY": Max,
    "REDUCE_MAX": Max,
    "REDUCE_MIN": Min,
    "REDUCE_PROD": Prod,
    "REDUCE_SUM": Sum,
}
_REDUCING = "x:T[1-4] axes:sizes keep_dims:bool"

declare("MEAN", REALS, "x:T[1-4] axes:sizes keep_dims")
declare("REDUCE_ALL REDUCE_ANY", [MASK], _REDUCING)
declare("REDUCE_MAX REDUCE_MIN", REALS, _REDUCING)
declare("REDUCE_PROD REDUCE_SUM", FLOATS, _REDUCING)
declare("ARGMAX ARGMIN", NUMBERS, "x:T axis -> positions:indices")
declare("TOPK_V2", NUMBERS, "x:T k -> values:T positions:indices")
declare("RANDOM_MULTINOMIAL", FLOATS, "logits:T[2] count seeds:indices[1] -> classes:indices")


@means(*_REDUCTIONS)
def reduce(node: Source) -> Value:
    return reducing.reduced(_REDUCTIONS[node.kind], *node.all_inputs(), keep_dims=node.attribute("keep_dims") > 0)


@moves("ARGMAX", "ARGMIN")
def arg_extreme(node: Source) -> Value:
    op = (ArgMax if node.kind == "ARGMAX" else ArgMin)(axis=node.attribute("axis"), keepdims=False)
    return cast(op(node.input(0)), INT32)


@moves("TOPK_V2")
def top_k(node: Source) -> Results:
    node.require_kept_quantization(0)
    values, positions = TopK(k=node.attribute("k"))(node.input(0))
    return values, cast(positions, INT32)


@means("RANDOM_MULTINOMIAL")
def random_multinomial(node: Source) -> Value:
    """The largest logit, once each has Gumbel noise, is a draw. Two seeds of zero ask for new draws in every run."""
    (logits, seeds), (count,) = node.all_inputs(), node.at_least(1, "count")
    conditions.require_equal(seeds.shape[0], 2, f"there must be two seeds, not {seeds.type}")
    key = Sum()(cast(seeds, INT64) * np.array([2**32, 1]))
    key = Where()(Equal()(key, 0), scalar_size(dims.TICKET), key)
    noise = RandomUniform(shape=(logits.shape[0], count, logits.shape[1]))(key)
    return cast(ArgMax(axis=2, keepdims=False)(logits[:, None] - Log()(-Log()(noise))), INT32)
