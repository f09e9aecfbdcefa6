"""Choosing among boxes."""

import numpy as np
import pytest

from tests.formats.tflite.models import Builder, LiteRT, assert_same, check, loaded, sessions, uniform
from tests.support import normal, pick


@pytest.mark.seeds(2)
@pytest.mark.parametrize("is_regular", [False, True])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_detection_post_process(rng, is_regular, is_quantized):
    b, count, classes, background = Builder(), 60, 4, rng.integers(2)
    if is_quantized:  # many scores are then equal, to each other or to the threshold
        codes, scores = uniform(rng, np.uint8, 1, count, 4), uniform(rng, np.uint8, 1, count, classes + background) // 8
        anchors = b.constant(uniform(rng, np.uint8, count, 4), (1 / 256, 0))
        inputs = b.input(codes, (0.02, 128)), b.input(scores, (1 / 32, 0)), anchors
    else:
        scores = rng.random((1, count, classes + background), np.float32)
        inputs = b.input(normal(rng, 1, count, 6)), b.input(scores), rng.random((count, 4), np.float32)
    per_box = 1 if is_quantized else pick(rng, [1, 2])
    options = {"max_detections": pick(rng, [5, 40]), "max_classes_per_detection": per_box, "num_classes": 4.0}
    options |= {"nms_score_threshold": pick(rng, [0.0, 0.875]), "nms_iou_threshold": 0.3, "_output_quantized": True}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    options |= {"use_regular_nms": True, "detections_per_class": 3} if is_regular else {}
    *lists, total = map(b.name, b.TFLite_Detection_PostProcess(*inputs, dtype=[np.float32] * 4, custom=options))
    expected = LiteRT(b.content()).run(b.feed)
    assert expected[total] > 0
    for name in lists:  # LiteRT leaves the rest as it finds it
        expected[name][:, int(expected[total][0]) * (1 if is_regular else per_box) :] = 0
    for session in sessions(loaded(b.content())):
        assert_same(session.run(b.feed), expected)


@pytest.mark.seeds(2)
def test_non_max_suppression(rng):
    b, boxes = Builder(), rng.random((30, 4), np.float32)
    inputs = b.input(boxes), b.input(normal(rng, 30)), np.int32(rng.integers(3, 30)), np.float32(0.2), np.float32(-0.5)
    check(
        b,
        *b.NON_MAX_SUPPRESSION_V4(*inputs, dtype=[np.int32, np.int32]),
        *b.NON_MAX_SUPPRESSION_V5(*inputs, np.float32(0), dtype=[np.int32, np.float32, np.int32]),
    )
