"""Reads, from a kernel's source, what its `for` and `with` blocks do that a trace cannot show."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opsmith.ir.blame import Line

_EAGER_WRAPPERS = ("enumerate", "list", "reversed", "sorted", "tuple", "zip")


class Block(NamedTuple):
    lasting: frozenset[str] = frozenset()  # names whose assignment would reach a later turn, or past a `with`
    jump: int | None = None  # the line of a `break`, `continue` or `return` out of a `with`
    wrapper: str | None = None  # what a `for` has put around its iterator


def block_at(line: Line) -> Block:
    return _blocks("".join(linecache.getlines(line.file))).get(line.number, Block())


@functools.lru_cache(16)
def _blocks(source: str) -> dict[int, Block]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has changed since it was imported
        return {}
    blocks: dict[int, Block] = {}
    # Inner functions come later in the walk, and so have the last word on their own blocks.
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for node in ast.walk(function):
            if isinstance(node, ast.For):
                called = getattr(getattr(node.iter, "func", None), "id", None)
                block = Block(
                    _read_first([node.target, *node.body]), None, called if called in _EAGER_WRAPPERS else None
                )
            elif isinstance(node, ast.With):
                block = Block(_read_first([function], after=node.end_lineno or 0), next(_jumps(node, False), None))
            else:
                continue
            blocks |= dict.fromkeys(range(node.lineno, max(node.body[0].lineno, node.lineno + 1)), block)
    return blocks


def _read_first(nodes: Iterable[ast.AST], after: int = 0) -> frozenset[str]:
    """The names that are read before they are assigned, from the given line on."""
    first: dict[str, bool] = {}
    for name, line, is_read in (use for node in nodes for use in _uses(node)):
        if line > after:
            first.setdefault(name, is_read)
    return frozenset(name for name, is_read in first.items() if is_read)


def _uses(node: ast.AST) -> Iterator[tuple[str, int, bool]]:
    """Each mention of a name, in the order that Python comes to it: the name, its line, and whether it is read."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    own: set[str] = set()
    match node:
        case ast.Name(name, context):
            yield name, node.lineno, isinstance(context, ast.Load)
        case ast.AugAssign(ast.Name(name)):
            yield name, node.lineno, True
        case ast.Assign() | ast.AnnAssign() | ast.NamedExpr() if node.value:
            children = [node.value, *children]
        case ast.For():
            children = [node.iter, *children]
        case ast.Lambda():
            own = {argument.arg for argument in node.args.args}
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            own = {name for generator in node.generators for name, _, _ in _uses(generator.target)}
    yield from (use for child in dict.fromkeys(children) for use in _uses(child) if use[0] not in own)


def _jumps(node: ast.AST, in_loop: bool) -> Iterator[int]:
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
        yield node.lineno
    elif not isinstance(node, ast.FunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _jumps(child, in_loop or isinstance(node, ast.For | ast.While))
