import numpy as np
import pytest

from opsmith.ir.errors import Error
from opsmith.tools.ranking import Ranked, rank


def indices(scores, count):
    return [[entry.index for entry in best] for best in rank({"y": scores}, count)["y"]]


@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 3, 1, 1), (1, 1, 1, 3)])
def test_finds_the_class_axis(shape):
    ranked = rank({"y": np.reshape([0.25, -1, 0.5], shape)}, 2, ["a", "b", "c"])
    assert ranked == {"y": [[Ranked(2, "c", 0.5), Ranked(0, "a", 0.25)]]}


def test_each_sample_is_ranked_alone():
    assert indices(np.uint8([[0, 255, 7], [9, 0, 1]]), 2) == [[1, 2], [0, 2]]


def test_ties_keep_their_order_and_nan_comes_last():
    assert indices(np.array([np.nan, 1, -np.inf, 1]), 9) == [[1, 3, 2, 0]]


def test_labels_choose_among_outputs():
    outputs = {"features": np.zeros((1, 8)), "scores": np.zeros((1, 2)), "map": np.zeros((1, 2, 4, 4))}
    assert list(rank(outputs, 1)) == ["features", "scores"]
    assert list(rank(outputs, 1, ["no", "yes"])) == ["scores"]


def test_one_label_too_many_would_shift_every_name():
    with pytest.raises(Error, match=r"each of the 3 labels: 'y' is float64\[1, 2\]"):
        rank({"y": np.zeros((1, 2))}, 1, ["background", "cat", "dog"])


@pytest.mark.parametrize("shape", [(), (4, 1), (1, 2, 4, 4)])
def test_outputs_that_are_not_class_scores(shape):
    with pytest.raises(Error, match="no output has a list of class scores"):
        rank({"y": np.zeros(shape)}, 1)
