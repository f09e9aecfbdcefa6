"""The options that say how to read a model, and the way from them to a compiled one."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click

from opsmith.api import compile, load
from opsmith.cli import options
from opsmith.cli.output import status
from opsmith.data.inputs import read_inputs
from opsmith.formats.limits import Limits
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error
from opsmith.ir.types import Array
from opsmith.runtime.model import Model
from opsmith.tools.benchmark import sample_input

Reading: TypeAlias = dict[str, Any]  # the arguments of `load` that were given

_SIZE = r"([0-9]{1,18}|[A-Za-z_]\w*)"


def _shapes(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(rf"{_SIZE}(, *{_SIZE})*|\(\)", sizes, re.ASCII):
            raise click.BadParameter(f"{text!r} is not a name and sizes, such as image=1,3,224,224")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        shapes[name] = tuple(int(size) if size.isdigit() else size for size in re.findall(_SIZE, sizes))
    return shapes


def _limits(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> Limits | None:
    names, given = [field.name for field in dataclasses.fields(Limits)], {}
    for text in texts:
        name, _, most = text.partition("=")
        if name not in names or not re.fullmatch(r"[0-9]{1,18}", most):
            raise click.BadParameter(f"{text!r} is not NAME=NUMBER, where NAME is one of {', '.join(names)}")
        given[name] = int(most)
    try:
        return Limits(**given) if given else None
    except Error as error:
        raise click.BadParameter(str(error)) from None


# By the argument of `load` that each gives.
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "inputs": (
        "--shape",
        {
            "metavar": "NAME=SIZES",
            "multiple": True,
            "callback": _shapes,
            "help": "Fix an input's shape, such as image=1,3,224,224, or start the model at an inner tensor. "
            "A word is a free size. Repeatable.",
        },
    ),
    "outputs": (
        "--output-tensor",
        {"metavar": "NAME", "multiple": True, "help": "End the model at this tensor. Repeatable."},
    ),
    "weights": (
        "--weights",
        {"metavar": "FILE", "type": options.FILE, "help": "The .caffemodel that goes with a .prototxt."},
    ),
    "signature": ("--signature", {"metavar": "NAME", "help": "Which of a TFLite file's signatures to read."}),
    "rounding": (
        "--rounding",
        {
            "type": click.Choice(["litert", "micro", "onnx", "armnn"]),
            "help": "Whose integer arithmetic a TFLite, Arm NN or .osm model matches.  [default: its own]",
        },
    ),
    "limits": (
        "--limit",
        {
            "metavar": "NAME=NUMBER",
            "multiple": True,
            "callback": _limits,
            "help": "Change a limit on the file's nodes, rank, nesting or tensor_bytes. Repeatable.",
        },
    ),
}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """A decorator. The command gets them all as one argument, `reading`."""

    @functools.wraps(command)
    def gathering(**arguments: Any) -> None:
        given = {name: arguments.pop(f"load_{name}") for name in _OPTIONS}
        command(reading={name: it for name, it in given.items() if it not in (None, (), {})}, **arguments)

    for name, (flag, settings) in reversed(_OPTIONS.items()):
        click.option(flag, f"load_{name}", **settings)(gathering)
    return gathering


def compile_model(path: Path, reading: Reading, backends: Sequence[str], threads: int | None) -> Model:
    with status(f"Compiling {path.name}"):
        # Given the path, `compile` can free the graph's weights once it has packed them.
        model = compile(load(path, **reading) if reading else path, backends=backends, threads=threads)
    for role, types in ("input", model.inputs), ("output", model.outputs):
        for name, type in types.items():
            if isinstance(type, ContainerType):
                raise Error(f"{path}: the {role} {name!r} is {type}, but this command takes only tensors; use Python")
    return model


def inputs_to_time(model: Model, sources: Sequence[str]) -> dict[str, Array]:
    """Those that are not given are made up."""
    given = read_inputs(sources, model.inputs)
    return {name: given[name] if name in given else sample_input(name, model.inputs[name]) for name in model.inputs}


def wants_language_model(path: Path, sources: Sequence[str], reading: Reading, language: dict[str, Any]) -> bool:
    """For a command that takes either kind of model. The other kind's options are a wrong call."""
    is_one = _is_language_model(path)
    if is_one and (sources or reading):
        raise click.UsageError("a language model takes neither --input nor the options that say how to read a graph")
    if language and not is_one:
        raise click.UsageError(f"--{min(language).replace('_', '-')} is for language models, and {path} is not one")
    return is_one


def _is_language_model(path: Path) -> bool:
    if path.suffix in (".gguf", ".safetensors") or path.name == "config.json":
        return True
    try:
        if path.is_dir():
            return (path / "config.json").exists() or any(path.glob("*.gguf"))
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
        # A Hugging Face name, and not a mistyped file.
        return len(path.parts) == 2 and not path.anchor and not re.fullmatch(r"\.[a-z]+", path.suffix)
    except OSError:
        return False
