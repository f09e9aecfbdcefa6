"""Reads the values in a model's config.json or GGUF header, checking each as it is asked for."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from opsmith.ir.errors import Error, UnsupportedError

T = TypeVar("T")

REQUIRED: Any = object()
_LARGEST_SIZE = 2**31 - 1
_NUMBERS = 1e-30, 1e30  # well inside float32, which is what the kernels get


@dataclass(frozen=True, repr=False)
class Settings:
    """Keys are spelt as in config.json, whatever the file. A method's `default` serves for an absent or null value."""

    values: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the keys that the file leaves out
    spellings: Mapping[str, str] = field(default_factory=dict)  # the file's own name for a key, where that differs
    is_gguf: bool = False

    def get(self, key: str) -> Any:
        """The value as it stands, or None."""
        value = self.values.get(self.spelt(key), self.defaults.get(key))
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    def spelt(self, key: str) -> str:
        return self.spellings.get(key, key)

    def size(self, key: str, default: Any = REQUIRED, *, least: int = 1, most: int = _LARGEST_SIZE) -> Any:
        wanted = f"a whole number from {least} to {most:,}"
        return self._checked(key, default, wanted, lambda value: type(value) is int and least <= value <= most)

    def number(self, key: str, default: Any = REQUIRED) -> Any:
        value = self._checked(key, default, "a positive number of ordinary size", _is_positive)
        return None if value is None else float(value)

    def numbers(self, key: str, count: int, default: Any = REQUIRED) -> Any:
        return self.items(key, f"{count} positive numbers", _is_positive, count, default)

    def flag(self, key: str, default: Any = REQUIRED) -> Any:
        return self._checked(key, default, "true or false", lambda value: isinstance(value, bool))

    def text(self, key: str, default: Any = REQUIRED) -> Any:
        return self._checked(key, default, "a string", lambda value: isinstance(value, str))

    def choice(self, key: str, choices: Mapping[str, T], default: Any = REQUIRED) -> T:
        if (name := self.text(key, default)) not in choices:
            known = ", ".join(sorted(choices))
            raise UnsupportedError(f"{self.spelt(key)} is {reprlib.repr(name)}, but only these are supported: {known}")
        return choices[name]

    def section(self, key: str) -> dict[str, Any]:
        return self._checked(key, {}, "an object", lambda value: isinstance(value, dict))

    def items(
        self, key: str, wanted: str, fits: Callable[[Any], bool], count: int | None = None, default: Any = REQUIRED
    ) -> Any:
        items = self._checked(key, default, f"a list of {wanted}", lambda it: type(it) is list and all(map(fits, it)))
        if items is not default and count not in (None, len(items)):
            raise Error(f"{self.spelt(key)} must be a list of {wanted}, but has {len(items):,}")
        return items

    def refuse(self, key: str, feature: str) -> None:
        """For a value that would change the model's answers in a way that is not implemented."""
        if value := self.get(key):
            raise UnsupportedError(f"{self.spelt(key)} is {reprlib.repr(value)}, but there is no support for {feature}")

    def _checked(self, key: str, default: Any, wanted: str, fits: Callable[[Any], bool]) -> Any:
        if (value := self.get(key)) is None:
            if default is REQUIRED:
                raise Error(f"{self.spelt(key)} is missing; it must be {wanted}")
            return default
        if not fits(value):
            raise Error(f"{self.spelt(key)} must be {wanted}, not {reprlib.repr(value)}")
        return value


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and _NUMBERS[0] <= value <= _NUMBERS[1]
