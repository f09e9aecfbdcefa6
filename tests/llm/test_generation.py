from concurrent.futures import ThreadPoolExecutor

import pytest

import opsmith
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm.chatting import END, HALT, TURN, FakeDecoder, fake_model, in_folder, write_byte_tokenizer
from tests.llm.tokenizer.vocabularies import sentencepiece_keys, sentencepiece_model, write_vocabulary

GREEDY = {"temperature": 0, "max_tokens": 6}


@pytest.fixture
def model_of(tmp_path):
    checkpoint = in_folder(write_byte_tokenizer(tmp_path, chat_template=None), eos_token_id=[END, HALT])
    return lambda decoder: fake_model(checkpoint, decoder)


@pytest.fixture
def fresh(model_of):
    """What a model says that has seen nothing else."""
    return lambda prompt: model_of(FakeDecoder()).generate(prompt, **GREEDY)


def test_stream_never_splits_a_character(model_of):
    text = "é中😀\ufffda"
    assert list(model_of(FakeDecoder(text.encode())).stream("x")) == list(text)


def test_bytes_that_are_no_character(model_of):
    assert model_of(FakeDecoder(b"a\xffb\xe4\xb8c")).generate("x") == "a\ufffdb\ufffdc"
    assert model_of(FakeDecoder("a😀".encode())).generate("x", max_tokens=3) == "a"


def test_sentencepiece_keeps_the_space_of_a_continuation_only(tmp_path):
    keys = sentencepiece_keys() | {"tokenizer.chat_template": "{{ messages[0].content }}"}
    decoder = FakeDecoder([*sentencepiece_model().encode("Hello \U0001d539 world"), 2])
    decoder.vocabulary = len(keys["tokens"])
    model = fake_model(open_checkpoint(write_vocabulary(tmp_path / "v.gguf", keys)), decoder)
    assert model.generate("Say") == " Hello \U0001d539 world"
    assert model.chat("Say") == model.generate("") == "Hello \U0001d539 world"


@pytest.mark.parametrize("end", [END, HALT])
def test_any_end_token_ends_the_reply_and_no_special_token_is_shown(end, model_of):
    stream = model_of(FakeDecoder([97, TURN, 98, end, 99])).stream("x")
    assert ("".join(stream), stream.progress.finish) == ("ab", "end")


@pytest.mark.parametrize(
    ("text", "stop", "pieces", "finish"),
    [
        ("a STOP b", "STOP", ["a", " "], "stop"),
        ("aSTxSTOPb", ["STOP"], ["a", "STx"], "stop"),
        ("aaab", "aab", ["a"], "stop"),
        ("xabcd", ["abcd", "bc"], ["x", "a"], "stop"),
        ("a中文b", "中文", ["a"], "stop"),
        ("aSTO", "STOP", ["a", "STO"], "end"),
        ("STOP", "STOP", [], "stop"),
    ],
)
def test_stop_strings(text, stop, pieces, finish, model_of):
    decoder = FakeDecoder(text.encode())
    stream = model_of(decoder).stream("x", stop=stop)
    assert (list(stream), stream.progress.finish) == (pieces, finish)
    assert len(decoder.fed) == len(stream.progress.tokens) <= len(text.encode()) + (finish == "end")


def test_held_text_is_given_when_the_tokens_run_out(model_of):
    model = model_of(FakeDecoder(b"aSTOP"))
    assert [model.generate("x", stop="STOP", max_tokens=n) for n in (0, 1, 3, 5)] == ["", "a", "aST", "a"]


def test_only_what_is_new_is_fed(model_of, fresh):
    model = model_of(decoder := FakeDecoder())
    reply = model.generate("one", **GREEDY)
    cases = (f"one{reply} two", f"{reply[-1]} two"), ("on top", " top"), ("on top", "p"), ("on", "n"), ("else", "else")
    for prompt, new in cases:
        decoder.fed.clear()
        stream = model.stream(prompt, **GREEDY)
        assert "".join(stream) == fresh(prompt)
        assert (bytes(decoder.fed[0]).decode(), stream.progress.reused_tokens) == (new, len(prompt) - len(new))
    assert decoder.sessions == 1


def test_full_context(model_of, fresh):
    model = model_of(FakeDecoder(context=8))
    with pytest.warns(UserWarning, match="context of 8 tokens is full"):
        assert model.generate("12345", temperature=0) == fresh("12345")[:4]
    stream = model.stream("12345678", **GREEDY)
    assert (list(stream), stream.progress.finish) == ([fresh("12345678")[0]], "context")
    with pytest.raises(opsmith.Error, match="prompt has 9 tokens, but the context holds 8"):
        model.stream("123456789")
    assert model.generate("12", **GREEDY) == fresh("12")


def test_abandoned_stream_leaves_its_cache(model_of, fresh):
    model = model_of(decoder := FakeDecoder())
    next(model.stream("abc"))
    stream = model.stream("abd")
    next(stream)
    stream.close()
    assert model.generate("abe", **GREEDY) == fresh("abe")
    assert (decoder.sessions, decoder.fed[1], list(stream)) == (1, [ord("d")], [])


@pytest.mark.parametrize("after", [1, 3, 7])
def test_interruption_leaves_the_model_usable(after, model_of, fresh):
    model = model_of(decoder := FakeDecoder())
    model.generate("abc", **GREEDY)
    decoder.interrupt_in = after
    with pytest.raises(KeyboardInterrupt):
        model.generate("abxyzw", **GREEDY)
    for prompt in "abxyzw" + fresh("abxyzw"), "abc":
        assert model.generate(prompt, **GREEDY) == fresh(prompt)


def test_replies_at_once_do_not_mix(model_of, fresh):
    model, prompts = model_of(FakeDecoder()), [f"shared {n}" for n in range(8)]
    expected = list(map(fresh, prompts))
    in_turns = zip(*(model.stream(prompt, **GREEDY) for prompt in prompts), strict=True)
    assert ["".join(pieces) for pieces in zip(*in_turns, strict=True)] == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: model.generate(prompt, **GREEDY), prompts * 5)) == expected * 5


def test_token_that_the_model_lacks(model_of):
    (decoder := FakeDecoder()).vocabulary = 200
    with pytest.raises(opsmith.Error, match="gives the id 259, but the model has 200 tokens"):
        model_of(decoder).generate("<halt>")
