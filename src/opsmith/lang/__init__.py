"""The kernel language: Python functions that are traced once and become native code."""

from opsmith.lang.buffer import Buffer
from opsmith.lang.control import check, grid, loop, var, when
from opsmith.lang.dots import dot, join, multiply_high, narrowed
from opsmith.lang.indices import Index, Span, index, unravel
from opsmith.lang.loops import Place, apply, copy, elements, lanewise, nested, rows, spans, vector_axis
from opsmith.lang.maths import clip, cos, erf, exp, log, log1p, power, sigmoid, sin, tanh
from opsmith.lang.rare_maths import acos, acosh, asin, asinh, atan, atanh, cosh, expm1, sinh, tan
from opsmith.lang.storage import local, packed, scratch
from opsmith.lang.tracer import target
from opsmith.lang.values import (
    Traced,
    ceil,
    constant,
    floor,
    fma,
    maximum,
    minimum,
    pack,
    quotient,
    remainder,
    rint,
    sqrt,
    where,
)

__all__ = [
    "Buffer", "Index", "Place", "Span", "Traced",
    "acos", "acosh", "apply", "asin", "asinh", "atan", "atanh", "ceil", "check", "clip", "constant", "copy", "cos",
    "cosh", "dot", "elements", "erf", "exp", "expm1", "floor", "fma", "grid", "index", "join", "lanewise", "local",
    "log", "log1p", "loop", "maximum", "minimum", "multiply_high", "narrowed", "nested", "pack", "packed", "power",
    "quotient", "remainder", "rint", "rows", "scratch", "sigmoid", "sin", "sinh", "spans", "sqrt", "tan", "tanh",
    "target", "unravel", "var", "vector_axis", "when", "where",
]  # fmt: skip
