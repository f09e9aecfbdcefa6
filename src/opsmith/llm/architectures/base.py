"""The base of every architecture. Defining a subclass registers it."""

from typing import Any, ClassVar

from opsmith import nn
from opsmith.ir import registry
from opsmith.ir.errors import UnsupportedError
from opsmith.llm.checkpoints.mapping import quoted
from opsmith.llm.config import Config
from opsmith.ops.blocks.encodings import Encoded

FOLDER, GGUF = "config.json", "GGUF"


class Architecture(nn.Module):
    """A subclass is made from a `Config`. Its `forward` takes the new tokens' ids, and gives the last one's logits.

    `class Name(Architecture, model_type="name", gguf="name")` claims the files that give those names. A family that
    GGUF stores as another says `saved_as` instead of `gguf`. Parameters are named as in transformers.
    """

    # A folder.
    defaults: ClassVar[dict[str, Any]] = {}  # what transformers assumes where config.json is silent
    spellings: ClassVar[dict[str, str]] = {}  # config.json's own names for the usual keys
    transposed: ClassVar[tuple[str, ...]] = ()  # patterns of the matrices that are stored as (in, out)
    ignored: ClassVar[tuple[str, ...]] = ("*.inv_freq",)  # patterns of the tensors that are not weights
    embedding: ClassVar[str] = "model.embed_tokens.weight"  # what "lm_head.weight" may be tied to

    # GGUF.
    gguf_name: ClassVar[str | None] = None
    gguf_modules: ClassVar[dict[str, str]] = {}  # each module's name there; {} is the layer's number
    gguf_keys: ClassVar[dict[str, str]] = {}  # the names there of further keys of config.json
    gguf_defaults: ClassVar[dict[str, Any]] = {}  # what llama.cpp assumes, under config.json's keys
    gguf_adjacent_pairs: ClassVar[bool] = False  # whether Q and K are permuted there, so that neighbours rotate

    def __init_subclass__(cls, model_type: str = "", gguf: str = "", saved_as: str = "") -> None:
        cls.gguf_name = gguf or saved_as or None  # never inherited: the file would be read as the parent's
        table = registry.architectures.maps[-1 if registry.is_built_in(cls) else 0]
        table.update({(kind, name): cls for kind, name in ((FOLDER, model_type), (GGUF, gguf)) if name})

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    def configure(cls, config: Config) -> Config:
        """Amend what was read from either kind of file."""
        return config

    @classmethod
    def adapt(cls, tensors: dict[str, Encoded], config: Config) -> dict[str, Encoded]:
        """A folder's tensors, with the names and values that the parameters take."""
        return tensors


def architecture_named(kind: str, name: str) -> type[Architecture]:
    registry.discover()
    if (found := registry.architectures.get((kind, name))) is None:
        known = ", ".join(sorted(name for its_kind, name in registry.architectures if its_kind == kind))
        raise UnsupportedError(
            f"unknown architecture {quoted(name)}; these are known: {known}. Code in a model's repository is never "
            "run, but a file of your own, given with --plugin, can add one: see docs/add-a-model.md"
        )
    return found
