"""Element-wise operations, apart from activations."""

import numpy as np

from opsmith.formats.meanings import formulas
from opsmith.formats.meanings.broadcasting import aligned
from opsmith.formats.meanings.building import cast
from opsmith.ir import conditions
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value
from opsmith.ir.operator import Operator
from opsmith.ir.types import is_float
from opsmith.nnapi.codes import OperandType, Version
from opsmith.nnapi.forms import F16, F32, FLOATS, I32, MASK, NUMBERS, PER_CHANNEL, REALS, S8, U8, Use, declare
from opsmith.nnapi.nodes import Source, means, moves
from opsmith.ops import arithmetic, functions, logic, trigonometry

_ONE_STEP: dict[str, type[Operator]] = {
    "ABS": arithmetic.Abs,
    "ADD": arithmetic.Add,
    "EQUAL": logic.Equal,
    "EXP": functions.Exp,
    "FLOOR": functions.Floor,
    "GREATER": logic.Greater,
    "GREATER_EQUAL": logic.GreaterOrEqual,
    "LESS": logic.Less,
    "LESS_EQUAL": logic.LessOrEqual,
    "LOG": functions.Log,
    "LOGICAL_AND": logic.LogicalAnd,
    "LOGICAL_NOT": logic.LogicalNot,
    "LOGICAL_OR": logic.LogicalOr,
    "MAXIMUM": arithmetic.Maximum,
    "MINIMUM": arithmetic.Minimum,
    "MUL": arithmetic.Mul,
    "NEG": arithmetic.Neg,
    "RSQRT": functions.Rsqrt,
    "SIN": trigonometry.Sin,
    "SQRT": functions.Sqrt,
    "SUB": arithmetic.Sub,
}
_FUSING = "a:T[1-4] b:T[1-4] activation:fused"
_CONVERTIBLE = (F32, F16, I32, U8)


def _product_shrinks(use: Use) -> None:
    (a, b, _), (y,) = use.inputs, use.outputs
    if y.type.is_quantized and not np.float32(y.scale) > np.float32(a.scale) * np.float32(b.scale):
        raise Error(f"the output's scale, {y.scale:g}, must exceed the product of the inputs', {a.scale * b.scale:g}")


def _cast_rule(use: Use) -> Version | None:
    (x,), (y,) = use.inputs, use.outputs
    if x.dimensions and y.dimensions and all(y.dimensions) and all(x.dimensions) and x.dimensions != y.dimensions:
        raise Error(f"it cannot change the shape from {list(x.dimensions)} to {list(y.dimensions)}")
    if x.type in _CONVERTIBLE and y.type in _CONVERTIBLE:
        return None
    if x.type != y.type:
        raise Error(f"{x.type.name} cannot be cast to {y.type.name}")
    return Version.V1_3


declare("ADD", NUMBERS, _FUSING, later={I32: Version.V1_3})
declare("MUL", NUMBERS, _FUSING, later={I32: Version.V1_3}, rule=_product_shrinks)
declare("SUB", NUMBERS, _FUSING, later={I32: Version.V1_3, U8: Version.V1_2})
declare("DIV", (*FLOATS, I32), _FUSING, later={I32: Version.V1_3})
declare("ABS", (*FLOATS, I32), "x:T", later={I32: Version.V1_3})
declare("NEG", (*FLOATS, I32), "x:T")
declare("EXP LOG SIN SQRT", FLOATS, "x:T")
declare("RSQRT", REALS, "x:T", later={U8: Version.AIDL, S8: Version.AIDL})
declare("FLOOR", FLOATS, "x:T[1-4]")
declare("POW", FLOATS, "x:T exponent:T")
declare("MAXIMUM MINIMUM", NUMBERS, "a:T b:T")
declare("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", (*NUMBERS, MASK), "a:T b:T -> y:TENSOR_BOOL8")
declare("LOGICAL_AND LOGICAL_OR", [MASK], "a:T b:T")
declare("LOGICAL_NOT", [MASK], "x:T")
declare("SELECT", NUMBERS, "condition:TENSOR_BOOL8 a:T b:T")
declare("CAST", [it for it in OperandType if it.is_tensor and it != PER_CHANNEL], "x:T -> y:any", rule=_cast_rule)
declare("QUANTIZE", FLOATS, *(f"x:T -> y:{type.name}" for type in (U8, S8)))
declare(
    "DEQUANTIZE",
    (U8, S8, PER_CHANNEL, OperandType.TENSOR_QUANT8_SYMM),
    *(f"x:T[1-4] -> y:{type.name}" for type in FLOATS),
)


def _operands(node: Source) -> list[Value]:
    """Truths are ordered as 0 and 1."""
    is_ordered = node.operands[0].type == MASK and not node.kind.startswith("LOGICAL")
    return aligned([cast(x, I32.dtype) if is_ordered else x for x in node.all_inputs()])


@means(*_ONE_STEP)
def one_step(node: Source) -> Value:
    return _ONE_STEP[node.kind]()(*_operands(node))


@means("NOT_EQUAL")
def not_equal(node: Source) -> Value:
    return ~logic.Equal()(*_operands(node))


@means("DIV")
def div(node: Source) -> Value:
    a, b = _operands(node)
    return a / b if is_float(a.dtype) else formulas.floor_divided(a, b)


@means("POW")
def pow_(node: Source) -> Value:
    return formulas.raised(*_operands(node))


@means("SELECT")
def select(node: Source) -> Value:
    condition, a, b = node.all_inputs()
    complaint = f"{condition.type}, {a.type} and {b.type} must have one shape"
    if not condition.rank == a.rank == b.rank:
        raise Error(complaint)
    for sizes in zip(condition.shape * 2, (*a.shape, *b.shape), strict=True):
        conditions.require_equal(*sizes, complaint)
    return logic.Where()(condition, a, b)


@moves("CAST")
def cast_(node: Source) -> Value:
    """It ignores scales, and saturates on the way to 8 bits."""
    x, dtype = node.input(0), node.results[0].type.dtype
    if dtype == np.uint8 != x.dtype:
        x = arithmetic.Minimum()(arithmetic.Maximum()(x, 0), 255)
    return cast(x, dtype)


@means("QUANTIZE", "DEQUANTIZE")
def convert(node: Source) -> Value:
    return node.input(0)
