"""Which operators the source formats lead to, read from the translations' own code."""

import importlib
import importlib.util
import inspect
import pkgutil
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from types import CodeType
from typing import Any

from opsmith import formats
from opsmith.ir import registry
from opsmith.ir.operator import Operator

Sources = dict[str, list[str]]  # names by format; none where the operator is only a part of other translations


def sources(only: Collection[type[Operator]] = ()) -> Mapping[type[Operator], Sources]:
    found: defaultdict[type[Operator], Sources] = defaultdict(dict)
    for format, name, translation in _translations(only):
        reached = set(_mentioned(translation, name, set()))
        for operator in reached:
            found[operator].setdefault(format, [])
        for operator in _counterparts(translation, name, reached):
            found[operator][format].append(name)
    return found


def source_names(only: Collection[type[Operator]]) -> Sources:
    """All that each format's reader has a translation of."""
    names: Sources = defaultdict(list)
    for format, name, _ in _translations(only):
        names[format].append(name)
    return names


def _translations(only: Collection[type[Operator]]) -> Iterator[tuple[str, str, Any]]:
    """All, or else the formats' own and those that come with `only` these built-in operators."""
    for package in pkgutil.iter_modules(formats.__path__, f"{formats.__name__}."):
        if package.ispkg and importlib.util.find_spec(module := f"{package.name}.translations"):
            importlib.import_module(module)
    table = registry.translations.maps[-1] if only else registry.translations
    for (format, name), translation in sorted(table.items(), key=lambda item: item[0]):
        if only and registry.home(translation).startswith("opsmith.nnapi."):
            continue  # these are registered only once the driver has been used, and have a page of their own
        if not only or _is_a_formats(translation) or set(_mentioned(translation, name, set())) <= set(only):
            yield format, name, translation


def _is_a_formats(function: Any) -> bool:
    return registry.home(function).startswith("opsmith.formats.")


def _counterparts(translation: Any, name: str, reached: set[type[Operator]]) -> set[type[Operator]]:
    """Those that a source name stands for, and does not merely use: it claims them, or the names tell."""
    if inspect.ismethod(translation) or (len(reached) == 1 and not _is_a_formats(translation)):
        return reached
    if name.isupper():  # as MAX_POOL_2D is MaxPool
        plain = re.sub(r"^REDUCE_|_(\dD|V\d)$|_", "", name)
        return {cls for cls in reached if cls.__name__.upper() == plain}
    name = name.rpartition(".")[2].removeprefix("Reduce")
    return {cls for cls in reached if _abbreviates(cls.__name__, name) or _abbreviates(name, cls.__name__)}


def _abbreviates(short: str, long: str) -> bool:
    """As BatchNorm does BatchNormalization, but Log does not LogSum."""
    return long.startswith(short) and not any(letter.isupper() for letter in long.removeprefix(short))


def _mentioned(item: Any, name: str, seen: set[Any]) -> Iterator[type[Operator]]:
    """The operators that a translation names, itself or through its helpers and tables."""
    item = getattr(item, "__self__", item) if inspect.ismethod(item) else item
    if isinstance(item, Operator) or (isinstance(item, type) and issubclass(item, Operator)):
        yield item if isinstance(item, type) else type(item)
    elif isinstance(item, dict) and name in item:
        yield from _mentioned(item[name], name, seen)
    elif inspect.isfunction(item) and item not in seen:
        is_translation = not seen
        seen.add(item)
        if item.__module__ == "opsmith.ops":
            yield registry.operators[item.__name__]
        elif is_translation or _is_a_formats(item) or not registry.is_built_in(item):
            words = set(_words(item.__code__))
            for word in words:
                yield from _mentioned(item.__globals__.get(word), name, seen)
            if "ops" in words:
                yield from (registry.operators[word] for word in words if word in registry.operators)


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
