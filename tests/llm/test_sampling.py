import numpy as np
import pytest

import opsmith
from opsmith.llm.sampling import Sampler, Sampling
from tests.support import pick


def probabilities(sampler, logits):
    ids, weights = sampler.candidates(logits)
    whole = np.zeros(len(logits))
    whole[slice(None) if ids is None else ids] = weights
    return whole / whole.sum()


def test_distribution_is_that_of_transformers(rng):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    for _ in range(200):
        logits = rng.normal(0, pick(rng, [0.5, 3, 8]), pick(rng, [5, 300, 3000])).astype(np.float32)
        prompt = [*rng.integers(len(logits), size=20).tolist(), int(logits.argmax())]
        choices = [0.3, 1.0, 1.7], [0, 1, 40, 9999], [1.0, 0.9, 0.3, 0.0], [0.0, 0.05, 1.0], [1.0, 1.3, 0.8]
        settings = Sampling(*(pick(rng, each) for each in choices))
        steps = transformers.LogitsProcessorList(
            [
                transformers.RepetitionPenaltyLogitsProcessor(settings.repetition_penalty),
                transformers.TemperatureLogitsWarper(settings.temperature),
                transformers.TopKLogitsWarper(settings.top_k or len(logits)),
                transformers.TopPLogitsWarper(settings.top_p),
                transformers.MinPLogitsWarper(settings.min_p),
            ]
        )
        expected = steps(torch.tensor([prompt]), torch.tensor(logits[None]).double()).softmax(-1)[0].numpy()
        logits.flags.writeable = False
        np.testing.assert_allclose(probabilities(Sampler(settings, prompt), logits), expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("options", [{}, {"top_k": 5}])
def test_draws_follow_the_distribution(options):
    shares = {0: 0.1, 255: 0.2, 256: 0.3, 65_536: 0.15, 69_999: 0.25}
    logits = np.linspace(-80, -40, 70_000, dtype=np.float32)
    logits[list(shares)] = np.log(list(shares.values()))
    sampler, count = Sampler(Sampling(temperature=1, seed=0, **options), []), 1000
    ids, counts = np.unique([sampler.choose(logits) for _ in range(count)], return_counts=True)
    assert ids.tolist() == list(shares)
    np.testing.assert_allclose(counts / count, list(shares.values()), atol=4 * (0.25 / count) ** 0.5)


def test_seed_repeats_the_draws():
    def draws(seed):
        sampler = Sampler(Sampling(seed=seed), [])
        return [sampler.choose(np.zeros(1000, np.float32)) for _ in range(8)]

    assert draws(0) == draws(0) != draws(1)
    assert draws(None) != draws(None)


def test_penalty_counts_the_prompt_and_the_reply_once_each():
    sampler, logits = Sampler(Sampling(temperature=0, repetition_penalty=2), [0, 0]), np.float32([10, 9, 8, 4])
    assert [sampler.choose(logits) for _ in range(4)] == [1, 2, 0, 0]


@pytest.mark.filterwarnings("error")
def test_extreme_temperatures():
    logits = np.float32([1, 1e10, -np.inf, 2])
    assert Sampler(Sampling(temperature=1e-320), []).choose(logits) == 1
    np.testing.assert_allclose(
        probabilities(Sampler(Sampling(temperature=1e300), []), logits), [1 / 3, 1 / 3, 0, 1 / 3]
    )


@pytest.mark.parametrize("temperature", [0, 1])
def test_nan_is_an_error_and_not_a_token(temperature):
    with pytest.raises(opsmith.Error, match="logit is nan"):
        Sampler(Sampling(temperature), []).choose(np.float32([1, np.nan]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-1, np.nan, np.inf, "hot", None)),
        *[("top_k", 1.5), ("top_k", True), ("top_p", 1.1), ("min_p", -0.1), ("repetition_penalty", 0), ("seed", -1)],
    ],
)
def test_bad_settings_are_refused(name, value):
    with pytest.raises(opsmith.Error, match=f"{name} must be .* not {value!r}"):
        Sampling(**{name: value})
