"""On the same GGUF file, our next-token distributions are as close to the float model's as llama.cpp's are."""

import shutil

import pytest

from benchmarks.gguf_files import smollm2
from benchmarks.llm.divergence import CONTEXT, TEXT, by_decoding, by_prefill, float_model, mean_divergence
from benchmarks.llm.engines import ours
from benchmarks.llm.models import KINDS
from benchmarks.store import HubError
from tests.llm.llama_cpp_logits import ids_and_logits

pytestmark = pytest.mark.skipif(not shutil.which("llama-results"), reason="llama.cpp is not on PATH")


def assert_as_close_as_llama_cpp(kind, text):
    pytest.importorskip("transformers")
    try:
        path = smollm2(kind)
    except HubError as error:
        pytest.skip(str(error))
    ids, logits = ids_and_logits(path, text, CONTEXT)
    truth, session = float_model(tuple(ids)), ours(path, threads=1)
    theirs = mean_divergence(truth, logits)
    assert 0 < theirs < 0.5, "llama.cpp's logits were misread"
    for way in by_decoding, by_prefill:
        own = mean_divergence(truth, way(session, ids))
        print(f"{kind}, {len(ids)} tokens {way.__name__}: opsmith {own:.5f}, llama.cpp {theirs:.5f}")
        assert own <= 1.1 * theirs


def test_the_divergence_on_a_paragraph_is_within_a_tenth_of_llama_cpps():
    assert_as_close_as_llama_cpp("Q4_0", TEXT.partition("\n")[0])


@pytest.mark.sampled(0)  # Without AVX2, llama.cpp takes half a minute for each.
@pytest.mark.parametrize("kind", KINDS)
def test_the_divergence_on_the_whole_text_is_within_a_tenth_of_llama_cpps(kind):
    assert_as_close_as_llama_cpp(kind, TEXT)
