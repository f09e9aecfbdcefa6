import json

import pytest
import tokenizers
from tokenizers import processors

import opsmith
from benchmarks.store import HubError, from_hub
from opsmith.llm.tokenizer import embedded, read_tokenizer
from opsmith.llm.tokenizer.saving import keys_of
from tests.llm.chatting import END, HALT, START, in_folder, write_byte_tokenizer
from tests.llm.tokenizer.vocabularies import SAMPLES, awkward_text, sentencepiece_model


def test_vocabulary_and_merges_give_what_tokenizer_json_does(rng, tmp_path):
    try:
        whole, *parts = (from_hub("openai-community/gpt2", x) for x in ("tokenizer.json", "vocab.json", "merges.txt"))
    except HubError as error:
        pytest.skip(f"hub refused: {error}")
    for part in parts:
        (tmp_path / part.name).write_bytes(part.read_bytes())
    text = awkward_text(rng) + "<|endoftext|>a"
    expected = tokenizers.Tokenizer.from_file(str(whole)).encode(text).ids
    for folder in tmp_path, whole.parent:
        tokenizer = read_tokenizer(in_folder(folder))
        assert tokenizer.encode(text) == expected
        assert 50256 not in tokenizer.encode(tokenizer.literal(text))


def test_sentencepieces_own_file(rng, tmp_path):
    peer = sentencepiece_model()
    (tmp_path / "tokenizer.model").write_bytes(peer.serialized_model_proto())
    (tmp_path / "added_tokens.json").write_text('{"<b>": 901, "<a>": 900}')
    tokenizer = read_tokenizer(in_folder(tmp_path, bos_token_id=1, eos_token_id=2))
    for each in tokenizer, embedded.read(keys_of(tokenizer, 902)):
        for text in *SAMPLES, " leading", awkward_text(rng):
            assert each.encode(text) == peer.encode(text, add_bos=True)
        assert (each.encode("<b></s>a"), each.ends) == ([1, 901, 2, *peer.encode("a")], {2})
    (tmp_path / "tokenizer_config.json").write_text('{"legacy": false, "add_bos_token": false}')
    assert read_tokenizer(in_folder(tmp_path)).encode("a</s>a") == [*peer.encode("a"), 2, peer.piece_to_id("a")]


def test_start_token_is_the_post_processors_and_nothing_is_cut_or_padded(tmp_path):
    path = str(write_byte_tokenizer(tmp_path) / "tokenizer.json")
    assert read_tokenizer(in_folder(tmp_path)).encode("ab") == [97, 98]
    core = tokenizers.Tokenizer.from_file(path)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    core.enable_truncation(2)
    core.enable_padding(length=9, direction="left")
    core.save(path)
    tokenizer = read_tokenizer(in_folder(tmp_path))
    assert tokenizer.encode("abc") == tokenizer.encode("<s>abc") == [START, 97, 98, 99]


def test_end_tokens_come_from_every_file(tmp_path):
    write_byte_tokenizer(tmp_path, eos_token={"content": "<halt>"})
    assert read_tokenizer(in_folder(tmp_path, eos_token_id=5)).ends == {5, END, HALT}
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [6, 7]}')
    assert read_tokenizer(in_folder(tmp_path, eos_token_id=5)).ends == {6, 7, END, HALT}


def test_tokens_that_only_the_settings_list(tmp_path):
    write_byte_tokenizer(tmp_path, added_tokens_decoder={"260": {"content": "<é>", "special": False}})
    tokenizer = read_tokenizer(in_folder(tmp_path))
    assert tokenizer.encode("a<é>") == [97, 260]
    assert tokenizer.piece(260) == "<é>".encode()


def test_where_the_template_is(tmp_path):
    write_byte_tokenizer(tmp_path, chat_template=[{"name": n, "template": n} for n in ("tool_use", "default")])
    assert read_tokenizer(in_folder(tmp_path)).template == "default"
    (tmp_path / "chat_template.jinja").write_text("own file")
    assert read_tokenizer(in_folder(tmp_path)).template == "own file"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "there is no tokenizer"),
        ({"tokenizer.model": ""}, "tokenizer.model is damaged: it has no tokens"),
        ({"tokenizer.model": "IQ== 0"}, "tokenizer.model is damaged"),
        ({"tokenizer.model": "\n\3\n\1a"}, "tokenizer.model is not BPE.*save_pretrained"),
        ({"tokenizer.model": "\n\3\n\1a\x12\2\x18\2"}, "tokenizer.model normalizes text"),
        ({"tokenizer.json": '{"model": '}, "tokenizer.json is damaged"),
        ({"tokenizer_config.json": "[1"}, "tokenizer_config.json"),
        ({"vocab.json": "{}", "merges.txt": "a b c"}, "merges.txt is damaged"),
        (
            {"vocab.json": "{}", "merges.txt": "", "tokenizer_config.json": json.dumps({"tokenizer_class": "Own"})},
            "the way 'Own' splits text is unknown",
        ),
    ],
)
def test_bad_folders_are_refused(files, message, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(opsmith.Error, match=f"model: .*{message}"):
        read_tokenizer(in_folder(tmp_path))
