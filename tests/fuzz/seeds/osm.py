from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph, numbered
from opsmith.tools.checker.subject import subject_of
from tests.formats.osm.support import SAMPLES, content_of, resealed, sample

mended = resealed


def seeds(suffix=".osm"):
    return [content_of(sample(name), suffix) for name in SAMPLES]


def more_seeds(suffix=".osm"):
    """Each built-in operator too, as the checker's examples have it."""
    contents = seeds(suffix) * 15
    for operator in registry.built_in.values():
        for family in subject_of(operator, seed=0, quick=True).main:
            case = min(family, key=lambda case: case.elements or 1 << 30)
            try:
                node = case.but(free=True).node()
            except Error:
                node = case.node()
            contents.append(content_of(Graph(numbered(node.inputs), numbered(node.outputs)), suffix))
    return contents
