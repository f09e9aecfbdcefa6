"""The arguments and options that several commands share. Each is a decorator."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from opsmith.api.plugins import load_plugin

Command = TypeVar("Command", bound=Callable[..., Any])

# Unchecked: a bad file is bad input, which its reader explains, and not a wrong call.
FILE = click.Path(path_type=Path, readable=False)


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a finite number")


def positive(text: str) -> float:
    if (value := number(text)) <= 0:
        raise click.BadParameter(f"{text!r} is not above zero")
    return value


def comma_separated(convert: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str], object]:
    return lambda _context, _parameter, text: tuple(convert(part.strip()) for part in text.split(","))


def _load_plugins(context: click.Context, _parameter: click.Parameter, paths: tuple[Path, ...]) -> None:
    if not context.resilient_parsing:  # completing a command in the shell runs nobody's code
        for path in paths:
            load_plugin(path)


# Not a decorator: `main` gives it to every command.
plugin = click.Option(
    ["--plugin"],
    metavar="FILE",
    type=FILE,
    multiple=True,
    is_eager=True,
    expose_value=False,
    callback=_load_plugins,
    help="Import a Python file that defines operators, kernels, backends or runtimes. Repeatable.",
)
model = click.argument("path", metavar="MODEL", type=FILE)
inputs = click.option(
    "--input",
    "-i",
    "sources",
    metavar="[NAME=]FILE",
    multiple=True,
    help="An image, .npy, .npz, numbers as text (.txt .csv .tsv .json) or raw binary (.raw .bin). Repeatable.",
)
layout = click.option(
    "--layout",
    type=click.Choice(["old", "new"]),
    help="For .armnn: the layout of release 20.08, or of later ones.  [default: old, if it can hold the model]",
)
channels_last = click.option(
    "--channels-last",
    is_flag=True,
    default=None,
    help="For .tflite: make channels-first inputs and outputs channels-last too.",
)
backends = click.option(
    "--backends",
    metavar="NAMES",
    default="cpu,ref",
    show_default=True,
    callback=comma_separated(str),
    help="Backends in order of preference. 'cpu' alone means native code or an error.",
)
threads = click.option(
    "--threads", metavar="N", type=click.IntRange(min=1), help="Threads to run on.  [default: the available cores]"
)
json = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")


def weight_type(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    """Checks `--quantize` before a long download."""
    if name is not None:
        from opsmith.llm.quantizing import target_encoding

        target_encoding(name)
    return name


def language_model(command: Command) -> Command:
    """How a language model is loaded."""
    decorators = [
        click.option(
            "--quantize",
            metavar="TYPE",
            callback=weight_type,
            help="Quantize the weights as they load, such as to q4_0 or q8_0.",
        ),
        click.option("--context", metavar="N", type=click.IntRange(min=1), help="The most tokens to attend to."),
        click.option("--cache", type=click.Choice(["f16", "q8", "f32"]), help="The KV cache's type.  [default: f16]"),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def image(command: Command) -> Command:
    """The fields of `ImageOptions`."""
    decorators = [
        click.option(
            "--resize",
            type=click.Choice(["stretch", "crop"]),
            default="stretch",
            show_default=True,
            help="Stretch an image to the input's size, or keep its proportions and take its centre.",
        ),
        click.option(
            "--pixel-max",
            metavar="NUMBER",
            type=positive,
            help="The value of white, before --mean and --std.  [default: 1, or 255 for plain integers]",
        ),
        click.option(
            "--mean",
            metavar="NUMBERS",
            default="0",
            callback=comma_separated(number),
            help="Subtract from each pixel: one number, or one for each channel.",
        ),
        click.option("--std", metavar="NUMBERS", default="1", callback=comma_separated(positive), help="Then divide."),
        click.option("--bgr", is_flag=True, help="Order the channels blue, green, red, also in --mean and --std."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
