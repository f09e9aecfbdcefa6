"""Finds the nodes of a file that some tensors need, in an order that can run."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from opsmith.formats.cuts import listed
from opsmith.ir.errors import Error
from opsmith.ir.graph import Origin

T = TypeVar("T")


class WiringError(Error):
    """The nodes of a file do not connect, whatever the sizes are."""


@dataclass(frozen=True, eq=False)
class FileNode(Generic[T]):
    """A node and its wiring, by tensor name. An empty name stands for a tensor that is left out."""

    origin: Origin
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    content: T


def needed(outputs: Iterable[str], producers: Mapping[str, FileNode[T]], given: Container[str]) -> list[FileNode[T]]:
    """The nodes that compute `outputs` from the `given` tensors, inputs first. It does not recurse."""
    order: dict[FileNode[T], None] = {}
    path: dict[FileNode[T], None] = {}  # each node here waits for the next
    stack: list[str | FileNode[T]] = [*reversed(list(outputs))]
    while stack:
        item = stack.pop()
        if isinstance(item, FileNode):
            order[item] = path.pop(item)
        elif item in given:
            continue
        elif item not in producers:
            reader = next(reversed(path)).origin if path else "the model's output list"
            raise WiringError(f"{reader} needs the tensor {item!r}, which nothing in the model defines")
        elif (node := producers[item]) in path:
            cycle = [member.origin.name for member in path][list(path).index(node) :]
            raise WiringError(f"the tensor {item!r} depends on itself, through a cycle of the nodes {listed(cycle)}")
        elif node not in order:
            path[node] = None
            stack += [node, *filter(None, reversed(node.inputs))]
    return list(order)
