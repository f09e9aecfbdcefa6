"""Whatever a header says, the file is refused with an `Error` or gives tensors that lie inside it."""

import pytest

import opsmith
from opsmith.llm.checkpoints import open_checkpoint
from tests.llm.checkpoints.samples import folder, gguf_file

NUMBERS = [0, 1, 8, 9, 255, 2**31, 2**32 - 1, 2**32, 2**63, 2**64 - 1]
WORDS = [b"-1", b"0", b"1e9", b"9" * 30, b"null", b"true", b"[]", b"{}", b'"F16"', b'"\\ud800"', b",", b"]"]


def mutated_gguf(content, rng):
    at, size = rng.integers(4, content.index(b"norm") + 28), rng.choice([1, 4, 8])
    data = NUMBERS[rng.integers(len(NUMBERS))].to_bytes(8, "little") if rng.random() < 0.6 else rng.bytes(8)
    return content[:at] + data[:size] + content[at + size :]


def mutated_safetensors(content, rng):
    end = 8 + int.from_bytes(content[:8], "little")
    at = rng.choice([place + 1 for place in range(8, end) if content[place] in b":[,"])
    stop = next(place for place in range(at, end) if content[place] in b",]}")
    header = content[8:at] + WORDS[rng.integers(len(WORDS))] + content[stop:end]
    return len(header).to_bytes(8, "little") + header + content[end:]


@pytest.mark.seeds(1)
@pytest.mark.parametrize("mutated", [mutated_gguf, mutated_safetensors])
@pytest.mark.posix
def test_mutated_headers(tmp_path, mutated, rng):
    path = gguf_file(tmp_path / "m.gguf", 32) if mutated is mutated_gguf else folder(tmp_path) / "model.safetensors"
    original, refused = path.read_bytes(), 0
    for _ in range(400):
        path.unlink()
        path.write_bytes(mutated(original, rng))
        try:
            tensors = open_checkpoint(path).tensors.values()
        except opsmith.Error as error:
            assert str(error).startswith(str(path)) and str(error).isprintable() and len(str(error)) < 600
            refused += 1
        else:
            assert sum(tensor.nbytes for tensor in tensors) <= len(original)
            assert all(tensor.decoded().shape == tensor.shape for tensor in tensors)
    assert 100 < refused < 400
