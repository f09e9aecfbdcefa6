import pytest

import opsmith
from opsmith.formats import messages

SCHEMA = messages.Schema(
    {"Tree": "1:name:str 2:child:[Tree] 3:size:u32=7 4:values:[f32] 5:kind:Kind=OAK 6:other:Other 7:raw:bytes"},
    {"Kind": "NONE ASH OAK=5 YEW", "Other": "NONE OAK"},
)
TEXT = '# a { comment\nname: "a # {b"\nchild {\n  size: 3\n  values: [1, 2.5]\n  kind: YEW\n}\n'
# By hand from the wire format: the name, then a child with a size, two packed floats and a kind.
BINARY = b"\x0a\x06a # {b\x12\x0e\x18\x03\x22\x08\x00\x00\x80\x3f\x00\x00\x20\x40\x28\x06"


def loaded(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    return SCHEMA.load("Tree", tmp_path / "file")


@pytest.mark.parametrize(
    "content",
    [
        BINARY,
        *(TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
        b"\xfe\xff" + TEXT.encode("utf-16-be"),
        *(TEXT.replace("\n", ending).encode() for ending in ("\r\n", "\r", "  # caf\xe9\n\n")),
        TEXT.replace("  ", "\t").encode(),
        b"# caf\xe9\n" + TEXT.encode(),
    ],
)
def test_every_encoding_gives_the_same_message(tmp_path, content):
    tree = loaded(tmp_path, content)
    [child] = tree.child
    assert (tree.name, tree.size, tree.HasField("size"), messages.member(tree, "kind")) == ("a # {b", 7, False, "OAK")
    assert (child.size, list(child.values), messages.member(child, "kind")) == (3, [1, 2.5], "YEW")


def test_unknown_fields_are_skipped_and_told():
    tree = SCHEMA.from_text("Tree", "age: 3 child: [{ bark { size: 1 x: Y } size: 2 }, < moss # why\n : [1, 2] >]")
    assert [messages.unknown_fields(it) for it in (tree, *tree.child)] == [["age"], ["bark"], ["moss"]]
    assert tree.child[0].size == 2
    tree = SCHEMA.from_binary("Tree", b"\x48\x01\x28\x09")
    assert (messages.unknown_fields(tree), messages.member(tree, "kind")) == (["9"], "9")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"name: 'a'\n\nsize: big", "line 3: Couldn't parse integer: big"),
        (b"name: 'a'\nkind: ELM", "line 2: .* no value named ELM"),
        (b"name: 'a'\nkind: 99999999999", "line 2: "),
        (b"child {\nsize: 1\n", 'line 2: Expected "}"'),
        (b"size: 1\nsize: 2", "line 2: .* multiple"),
        (b"\nname: '\\xff'", "line 2: "),
        (b"child {\n" * 5000, "line 100: braces are nested"),
        (b"what {" * 5000, "line 1: braces are nested"),
        (BINARY[:-3], "21 bytes are truncated or damaged"),
        (b"\x0a\x01\xff", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_content_is_an_error(tmp_path, content, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        loaded(tmp_path, content)


def test_the_start_of_a_file_can_be_told():
    assert messages.as_text(BINARY) is None
    assert list(messages.top_names(messages.as_text(TEXT.encode("utf-16")[:-9]))) == ["name", "child"]
    assert list(messages.leading_fields(b"\x18\x81\x01" + BINARY[:12])) == [(3, 129), (1, b"a # {b"), (2, b"\x18\x03")]
