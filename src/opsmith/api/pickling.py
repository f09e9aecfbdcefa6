"""What a pickle of a graph or a model holds. Stored pickles call `restore` by this module's name, so neither moves."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opsmith.api import compiling, definitions, plugins
from opsmith.api.recipes import Recipe
from opsmith.backends import interface
from opsmith.formats.osm import pickled
from opsmith.ir import registry
from opsmith.ir.errors import UnsupportedError, located
from opsmith.ir.graph import Graph
from opsmith.ir.operator import Operator

VERSION = 1  # of the fields; the graph's own encoding has the version of the .osm format


def restore(version: int, kind: str, fields: Mapping[str, Any]) -> Any:
    if version > VERSION:
        raise UnsupportedError(
            f"the pickle has the newer version {version}, and this opsmith reads up to {VERSION}; upgrade opsmith"
        )
    registry.discover()
    if kind == "plugin":
        return plugins.load_source(fields["module"], fields["path"], fields["source"])
    definitions.register(fields["definitions"])
    if kind == "model":
        return compiling.compile(fields["graph"], **fields["options"])
    with located(fields["name"]):
        return pickled.graph_of(fields)


def reduced(subject: Graph | Recipe | plugins.Source, protocol: int) -> tuple[Any, ...]:
    """Definitions come first, so that a plug-in's module exists by the time that pickle looks for its classes."""
    if isinstance(subject, plugins.Source):
        return restore, (VERSION, "plugin", {"module": subject.module, "path": subject.path, "source": subject.text})
    if isinstance(subject, Graph):
        with located(subject.name):
            fields = pickled.fields_of(subject, protocol)
        needed = definitions.needed(_classes(node.op for part in subject.nested() for node in part.nodes))
        return restore, (VERSION, "graph", {"definitions": needed, **fields})
    backends = [interface.defined.get(it) if isinstance(it, str) else type(it) for it in subject.options["backends"]]
    needed = definitions.needed(filter(None, backends))
    return restore, (VERSION, "model", {"definitions": needed, "graph": subject.graph(), "options": subject.options})


def _classes(items: Iterable[object]) -> Iterator[type]:
    """Of operators, and of their attributes, which may be operators too."""
    for item in items:
        yield type(item)
        if isinstance(item, Operator):
            yield from _classes(vars(item).values())
        elif isinstance(item, tuple):
            yield from _classes(item)
