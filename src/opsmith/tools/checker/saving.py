"""Checks that an operator survives a trip through a file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from opsmith.api import load, save
from opsmith.ir import registry
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Graph, Node, numbered
from opsmith.tools.checker.cases import Case
from opsmith.tools.checker.subject import Subject
from opsmith.tools.checker.trials import Declined, Fault, Trial, calling


def saved(subject: Subject) -> Iterator[Trial]:
    if registry.operators.get(subject.operator.function_name) is subject.operator:
        for family in subject.main:
            yield from (Trial("saved", family[0].but(free=free), _comes_back) for free in (False, True))


def _comes_back(case: Case) -> None:
    with calling(case.op.infer, may_refuse=True):
        node = case.node()
    with tempfile.TemporaryDirectory() as folder, calling(type(case.op)):
        try:
            save(Graph(numbered(node.inputs), numbered(node.outputs)), path := Path(folder, "case.osm"))
        except UnsupportedError as error:
            raise Declined(str(error).rpartition(": ")[2]) from None
        (copy,) = load(path).nodes
    if _facts(copy) != _facts(node):
        raise Fault(f"it is saved as {node.op!r}, but comes back as {copy.op!r}", type(case.op))


def _facts(node: Node) -> object:
    return repr(node.op), [y.type for y in node.outputs]
