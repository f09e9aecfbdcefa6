"""Names a new operator, and writes its file."""

import keyword
import os
import re
import sys
from importlib import resources
from pathlib import Path
from string import Template

from opsmith.files import writing
from opsmith.ir import registry
from opsmith.ir.errors import Error, warn
from opsmith.tools.scaffold import from_model

_LONGEST_NAME = 80
_IMPORTED = ("llvmlite", "numpy", "onnx", "opsmith")


def start(name: str, kind: str, model: Path | None, folder: Path) -> Path:
    """With a `model`, `name` is that of an operator which it lacks, as the file spells it."""
    if model is None:
        class_name = _class_name(name)
        function = registry.snake_case(class_name)
        template = resources.files(__package__).joinpath("templates", f"{kind}.py.txt").read_text("utf-8")
        text = Template(template).substitute(name=class_name, function=function, file=f"{function}.py")
    else:
        nodes = from_model.missing_nodes(model, name)
        class_name = _class_name_from_file(nodes[0].source.kind)
        function = registry.snake_case(class_name)
        text = from_model.source(class_name, kind, nodes)
    path = folder / f"{function}.py"
    _create(path, text)
    if taken := registry.find(function) or registry.find(function.replace("_", "")):
        effect = f"yours takes the name ops.{function}" if taken.function_name == function else "see `opsmith op list`"
        warn(f"there is already an operator {taken.__name__}; {effect}")
    if function in sys.stdlib_module_names or function in _IMPORTED:
        warn(f"{path.name} hides Python's module {function} from scripts beside it; rename it")
    return path


def _class_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _LONGEST_NAME:
        rule = f"a letter and then letters, digits or underscores, {_LONGEST_NAME} at most"
        raise Error(f"an operator's name is {rule}, such as RowNorm; not {name!r}")
    if _is_keyword(class_name := _capitalized(name)):
        raise Error(f"{name!r} would be a Python keyword; try {class_name}Op")
    return class_name


def _class_name_from_file(kind: str) -> str:
    name = _capitalized(kind.rpartition(".")[2])[:_LONGEST_NAME]
    name = name if name[:1].isalpha() else f"Custom{name}"
    return f"{name}Op" if _is_keyword(name) else name


def _capitalized(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))


def _is_keyword(class_name: str) -> bool:
    return keyword.iskeyword(class_name) or keyword.iskeyword(registry.snake_case(class_name))


def _create(path: Path, text: str) -> None:
    if os.path.lexists(path):
        raise Error(f"{path} exists already, and is left as it is")
    with writing(path) as file:
        file.write(text.encode())
