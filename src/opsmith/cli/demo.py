"""`opsmith demo`."""

from pathlib import Path
from time import perf_counter

import click

from opsmith import data
from opsmith.cli import options
from opsmith.cli.loading import compile_model
from opsmith.cli.output import duration, print_json, print_line
from opsmith.data.inputs import read_inputs
from opsmith.ir.types import Array
from opsmith.tools.benchmark import measure

# Both are written by examples/train_demo.py.
MODEL = Path(data.__file__).with_name("demo") / "digits.onnx"
PICTURE = MODEL.with_name("digit.png")
SHADES = "@#+:. "  # From ink to paper.


@click.command()
@options.json
def demo(as_json: bool) -> None:
    """Read a handwritten digit with a small bundled model."""
    start = perf_counter()
    model = compile_model(MODEL, reading={}, backends=["cpu"], threads=1)
    compile_seconds = perf_counter() - start
    inputs = read_inputs([str(PICTURE)], model.inputs)
    [probabilities] = model.run(inputs)["probabilities"]
    digit, probability = int(probabilities.argmax()), float(probabilities.max())
    seconds = measure(lambda: model.run(inputs), seconds=0.05).median

    if as_json:
        print_json({"digit": digit, "probability": probability, "compile_seconds": compile_seconds, "seconds": seconds})
        return
    _draw(inputs["image"][0, 0])
    print_line(f"This is a {digit} ({probability:.1%} sure).", bold=True)
    print_line(f"Compiled to native code in {duration(compile_seconds)}; one inference takes {duration(seconds)}.")


def _draw(pixels: Array) -> None:
    # A character is about twice as high as it is wide.
    for row in (pixels[::2] + pixels[1::2]) / 2:
        print_line("".join(SHADES[round(pixel * (len(SHADES) - 1))] for pixel in row.tolist()).rstrip())
