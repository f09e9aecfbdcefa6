"""The options that give a command its samples."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from opsmith.cli import options
from opsmith.data.images import ImageOptions
from opsmith.data.samples import Samples
from opsmith.ir.types import TensorType


@dataclass(frozen=True)
class Sampling:
    path: Path | None
    image: ImageOptions

    def open(self, types: Mapping[str, TensorType]) -> Samples | None:
        """The samples for inputs of these types, if any were given."""
        return None if self.path is None else Samples(self.path, types, self.image)


def samples(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--samples` and the options for pictures, which the command gets as one argument, `sampling`."""

    @functools.wraps(command)
    def with_sampling(samples: Path | None, **arguments: Any) -> None:
        image = ImageOptions(**{field.name: arguments.pop(field.name) for field in fields(ImageOptions)})
        if samples is None and image != ImageOptions():
            raise click.UsageError("the options for pictures need --samples")
        command(sampling=Sampling(samples, image), **arguments)

    return click.option(
        "--samples",
        metavar="PATH",
        type=options.FILE,
        help="A folder of pictures or arrays, an .npz or .npy, or Arm NN's CSV list of raw files.",
    )(options.image(with_sampling))
