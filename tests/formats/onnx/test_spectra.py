"""DFT, STFT and MelWeightMatrix, against their definitions and ONNX Runtime."""

import numpy as np
import pytest

import opsmith
from tests.formats.models import BOTH, Builder, assert_matches, check, compiled, load, normal, single


def by_definition(x, length, sign=-1):
    """Along axis 1."""
    signal = x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
    matrix = np.exp(sign * 2j * np.pi * np.outer(range(min(length, x.shape[1])), range(length)) / length)
    spectrum = signal[:, :length] @ matrix
    return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype)


@pytest.mark.parametrize("backend", BOTH)
def test_one_kernel_serves_every_length(backend):
    model = compiled(load(single("DFT", normal(1, 1, 2), shape=("lines", "length", 2))), backend)
    for lines, length in enumerate([1, 2, 3, 15, 49, 263, 400, 512, 2 * 3 * 5 * 7], 1):
        x = normal(lines, length, 2)
        assert_matches(model(x), by_definition(x, length), 1e-6)


@pytest.mark.parametrize("length", [6, 15])
def test_a_length_cuts_or_pads(length):
    x = normal(5, 10, 1)
    spectrum = by_definition(x, length)
    check(single("DFT", x, np.int64(length), opset=17, onesided=1), expected=[spectrum[:, : length // 2 + 1]])
    check(single("DFT", x, np.int64(length), inverse=1), expected=[by_definition(x, length, 1) / length])
    signal = np.pad(x, [(0, 0), (0, 5), (0, 0)])[:, :length]
    check(single("DFT", spectrum[:, : length // 2 + 1], np.int64(length), inverse=1, onesided=1), expected=[signal])


def test_length_and_axis_at_run_time():
    builder, x = Builder(), normal(3, 4, 5, 1)
    builder.DFT(builder.input(x), builder.input(np.array(8)), builder.input(np.array(1)), onesided=1)
    check(builder, feeds=[[x, np.array(6), np.array(-2)], [x, np.array(4), np.array(0)]])
    for backend in BOTH:
        model = compiled(load(builder), backend)
        for length, axis in (8, 3), (8, -1), (8, -5), (0, 1):
            with pytest.raises(opsmith.Error, match="DFT"):
                model(x, np.array(length), np.array(axis))


@pytest.mark.parametrize(("window", "length"), [(normal(16), None), (None, np.int64(16))])
def test_stft(window, length):
    builder = single("STFT", normal(2, 50, 1), np.int64(5), window, length, shape=("batch", "samples", 1))
    check(builder, feeds=[[normal(1, 16, 1)]])


@pytest.mark.parametrize("backend", BOTH)
def test_frames_that_do_not_fit_are_an_error(backend):
    builder = Builder()
    builder.STFT(builder.input(normal(1, 8, 1), (1, "samples", 1)), builder.input(np.array(2)), normal(4))
    model = compiled(load(builder), backend)
    for samples, step, complaint in (3, 2, "shorter than a frame"), (8, 0, "frame_step"):
        with pytest.raises(opsmith.Error, match=complaint):
            model(normal(1, samples, 1), np.array(step))


@pytest.mark.parametrize("settings", [(80, 400, 16000, 0, 8000), (12, 64, 22050, 125, 7600)])
def test_mel_weight_matrix(settings):
    builder = Builder()
    builder.MelWeightMatrix(*(builder.input(np.array(n, "if"[at > 2])) for at, n in enumerate(settings)))
    check(builder)
