"""Which operators a file or a name on the command line stands for."""

from pathlib import Path

from opsmith.api.plugins import load_plugin
from opsmith.backends import tuned
from opsmith.ir import registry
from opsmith.ir.errors import Error
from opsmith.ir.operator import Operator

Targets = dict[type[Operator], list[tuned.Implementation]]  # with the tuned kernels that a file gives each


def targets(word: str) -> Targets:
    if word.endswith(".py") or Path(word).name != word:
        return _in_file(word)
    if (operator := named(word)) is None:
        raise Error(f"{word!r} is neither a .py file nor an operator{registry.suggestion(word)}")
    return {operator: []}


def named(name: str) -> type[Operator] | None:
    """By the name of the function or of the class."""
    return registry.find(name) or next((cls for cls in registry.operators.values() if cls.__name__ == name), None)


def _in_file(path: str) -> Targets:
    module = load_plugin(path).__name__
    found: Targets = {cls: [] for cls in registry.operators.values() if cls.__module__ == module}
    for (_, operator), choices in tuned.registered.items():
        if own := [choice for choice in choices if registry.home(choice.kernel) == module]:
            found.setdefault(operator, []).extend(own)
    if not found:
        raise Error(f"{path} defines no operator and registers no tuned kernel")
    return found
