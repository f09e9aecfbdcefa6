"""Architectures from a user's own file."""

import subprocess
import sys
from pathlib import Path

import pytest

import opsmith
from opsmith import llm, nn
from opsmith.api.plugins import load_plugin
from opsmith.ir import registry
from opsmith.llm.architectures import Transformer
from opsmith.llm.architectures.to_gguf import as_gguf
from opsmith.llm.checkpoints import open_checkpoint
from opsmith.llm.decoder import Decoder
from tests.llm.architectures.test_to_gguf import llama_cpp_logits, written
from tests.llm.families import assert_follows, assert_logits, decoder, edited, expected, folder

ROOT = Path(__file__).resolve().parents[3]
EXAMPLE = ROOT / "examples/olmo2.py"
GUIDE = (ROOT / "docs/add-a-model.md").read_text(encoding="utf-8")

WITH_A_REFERENCE = """
from dataclasses import replace

import numpy as np

import opsmith
from opsmith.llm.architectures import Transformer


class SquaredRamp(opsmith.Operator):
    def infer(self, x):
        return x

    def reference(self, x):
        return np.maximum(x, 0) ** 2


class Mine(Transformer, model_type="mine"):
    @classmethod
    def configure(cls, config):
        return replace(config, activation=SquaredRamp())
"""


@pytest.fixture(autouse=True)
def forgotten():
    operators = dict(registry.operators)
    yield
    registry.architectures.maps[0].clear()
    for name in registry.operators.keys() - operators.keys():
        del registry.operators[name]


def plugin(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    load_plugin(tmp_path / "mine.py")


def test_the_example_matches_transformers_and_llama_cpp(tmp_path):
    with pytest.raises(opsmith.Error, match="unknown architecture 'olmo2'"):
        decoder(folder("olmo2"))
    plugin(tmp_path, EXAMPLE.read_text())
    assert_follows(decoder(folder("olmo2")), expected("olmo2"))
    path = written(folder("olmo2"), tmp_path / "model.gguf")
    assert_follows(decoder(path), expected("olmo2"))
    assert_logits(llama_cpp_logits(path, 128), expected("olmo2")[-1])


def test_the_command_takes_the_example_as_a_plugin(tmp_path):
    plugin(tmp_path, EXAMPLE.read_text())
    path = written(folder("olmo2"), tmp_path / "model.gguf")
    wanted = llm.load(path).generate("Hi", max_tokens=8, temperature=0)
    command = [sys.executable, "-m", "opsmith", "chat", path, "--prompt", "Hi", "--max-tokens=8", "--temperature=0"]
    done = subprocess.run([*command, "--plugin", EXAMPLE], capture_output=True, timeout=300)
    assert (done.returncode, done.stdout.decode().strip()) == (0, wanted.strip()), done.stderr
    assert wanted.strip()


def test_the_guide_shows_the_example():
    assert EXAMPLE.read_text() in GUIDE


def test_the_guides_model_with_its_own_operator_is_native(tmp_path):
    plugin(tmp_path, GUIDE.partition("# granite.py")[2].partition("```")[0])
    assert_follows(decoder(folder("granite"), "cpu"), expected("granite"))


def test_an_operator_with_only_a_reference_falls_back_visibly(tmp_path):
    plugin(tmp_path, WITH_A_REFERENCE)
    checkpoint = open_checkpoint(edited("llama-relu2", tmp_path, model_type="mine"))
    with pytest.warns(opsmith.FallbackWarning, match="SquaredRamp"):
        assert_follows(Decoder(checkpoint, cache="f32"), expected("llama-relu2"))
    with pytest.raises(opsmith.Error, match="SquaredRamp"):
        Decoder(checkpoint, backends=["cpu"])


def test_a_users_class_takes_a_built_in_name_unless_its_file_fails(tmp_path):
    source = """
from opsmith.llm.architectures import Transformer

class Negated(Transformer, model_type="llama"):
    def logits(self, x):
        return -super().logits(x)
"""
    with pytest.raises(opsmith.Error, match="ZeroDivisionError"):
        plugin(tmp_path, source + "1 / 0")
    assert_follows(decoder(folder("llama")), expected("llama"))
    plugin(tmp_path, source)
    assert_follows(decoder(folder("llama")), -expected("llama"))
    with pytest.raises(opsmith.Error, match="Negated states no name for GGUF"):
        as_gguf(open_checkpoint(folder("llama")))


def test_a_mistake_is_shown_with_its_line():
    class Careless(Transformer, model_type="llama"):
        def layer(self, config, number):
            return nn.RMSNorm(config.hidden_size)

    with pytest.raises(opsmith.Error, match=r"(?s)AttributeError.*test_base.py:\d+: return nn.RMSNorm"):
        decoder(folder("llama"))


def test_forward_must_give_the_last_tokens_logits():
    class Headless(Transformer, model_type="llama"):
        def logits(self, x):
            return x

    with pytest.raises(opsmith.Error, match=r"Headless.forward must give .* float32\[1, 260\], not float32\[1, 64\]"):
        decoder(folder("llama"))
