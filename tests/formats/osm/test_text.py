"""The JSON form, as people and other programs leave it."""

import json
from pathlib import Path

import pytest

import opsmith
from tests.formats.osm.support import content_of, document_of, from_document, loaded, sample


@pytest.fixture(scope="module")
def graph():
    graph = sample("quantized")
    graph.metadata["page"] = "http://example.org/#a /* b */"
    return graph


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").replace("  ", "\t").encode("utf-16"),
        lambda text: ("// one\r# two\r" + text.replace(",\n", ', // "three"\r')).encode(),
        lambda text: ("/* a\n * b */\n" + text.replace("{\n", "{ /* { */\n") + "// end").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=1).encode(),
    ],
)
def test_untidy_text_reads_like_clean_text(graph, change):
    assert content_of(loaded(change(content_of(graph, ".json").decode()))) == content_of(graph)


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[3] / "docs/file-format.md").read_text(encoding="utf-8")
    model = opsmith.compile(loaded(page.split("```json")[1].split("```")[0].encode()), backends=["ref"])
    assert model([[1, 2, 3]]).tolist() == [[2, 4, 6]]


def test_it_is_strict_json(graph):
    assert json.loads(content_of(graph, ".json"), parse_constant=pytest.fail)["format"] == "opsmith"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"architectures": ["BertModel"], "hidden_size": 8}', "JSON, but not a model.*'architectures'.*Hugging Face"),
        ("{}", "JSON, but not a model"),
        ('{"format": "opsmith", "version": 2, "graphs": 7}', "newer format version 2"),
        ('{"format": "opsmith", "version": "1"}', "must be a whole number"),
        ('{"format": "opsmith", "version": 1}', "refers to graph 0"),
        ('{"format": "opsmith", "version": 1, "version": 1}', "the key 'version' twice"),
        ('{"format": /* \n */ "opsmith",\n "version" 1}', "line 3, column 12"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
        ('{"a": ' + "9" * 10_000 + "}", "too long"),
        ('{"a": 1 ' + '/* "' * 100_000, "not valid JSON"),
    ],
    ids=lambda it: it[:30],
)
def test_other_text_is_refused(text, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        loaded(text.encode())


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        (["graphs", 0, "nodes", 0, "input"], [], r"nodes\[0\] has the key 'input', but can only have 'operator'"),
        (["graphs", 0, "nodes", 0, "inputs"], 3, r"nodes\[0\].inputs must be a list, not 3"),
        (["graphs", 0, "nodes", 0, "operator"], True, "must be an int32 integer, not true"),
        (["types", 0, "shape"], [2**63], "must be an int64 integer"),
        (["quantizations", 0, "scales"], ["one"], "must be a number"),
        (["quantizations", 0, "scales"], [1e300], "quantization 0: a scale must be finite"),
        (["expressions", 0, "kind"], "power", "must be one of 'symbol'"),
        (["expressions", 0, "left"], 3, "has the key 'left', but its kind is 'symbol', which has no value"),
        (["operators", 0, "attributes"], [{"kind": "integer", "real": 2.5}], "kind is 'integer', which has 'integer'"),
        (["operators", 0, "attributes"], [{"name": "axis", "integer": 1}], "'integer', but its kind is 'none'"),
        (["operators", 0, "attributes"], [{"kind": "boolean", "integer": 7}], "not a valid one of kind boolean"),
        (["buffers", 0], "A*==", r"buffers\[0\] is not base64"),
        (["buffers", 0], "AAAA", "takes 16 bytes, but its buffer has 3"),
    ],
)
def test_a_wrong_field_is_named(graph, path, value, complaint):
    owner = document = document_of(graph)
    for key in path[:-1]:
        owner = owner[key]
    owner[path[-1]] = value
    with pytest.raises(opsmith.Error, match=complaint):
        from_document(document)
