"""What Android's cases leave out."""

import numpy as np
import pytest

from tests.nnapi.sketches import FLOATS, INTEGERS, computed

RESULTS = FLOATS, FLOATS, INTEGERS, INTEGERS


def overlap(a, b):
    common = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return common / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - common)


@pytest.mark.seeds(2)
def test_soft_suppression_of_images_in_any_order(rng):
    scores, corners = rng.random((18, 3), np.float32), rng.random((18, 3, 2), np.float32)
    boxes, images = np.concatenate([corners, corners + 1], 2), np.repeat([4, 0, 2], 6).astype(np.int32)
    expected = []
    for image in 4, 0, 2:
        found = []
        for label in 1, 2:
            left = {box: scores[box, label] for box in np.flatnonzero(images == image) if scores[box, label] > 0.1}
            while left:
                found.append((left.pop(best := max(left, key=left.get)), label, best))
                overlaps = {box: overlap(boxes[box, label], boxes[best, label]) for box in left}
                left = {box: score * (1 - overlaps[box] * (overlaps[box] >= 0.3)) for box, score in left.items()}
                left = {box: score for box, score in left.items() if score >= 0.2}
        expected += sorted(sorted(found, reverse=True)[:4], key=lambda it: it[1])
    settings = 0.1, 4, 1, 0.3, 1.0, 0.2
    wanted, labels, picks = map(np.array, zip(*expected, strict=True))
    for backend in "ref", "cpu":
        ys = computed(
            "BOX_WITH_NMS_LIMIT", scores, boxes.reshape(18, 12), images, *settings, outputs=RESULTS, backend=backend
        )
        for y, want in zip(ys, (wanted, boxes[picks, labels], labels, images[picks]), strict=True):
            np.testing.assert_allclose(y, want, rtol=1e-5)


def test_postprocessing_packs_each_images_classes_and_may_count_the_background():
    scores = np.array([[[0, 0.9, 0.6], [0, 0.5, 0.1]], [[0, 0.2, 0.7], [0, 0.8, 0.3]]], np.float32)
    anchors, deltas = np.array([[1, 1, 2, 2], [9, 9, 2, 2]], np.float32), np.zeros((2, 2, 4), np.float32)
    settings = 1.0, 1.0, 1.0, 1.0, False, 2, 3, 1, 0.5, 0.5, True  # a score of exactly 0.5 does not count
    found, boxes, labels, counts = computed(
        "DETECTION_POSTPROCESSING", scores, deltas, anchors, *settings, outputs=RESULTS
    )
    np.testing.assert_allclose(found, [[0.9, 0.6, 0, 0, 0, 0], [0.8, 0.3, 0.7, 0.2, 0, 0]], rtol=1e-6)
    assert labels.tolist() == [[1, 2, 0, 0, 0, 0], [1, 2, 2, 1, 0, 0]]
    assert boxes[1, ::2].tolist() == [[8, 8, 10, 10], [0, 0, 2, 2], [0, 0, 0, 0]]
    assert counts.tolist() == [2, 4]
