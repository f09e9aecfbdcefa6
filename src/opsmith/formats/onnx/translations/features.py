"""The operators of classical machine learning that need no strings and no maps."""

import functools
import itertools
import math
import operator

import numpy as np

from opsmith.formats.meanings.building import cast, reshaped
from opsmith.formats.meanings.indexing import filled
from opsmith.formats.onnx.operands import choice, with_rank
from opsmith.ir import dims
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT32, INT64, Array, is_float
from opsmith.ops.arithmetic import Minimum
from opsmith.ops.functions import Sqrt
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal, Where
from opsmith.ops.reduce import Max, Sum
from opsmith.ops.scatter import ScatterElements
from opsmith.ops.views import Expand

_MOST_SKIPS = 64  # each is a part of the graph


@translates("onnx", "ai.onnx.ml.Binarizer")
def binarizer(node: SourceNode) -> Value:
    x, threshold = node.input(0), node.attribute("threshold", 0.0)
    return cast(x > (threshold if is_float(x.dtype) else math.floor(threshold)), x.dtype)


@translates("onnx", "ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(node: SourceNode) -> Results:
    return Gather(axis=-1)(_rows(with_rank(node, 0, 1)), reshaped(node.input(1), (node.input(1).type.size,)))


@translates("onnx", "ai.onnx.ml.Scaler")
def scaler(node: SourceNode) -> Value:
    x = cast(with_rank(node, 0, 1, 2), FLOAT32)
    return (x - _per_feature(node, "offset", x)) * _per_feature(node, "scale", x)


@translates("onnx", "ai.onnx.ml.Normalizer")
def normalizer(node: SourceNode) -> Results:
    x, norm = cast(with_rank(node, 0, 1, 2), FLOAT32), choice(node, "norm", ("MAX", "L1", "L2"))
    total = Sum(axes=(-1,), keepdims=True)
    size = (
        Max(axes=(-1,), keepdims=True)(x) if norm == "MAX" else total(abs(x)) if norm == "L1" else Sqrt()(total(x * x))
    )
    return Where()(Equal()(size, 0), x, x / size)


@translates("onnx", "ai.onnx.ml.Imputer")
def imputer(node: SourceNode) -> Results:
    x = with_rank(node, 0, 1, 2)
    kind, other = ("float", "int64") if is_float(x.dtype) else ("int64", "float")
    node.attribute(f"replaced_value_{other}", 0)  # it concerns inputs of the other kind
    missing, values = node.attribute(f"replaced_value_{kind}", 0), _per_feature(node, f"imputed_value_{kind}s", x)
    return Where()(~Equal()(x, x) if math.isnan(missing) else Equal()(x, missing), values, x)


@translates("onnx", "ai.onnx.ml.LinearRegressor")
def linear_regressor(node: SourceNode) -> Value:
    choice(node, "post_transform", ("NONE",))
    x, targets = _rows(cast(with_rank(node, 0, 1, 2), FLOAT32)), node.attribute("targets", 1)
    y = x @ reshaped(constant(np.array(node.attribute("coefficients"), FLOAT32)), (targets, -1)).T
    return y + _per_feature(node, "intercepts", y) if node.attribute("intercepts", ()) else y


@translates("onnx", "TfIdfVectorizer")
def tf_idf_vectorizer(node: SourceNode) -> Value:
    if "pool_strings" in node.attributes:
        raise UnsupportedError("strings")
    given, pool = with_rank(node, 0, 1, 2), np.array(node.attribute("pool_int64s"), INT64)
    x, columns = _rows(cast(given, INT64)), np.array(node.attribute("ngram_indexes"), INT64)
    edges = itertools.pairwise([*node.attribute("ngram_counts"), len(pool)])
    groups = [pool[start:end].reshape(-1, length) for length, (start, end) in enumerate(edges, 1)]
    if sum(map(len, groups)) != len(columns) or columns.min(initial=0) < 0:
        raise Error("ngram_indexes must give a column for each n-gram in the pool")
    lengths = range(node.attribute("min_gram_length"), node.attribute("max_gram_length") + 1)
    skips, mode = node.attribute("max_skip_count"), choice(node, "mode", ("TF", "IDF", "TFIDF"))
    if not 0 <= skips <= _MOST_SKIPS:
        raise UnsupportedError(f"max_skip_count={skips}")

    y, add = filled((x.shape[0], int(columns.max()) + 1), 0, FLOAT32), ScatterElements(axis=1, reduction="add")
    for grams, targets in zip(groups, np.split(columns, np.cumsum([*map(len, groups)])), strict=False):
        if len(grams) and grams.shape[1] in lengths:
            steps = range(1, 2 + skips * (grams.shape[1] > 1))
            counts = functools.reduce(operator.add, (_occurrences(x, grams, step) for step in steps))
            y = add(y, Expand(shape=counts.shape)(constant(targets)), counts)
    y = Minimum()(y, 1) if mode == "IDF" else y
    if (weights := node.attribute("weights", ())) and mode != "TF":
        by_column = np.zeros(columns.max() + 1, FLOAT32)
        by_column[columns] = weights
        y = y * by_column
    return reshaped(y, (*given.shape[:-1], y.shape[1]))


def _occurrences(x: Value, grams: Array, step: int) -> Value:
    """How often each row has each n-gram, with its items `step` apart."""
    count = dims.maximum(x.shape[1] - (grams.shape[1] - 1) * step, 0)
    items = (reshaped(x[:, n * step : n * step + count], (x.shape[0], count, 1)) for n in range(grams.shape[1]))
    matches = (Equal()(item, constant(wanted)) for item, wanted in zip(items, grams.T, strict=True))
    return Sum(axes=(1,))(cast(functools.reduce(operator.and_, matches), FLOAT32))


def _rows(x: Value) -> Value:
    """A vector is one sample."""
    return x[None] if x.rank == 1 else x


def _per_feature(node: SourceNode, name: str, x: Value) -> Value:
    numbers, features = np.array(node.attribute(name), x.dtype), x.shape[-1]
    if isinstance(features, int) and len(numbers) not in (1, features):
        raise Error(f"{name} must be one number or {features}, not {len(numbers)}")
    return constant(numbers)
