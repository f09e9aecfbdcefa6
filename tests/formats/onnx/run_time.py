"""Models whose settings are inputs."""

from tests.formats.models import Builder


def at_run_time(kind, *arrays, opset=21, free=False, **attributes):
    """A model of one node, with every input given at run time."""
    builder = Builder(opset)
    shapes = [[f"d{n}_{axis}" for axis in range(x.ndim)] if free else None for n, x in enumerate(arrays)]
    builder.node(kind, *map(builder.input, arrays, shapes), **attributes)
    return builder
