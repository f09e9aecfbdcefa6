"""A classifier's best classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opsmith.data.arrays import widen
from opsmith.ir.errors import Error
from opsmith.ir.types import Array, TensorType


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str | None
    score: float  # As the model gave it: no softmax is added.


def rank(
    outputs: Mapping[str, Array], count: int, labels: Sequence[str] | None = None
) -> dict[str, list[list[Ranked]]]:
    """The best `count` classes of each sample, for each output that holds class scores (one a label, if given)."""
    ranked = {
        name: [_best(scores, count, labels) for scores in rows]
        for name, array in outputs.items()
        if (rows := score_rows(widen(array))) is not None and (labels is None or len(labels) == rows.shape[1])
    }
    if not ranked:
        wanted = "a list of class scores" if labels is None else f"one score for each of the {len(labels)} labels"
        given = ", ".join(f"{name!r} is {TensorType.of(array)}" for name, array in outputs.items())
        raise Error(f"no output has {wanted}: {given}")
    return ranked


def score_rows(array: Array) -> Array | None:
    """`[samples, classes]`, from such shapes as `[classes]` and `[samples, classes, 1, 1]`."""
    batch = np.atleast_2d(array)
    sizes = [size for size in batch.shape[1:] if size != 1]
    return batch.reshape(len(batch), *sizes) if len(sizes) == 1 else None


def _best(scores: Array, count: int, labels: Sequence[str] | None) -> list[Ranked]:
    # Negated, so that ties keep their order and NaN comes last; as floats, since unsigned integers would wrap.
    order = np.argsort(-scores.astype(np.float64), kind="stable")[:count].tolist()
    return [Ranked(index, labels[index] if labels else None, scores[index].item()) for index in order]
