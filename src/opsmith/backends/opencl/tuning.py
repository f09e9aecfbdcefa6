"""The tile and work-group sizes that were found best on each device, and the file that holds them."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opsmith import files
from opsmith.ir.errors import Error, warn

Option = int | str
Settings = dict[str, Option]  # of one kernel, by the name of the choice

WORK_GROUP = "work_group"  # the choice that the backend makes for a kernel which leaves it open
_FORMAT, _VERSION = "opsmith OpenCL tuning", 1


class Tuning:
    """For one device. A kernel goes by its kind and the types of its operands."""

    clock: Callable[[str, int], None] | None = None  # is told the nanoseconds of each launch, by kernel

    def __init__(self, kernels: Mapping[str, Settings] | None = None) -> None:
        self.kernels = dict(kernels or {})

    @classmethod
    def read(cls, path: Path, device: str) -> "Tuning":
        found = read_devices(path)
        if device not in found:
            others = f", only for {', '.join(map(repr, found))}" if found else ""
            warn(f"{path} has no tuning for {device!r}{others}; the defaults are used")
        return cls(found.get(device))

    def offer(self, kernel: str, choices: Mapping[str, Sequence[Option]]) -> None:
        """Is told what a kernel could have chosen. Each default comes first."""


def read_devices(path: Path) -> dict[str, dict[str, Settings]]:
    with files.reading(path) as content:
        try:
            whole = json.loads(files.decode_text(content))
        except (ValueError, RecursionError) as error:
            raise Error(f"not a tuning file, which is JSON: {error}") from None
        if not isinstance(whole, dict) or whole.get("format") != _FORMAT:
            raise Error(f'not a tuning file: it lacks "format": "{_FORMAT}"')
        if whole.get("version") != _VERSION:
            raise Error(f"its version is {whole.get('version')!r}, and this opsmith reads {_VERSION}")
        for device, kernels in _entries(whole.get("devices"), '"devices"'):
            for kernel, settings in _entries(kernels, f"the device {device!r}"):
                for name, option in _entries(settings, f"the kernel {kernel!r}"):
                    if type(option) not in (int, str):
                        raise Error(f"{name!r} of {kernel!r} must be a whole number or text, not {option!r}")
        devices: dict[str, dict[str, Settings]] = whole["devices"]
        return devices


def write_devices(path: Path, devices: Mapping[str, Mapping[str, Settings]]) -> None:
    text = json.dumps({"format": _FORMAT, "version": _VERSION, "devices": devices}, indent=1)
    with files.writing(path) as file:
        file.write(f"{text}\n".encode())


def _entries(table: Any, what: str) -> list[tuple[str, Any]]:
    if not isinstance(table, dict):
        raise Error(f"{what} must be a JSON object")
    return list(table.items())
