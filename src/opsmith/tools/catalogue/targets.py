"""Which formats an operator can be written in, found by writing its examples."""

import itertools
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from opsmith.formats import WrittenFormat
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator
from opsmith.tools.checker.cases import Template, sized
from opsmith.tools.checker.examples import derived


def written(operator: type[Operator], format: WrittenFormat) -> list[bool]:
    """For each example, whether the format holds it: as it stands, or else with its later inputs constant."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, f"model{format.SUFFIXES[0]}")
        return [any(_holds(format, graph, path) for graph in graphs) for graphs in _examples(operator)]


def _holds(format: WrittenFormat, graph: Graph, path: Path) -> bool:
    try:
        format.write(graph, path)
    except Error:
        return False
    return True


def _examples(operator: type[Operator]) -> Iterator[list[Graph]]:
    dtype = "float32" if "float32" in operator.dtypes else "int32" if "int32" in operator.dtypes else operator.dtypes[0]
    for example in operator.examples or derived(operator)[:1]:
        graphs = []
        with suppress(Error):
            for case in itertools.islice(sized(Template.of(operator, example, dtype), seed=0), 1):
                for constants in tuple(range(1, len(case.types))), ():
                    node = case.but(constants=constants).node()
                    inputs = {x.name: x for x in node.inputs if x.data is None}
                    graphs.append(Graph(inputs, {f"y{n}": y for n, y in enumerate(node.outputs)}))
        if graphs:
            yield graphs
