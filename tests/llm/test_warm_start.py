"""A second load builds no graph, wherever that cannot change the answer."""

import os

import numpy as np
import pytest

from opsmith.llm import decoder_graph
from opsmith.llm.checkpoints import Checkpoint
from tests.llm import families

pytest.importorskip("transformers")


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], decoder_graph.decoder_graph
    monkeypatch.setattr(decoder_graph, "decoder_graph", lambda *a, **k: calls.append(k) or build(*a, **k))
    return calls


def logits(folder, **options):
    return families.decoder(folder, "cpu", **options).session().feed(families.IDS)


def test_the_recalled_model_is_the_same(builds, tmp_path):
    folder = families.edited("llama", tmp_path, rms_norm_eps=0.25)
    cold = families.decoder(folder, "cpu", context=100)
    warm = families.decoder(folder, "cpu", context=100, threads=2)
    assert (len(builds), warm.context, warm.vocabulary, warm.model.threads) == (1, 100, cold.vocabulary, 2)
    np.testing.assert_array_equal(warm.session().feed(families.IDS), cold.session().feed(families.IDS))
    assert families.decoder(folder, "cpu", context=99).context == 99


def test_what_changes_the_answer_is_not_recalled(tmp_path):
    def doubled(weights):
        weights["model.norm.weight"] = 2 * weights["model.norm.weight"]

    plain = logits(families.edited("llama", tmp_path))
    assert not np.array_equal(logits(tmp_path, cache="f16"), plain)
    assert not np.array_equal(logits(tmp_path, quantize="f16"), plain)
    np.testing.assert_array_equal(logits(families.edited("llama", tmp_path, doubled)), 2 * plain)
    assert not np.allclose(logits(families.edited("llama", tmp_path, rms_norm_eps=0.25)), plain)


def test_a_cold_start_hashes_the_checkpoint_once(tmp_path, monkeypatch):
    calls, digest = [], Checkpoint.digest
    monkeypatch.setattr(Checkpoint, "digest", lambda self: calls.append(self) or digest(self))
    families.decoder(families.edited("llama", tmp_path, rms_norm_eps=0.125), "cpu")
    assert len(calls) == 1


def test_weights_that_change_while_they_compile_are_not_remembered(tmp_path, monkeypatch):
    builds, build = [], decoder_graph.decoder_graph

    def touching(checkpoint, **options):
        builds.append(checkpoint)
        os.utime(checkpoint.stamps[0].path, (len(builds), len(builds)))
        return build(checkpoint, **options)

    monkeypatch.setattr(decoder_graph, "decoder_graph", touching)
    folder = families.edited("llama", tmp_path, rms_norm_eps=0.375)
    for _ in range(2):
        families.decoder(folder, "cpu")
    assert len(builds) == 2
