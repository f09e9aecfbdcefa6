"""What a translation is given."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

from opsmith.formats.meanings.building import channels_first, channels_last
from opsmith.formats.tensorflow import tensors
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value
from opsmith.ir.source import SourceNode
from opsmith.ir.types import DType

T = TypeVar("T")

_WORDS = {int: "an integer", float: "a float", bool: "true or false", str: "text", tuple: "a list"}


@dataclass(kw_only=True)
class Source(SourceNode):
    wanted: Collection[int]  # the outputs that something reads

    def setting(self, name: str, kind: type[T], default: T | None = None) -> T:
        """An attribute of this type. Files may leave out those that have defaults."""
        value = self.attribute(name) if default is None else self.attribute(name, default)
        if type(value) is not kind:
            raise Error(f"attribute {name!r} must be {_WORDS.get(kind, kind.__name__)}, not {value!r}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return self.setting(name, bool, default)

    def integers(self, name: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        values = self.setting(name, tuple, default)
        if not all(type(value) is int for value in values):
            raise Error(f"attribute {name!r} must be a list of integers, not {values!r}")
        return values

    def dtype(self, name: str, default: str | None = None) -> DType:
        return tensors.dtype(self.setting(name, str, default))

    def shape(self, name: str) -> tensors.PartialShape:
        return tensors.partial_shape(self.attribute(name, None))

    @property
    def is_channels_first(self) -> bool:
        layout = self.setting("data_format", str, "NHWC")
        if layout not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise UnsupportedError(f"data_format={layout!r}")
        return layout.startswith("NC")

    def image(self, position: int, *ranks: int) -> Value:
        """An input, channels-last."""
        x = self.ranked(position, *ranks)
        return channels_last(x) if self.is_channels_first else x

    def in_layout(self, y: Value) -> Value:
        """A channels-last result, as the node has it."""
        return channels_first(y) if self.is_channels_first else y

    def channels_last(self, entries: Sequence[T]) -> list[T]:
        """Something that is given for each axis, in the order of `image`."""
        return [*entries[:1], *entries[2:], *entries[1:2]] if self.is_channels_first else list(entries)


F = TypeVar("F", bound=Callable[[Source], Results])

TAKE_LISTS: set[object] = set()  # the translations whose inputs may be lists of tensors


def translates(*names: str, takes_lists: bool = False) -> Callable[[F], F]:
    def register(translation: F) -> F:
        registry.translates("tensorflow", *names)(cast(registry.Translation, translation))
        if takes_lists:
            TAKE_LISTS.add(translation)
        return translation

    return register
