"""The operators of classical machine learning."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import check, ints, load, normal, single

X = normal(4, 3) * np.float32([[1], [1], [0], [2]])
ML = {"domain": "ai.onnx.ml"}


@pytest.mark.parametrize("x", [X, X[0]], ids=["batch", "sample"])
@pytest.mark.parametrize(
    ("kind", "constants", "attributes"),
    [
        ("Binarizer", [], {"threshold": 0.25}),
        ("ArrayFeatureExtractor", [ints(2, 0, 2, 1).reshape(2, 2)], {}),
        ("Scaler", [], {"offset": [1.0, 2.0, 3.0], "scale": [2.0, 0.5, -1.0]}),
        ("Normalizer", [], {}),
        ("Normalizer", [], {"norm": "L1"}),
        ("Normalizer", [], {"norm": "L2"}),
        ("Imputer", [], {"imputed_value_floats": [1.0, 2.0, 3.0]}),
        (
            "LinearRegressor",
            [],
            {"coefficients": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], "intercepts": [1.0, 2.0], "targets": 2},
        ),
    ],
)
def test_features(kind, constants, attributes, x):
    check(single(kind, x, *constants, **attributes, **ML))


def test_missing_values():
    check(single("Imputer", np.float32([[1, np.nan]]), replaced_value_float=np.nan, imputed_value_floats=[7.0], **ML))
    check(single("Imputer", ints(1, -1)[None], replaced_value_int64=-1, imputed_value_int64s=[5, 6], **ML))


@pytest.mark.parametrize(("mode", "shortest"), [("TF", 1), ("IDF", 2), ("TFIDF", 1)])
def test_counting_n_grams(rng, mode, shortest):
    builder = single(
        "TfIdfVectorizer",
        rng.integers(0, 3, (2, 30)),
        shape=("n", "length"),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=[2, 0, 1, 2, 0, 0, 1, 0, 2],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 0, 2, 1, 3],
        weights=[0.5, 2.0, 3.0, 4.0, 5.0],
    )
    check(builder, feeds=[[ints(1, 2)[None]]])


def test_a_number_for_each_feature():
    with pytest.raises(opsmith.Error, match="offset must be one number or 3"):
        load(single("Scaler", X, offset=[1.0, 2.0], scale=[1.0], **ML))
