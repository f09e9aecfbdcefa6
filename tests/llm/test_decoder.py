import argparse
import gc
import inspect
import itertools
import mmap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from benchmarks import gguf_files
from benchmarks.store import HubError
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.llm import decoder as decoding
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.config import Config, Settings
from opsmith.llm.decoder_graph import decoder_graph
from tests.llm import families
from tests.llm.families import IDS, VOCABULARY, assert_follows, assert_logits, decoder, edited, expected, folder

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def llama():
    return decoder(folder("llama"), "cpu", threads=2)


class TestFeeding:
    def test_whole_chunked_and_token_by_token_agree(self, llama, monkeypatch):
        assert_logits(llama.session().feed(IDS), expected("llama")[-1])
        single = llama.session()
        assert_logits(np.stack([single.feed([token]) for token in IDS]), expected("llama"))
        monkeypatch.setattr(decoding, "CHUNK", 7)
        assert_logits(llama.session().feed(np.array(IDS)), expected("llama")[-1])

    def test_a_chunk_or_a_token_is_one_run_of_the_model(self, llama, monkeypatch):
        session, runs = llama.session(), []
        run = opsmith.Model._run
        monkeypatch.setattr(opsmith.Model, "_run", lambda *it: runs.append(len(it[1][0])) or run(*it))
        monkeypatch.setattr(decoding, "CHUNK", 32)
        session.feed(IDS[:40])
        session.feed([1])
        assert runs == [32, 8, 1]

    def test_what_is_truncated_is_never_attended_to(self, llama):
        session = llama.session()
        session.feed(IDS[:10] + IDS[::-1])
        session.truncate(10)
        assert session.length == 10
        assert_logits(session.feed(IDS[10:20]), expected("llama")[19])
        session.truncate(0)
        assert_logits(session.feed(IDS[:3]), expected("llama")[2])

    def test_sessions_are_independent(self, llama):
        first, second = llama.session(), llama.session()
        first.feed(IDS[:20])
        second.feed(IDS[::-1])
        assert_logits(first.feed(IDS[20:]), expected("llama")[-1])

    def test_sessions_on_threads_end_cleanly_when_the_model_is_closed(self):
        model, fed = decoder(folder("llama"), "cpu", threads=2), threading.Barrier(3, timeout=60)

        def talk(session):
            for number in itertools.count():
                session.truncate(0)
                assert_logits([session.feed([token]) for token in IDS][-1], expected("llama")[-1])
                if number == 1:
                    fed.wait()

        with ThreadPoolExecutor(2) as pool, model.model:
            talks = [pool.submit(talk, model.session()) for _ in range(2)]
            fed.wait()
        assert all(str(it.exception()).endswith("the model is closed") for it in talks)

    @pytest.mark.parametrize(
        ("ids", "message"),
        [
            ([], "at least one token"),
            ([1, VOCABULARY], "token 1 is 260, but ids are whole numbers from 0 to 259"),
            ([-1], "token 0 is -1"),
            ([2**64], "token 0 is 18446744073709551616"),
            ([1.0], "token 0 is 1.0"),
            ([True], "token 0 is True"),
            (np.ones((1, 2), int), r"token 0 is \[1, 1\]"),
            ("text", "a list of whole numbers, not str"),
            (3, "a list of whole numbers, not int"),
            ([1] * 129, "129 tokens do not fit in the context of 128"),
        ],
    )
    def test_bad_ids_change_nothing(self, llama, ids, message):
        session = llama.session()
        with pytest.raises(opsmith.Error, match=message):
            session.feed(ids)
        assert session.length == 0

    def test_the_context_can_be_filled_but_not_passed(self, llama):
        ids, session = (IDS * 3)[:128], llama.session()
        session.feed(ids[:-1])
        with pytest.raises(opsmith.Error, match="2 tokens after the 127 so far do not fit in the context of 128"):
            session.feed([1, 2])
        assert_logits(session.feed(ids[-1:]), families.logits_of(families.peer("llama"), ids)[-1])


