"""From a checkpoint to its architecture's module, with the weights in it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from opsmith.ir.blame import blamed
from opsmith.ir.dims import Shape
from opsmith.ir.errors import Error
from opsmith.ir.mapped import release
from opsmith.llm.architectures.base import FOLDER, GGUF, Architecture, architecture_named
from opsmith.llm.architectures.rearranging import transposed
from opsmith.llm.checkpoints import Checkpoint
from opsmith.llm.checkpoints.mapping import quoted
from opsmith.llm.config import Config, Settings, gguf
from opsmith.nn import Parameter
from opsmith.ops.blocks.encodings import Encoded

_HEAD = "lm_head.weight"
_MOST_LISTED = 5  # of each kind of fault
_PARTS = 64  # in which two matrices are compared, so that little of them is in memory at once
_NUMBER = re.compile(r"(?<=\.)[0-9]+(?=\.|$)")


def matched(checkpoint: Checkpoint, context: int | None = None) -> tuple[Architecture, dict[str, Encoded]]:
    """An empty module, and by its parameters' names, weights that fit them. Matrices are still unread."""
    with blamed(refusals_pass=True):
        if checkpoint.folder is None:
            return matched_gguf(checkpoint.metadata, checkpoint.tensors, context)
        return _matched_folder(checkpoint.config, checkpoint.tensors, context)


def matched_gguf(
    metadata: Mapping[str, object], tensors: Mapping[str, Encoded], context: int | None = None
) -> tuple[Architecture, dict[str, Encoded]]:
    cls = architecture_named(GGUF, Settings(metadata).text("general.architecture"))
    config = gguf.config_of(metadata, tensors, cls.gguf_keys, cls.gguf_defaults)
    module = cls(cls.configure(replace(config, adjacent_pairs=cls.gguf_adjacent_pairs)).for_context(context))
    shapes = _shapes(module)
    names = {name: gguf_name(cls, name) for name in shapes}
    _check({names[name]: shape for name, shape in shapes.items()}, tensors, gguf.ROPE_TENSORS)
    return module, {name: tensors[stored] for name, stored in names.items()}


def gguf_name(cls: type[Architecture], parameter: str) -> str:
    module, _, kind = parameter.rpartition(".")
    if (template := cls.gguf_modules.get(_NUMBER.sub("{}", module))) is None:
        return parameter
    return f"{template.format(*_NUMBER.findall(module))}.{kind}"


def _matched_folder(
    values: Mapping[str, object], stored: Mapping[str, Encoded], context: int | None
) -> tuple[Architecture, dict[str, Encoded]]:
    outer = Settings(values)
    cls = architecture_named(FOLDER, outer.text("model_type"))
    config = cls.configure(
        Config.read(Settings({**values, **outer.section("text_config")}, cls.defaults, cls.spellings))
    )
    tensors = cls.adapt(dict(stored), config)
    if _HEAD in tensors and config.tied:  # A head of its own wins, and a mere copy is not worth its memory.
        config = replace(config, tied=_are_equal(tensors[_HEAD], tensors.get(cls.embedding)))
    module = cls(config.for_context(context))
    shapes = _shapes(module)
    flipped = {name for name in shapes if _matches(name, cls.transposed)}
    wanted = {name: shape[::-1] if name in flipped else shape for name, shape in shapes.items()}
    _check(wanted, tensors, (*cls.ignored, _HEAD) if config.tied else cls.ignored)
    return module, {name: transposed(tensors[name]) if name in flipped else tensors[name] for name in shapes}


def _shapes(module: Architecture) -> dict[str, Shape]:
    """Of each parameter, under its first name."""
    names: dict[Parameter, str] = {}
    for name, parameter in module.parameters().items():
        names.setdefault(parameter, name)
    return {name: parameter.type.shape for parameter, name in names.items()}


def _check(wanted: Mapping[str, Shape], tensors: Mapping[str, Encoded], ignored: tuple[str, ...]) -> None:
    faults = {
        "missing": [f"{name!r} {shape}" for name, shape in wanted.items() if name not in tensors],
        "misshapen": [
            f"{name!r} is {tensors[name].shape}, but must be {shape}"
            for name, shape in wanted.items()
            if name in tensors and tensors[name].shape != shape
        ],
        "extra": [quoted(name) for name in tensors if name not in wanted and not _matches(name, ignored)],
    }
    lines = []
    for kind, found in faults.items():
        more = [f"and {len(found) - _MOST_LISTED:,} more"] if len(found) > _MOST_LISTED else []
        lines += [f"\n  {kind}: {fault}" for fault in (*found[:_MOST_LISTED], *more)]
    if lines:
        raise Error(f"the tensors do not fit the model that its settings describe:{''.join(lines)}")


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _are_equal(a: Encoded, b: Encoded | None) -> bool:
    if b is None or (a.encoding, a.shape) != (b.encoding, b.shape):
        return False
    for parts in zip(np.array_split(a.read(), _PARTS), np.array_split(b.read(), _PARTS), strict=True):
        if not np.array_equal(*parts):
            return False
        for part in parts:
            release(part)
    return True
