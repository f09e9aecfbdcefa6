import numpy as np
import pytest

import opsmith
from tests.formats.caffe.models import Net, check, load, opencv, single
from tests.formats.models import floats, normal
from tests.support import pick

CELLS, IMAGE = normal(1, 1, 3, 4), normal(1, 1, 30, 44)
VARIANCES = "variance: [0.1, 0.1, 0.2, 0.2]"


@pytest.mark.parametrize("free", [(), (2, 3)])
@pytest.mark.parametrize(
    "fields",
    [
        "min_size: 9 clip: false variance: 0.3",
        f"min_size: 9 max_size: 20 aspect_ratio: [2, 3, 0.5] clip: true {VARIANCES}",
        f"min_size: [9, 12] max_size: [20, 30] aspect_ratio: 2 flip: false clip: false step: 8 offset: 0.2 {VARIANCES}",
        f"min_size: 9 aspect_ratio: [1, 2] clip: false step_h: 7 step_w: 9 {VARIANCES}",
    ],
)
def test_prior_boxes(fields, free):
    check(single("PriorBox", [CELLS, IMAGE], fields), free=free)


def test_prior_boxes_have_ssds_defaults_and_may_state_the_image():
    net = single("PriorBox", [normal(1, 1, 1, 1), IMAGE], "min_size: 20 img_h: 10 img_w: 40")
    check(net, [[[0.25, -0.5, 0.75, 1.5], [0.1] * 4]])


def detector(rng, batch, classes, fields, is_shared=True):
    net = Net()
    priors = net.PriorBox(net.input(CELLS), net.input(IMAGE), f"min_size: 14 aspect_ratio: 2 clip: false {VARIANCES}")
    codes = net.input(0.5 * rng.standard_normal((batch, 36 * 4 * (1 if is_shared else classes)), np.float32))
    scores = net.input(rng.random((batch, 36 * classes), np.float32))
    net.DetectionOutput(codes, scores, priors, f"num_classes: {classes} share_location: {is_shared} {fields}")
    return net


def detections(net):
    """OpenCV's, which mixes the labels where Caffe groups them."""
    rows = sorted(opencv(net)[0][0, 0].tolist(), key=lambda row: (row[2] == 0, *row[:2]))
    assert rows[0][2] > 0
    return [[rows]]


@pytest.mark.seeds(16)
def test_detections(rng, seed):
    fields = [
        f"background_label_id: {pick(rng, [0, 0, 1, 7])} code_type: {pick(rng, ['CORNER', 'CENTER_SIZE'])}",
        f"nms_param {{ nms_threshold: {pick(rng, [0.2, 0.45])} top_k: {pick(rng, [5, 20, 400])} }}",
        f"keep_top_k: {pick(rng, [3, 12, 200])} confidence_threshold: {pick(rng, [0.1, 0.8])}",
    ]
    net = detector(rng, 1 + seed % 2, pick(rng, [2, 4]), " ".join(fields), is_shared=seed % 4 != 3)
    check(net, detections(net), backends=["cpu" if seed == 1 else "ref"])


@pytest.mark.parametrize("backend", ["ref", "cpu"])
def test_a_detector_runs_at_any_size(rng, backend):
    fields = "code_type: CENTER_SIZE nms_param { nms_threshold: 0.3 top_k: 20 } keep_top_k: 9 confidence_threshold: 0.3"
    net = detector(rng, 2, 3, f"background_label_id: 0 {fields}")
    check(net, detections(net), free=(0, 2, 3), backends=[backend])


def test_without_limits_there_is_a_row_for_every_box():
    priors = floats(0, 0, 2, 4, 0, 0, 2, 3, 5, 5, 6, 6, *[0.5] * 12).reshape(1, 2, 12)
    codes, scores = floats(*[0] * 8, 1, 0, 2, 2)[None], floats(0, 0.5, 0, 0.7, 0, -1)[None]
    net = single("DetectionOutput", [codes, scores, priors], "num_classes: 2 code_type: CORNER_SIZE")
    check(net, [[[[0, 1, 0.7, 0, 0, 2, 3], [0, 1, -1, 5.5, 5, 7, 7], [0] * 7]]])


def test_the_variance_may_be_in_the_codes_already():
    codes, scores, priors = floats(1, 0, 2, 2)[None], floats(0.5)[None], floats(0, 0, 2, 4, 9, 9, 9, 9).reshape(1, 2, 4)
    fields = "num_classes: 1 background_label_id: -1 variance_encoded_in_target: true"
    check(single("DetectionOutput", [codes, scores, priors], fields), [[[[0, 0, 0.5, 1, 0, 4, 6]]]])


def test_an_adaptive_threshold_is_refused(rng):
    with pytest.raises(opsmith.Error, match="DetectionOutput with an adaptive threshold"):
        load(detector(rng, 1, 2, "nms_param { nms_threshold: 0.7 eta: 0.9 }"))