class TestOptions:
    @pytest.mark.parametrize(
        ("case", "settings", "usual", "longest"),
        [
            ("llama", {}, 128, 128),
            ("llama", {"max_position_embeddings": 2**30}, 8192, 2**30),
            ("llama-dynamic", {}, 128, 128),  # beyond this, earlier tokens' rotations would change
            ("qwen2", {"max_position_embeddings": 32}, 128, 128),  # YaRN extends it
            ("phi3-short", {}, 64, 128),
        ],
    )
    def test_the_context(self, case, settings, usual, longest, tmp_path):
        path = edited(case, tmp_path, **settings)
        assert decoder(path).context == usual
        assert decoder(path, context=100).context == 100
        with pytest.raises(opsmith.Error, match=f"{longest + 1} tokens is more than the {longest} that the model"):
            decoder(path, context=longest + 1)

    def test_a_model_with_a_large_cache_has_a_shorter_usual_context(self):
        shape = {"vocab_size": 9, "hidden_size": 4096, "num_attention_heads": 32, "max_position_embeddings": 10**5}
        contexts = [
            Config.read(Settings(shape | {"num_hidden_layers": layers})).for_context(None).context
            for layers in (8, 16, 32, 80)
        ]
        assert contexts == [8192, 4096, 2048, 2048]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"context": 0}, "context must be a whole number of tokens from 1 up, not 0"),
            ({"context": "8"}, "context must be"),
            ({"cache": "q4"}, "cache must be one of f16, q8, f32, not 'q4'"),
            ({"quantize": "q3"}, "cannot quantize to 'q3'"),
            ({"threads": 0}, "threads must be"),
        ],
    )
    def test_bad_options(self, options, message):
        with pytest.raises(opsmith.Error, match=message):
            decoder(folder("llama"), **options)

    @pytest.mark.parametrize(
        ("options", "least", "most"),
        [({"cache": "f16"}, 1e-5, 3e-3), ({"cache": "q8"}, 3e-3, 5e-2), ({"quantize": "q8_0"}, 3e-3, 1e-1)],
    )
    def test_fewer_bits_cost_a_little_accuracy(self, options, least, most):
        model = decoder(folder("qwen3"), **options)
        assert_follows(model, expected("qwen3"), most)
        with pytest.raises(AssertionError):
            assert_follows(model, expected("qwen3"), least)


def test_the_file_is_let_go_once_compiled(tmp_path):
    checkpoint = open_checkpoint(edited("llama", tmp_path))
    owner = checkpoint.tensors["lm_head.weight"].raw
    while not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    mapping, model = weakref.ref(owner), decoding.Decoder(checkpoint, cache="f32")
    del checkpoint, owner
    gc.collect()
    assert mapping() is None
    assert_follows(model, expected("llama"))


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize(("case", "most"), [("llama-biases", 13), ("qwen3", 15), ("phi3", 11)])
def test_a_layer_takes_few_steps(case, most):
    """Biases, residuals and the gate are fused, and nothing is copied."""
    graph = decoder_graph(open_checkpoint(folder(case)))
    launches = CpuBackend().lower(graph.stateless()).plan.launches
    last = [it.kernel for it in launches if any(".1." in origin.name or ".1/" in origin.name for origin in it.origins)]
    assert len(last) <= most, last


class TestSmolLM2:
    @pytest.fixture(scope="class")
    @classmethod
    def models(cls):
        try:
            path = gguf_files.smollm2_folder()
        except HubError as error:
            pytest.skip(str(error))
        peer = transformers.AutoModelForCausalLM.from_pretrained(path, dtype="float32")
        return decoding.Decoder(open_checkpoint(path), backends=["cpu"]), peer, path

    @staticmethod
    def prompt(path, length):
        """Real text, which is not repetitive, since that would make the next tokens easy."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        if length:
            return tokenizer(inspect.getsource(argparse)[:20_000]).input_ids[:length]
        message = {"role": "user", "content": "Explain why the sky is blue, and why sunsets are red."}
        return tokenizer.apply_chat_template([message], add_generation_prompt=True).input_ids

    @pytest.mark.sampled(0.5)
    @pytest.mark.parametrize("length", [None, 2000], ids=["chat", "long"])
    def test_logits_and_64_greedy_tokens(self, models, length):
        import torch

        model, peer, path = models
        ids, session = self.prompt(path, length), model.session()
        assert len(ids) == length or not length
        rows = [session.feed(ids)]
        while len(rows) < 64:
            rows.append(session.feed([rows[-1].argmax()]))
        tokens = np.argmax(rows, -1).tolist()
        # If each of our tokens is the peer's choice after those before it, its greedy text is ours.
        with torch.no_grad():
            wanted = peer(torch.tensor([ids + tokens[:-1]]), logits_to_keep=64, use_cache=False).logits[0].numpy()
        assert tokens == wanted.argmax(-1).tolist()
        assert len(set(tokens)) > 10
        assert_logits(np.stack(rows), wanted, tolerance=3e-3)  # keys and values are kept in 16 bits
