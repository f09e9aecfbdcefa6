"""Quantities over time: the arena, memory regions, load, temperature and counters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

UNKNOWN_ARENA = 0xFFFFFFFF


@dataclass
class Series:
    name: str
    unit: str  # "bytes", or what follows a number
    capacity: float = 0  # the top of its scale, if there is a natural one
    is_arena: bool = False
    address: str = ""
    points: list[tuple[int, float]] = field(default_factory=list)  # nanoseconds, and the value from then on


class Samples:
    def __init__(self) -> None:
        self._series: dict[tuple[str, str], Series] = {}
        self._symbols: dict[str, Any] = {}
        self.static_bytes: int | None = None

    def add_arena(self, operator: str, time: int, args: Mapping[str, Any]) -> None:
        model = operator.partition("::")[0].removeprefix("MODEL")
        for key, name in ("arena_used_bytes", "Arena"), ("arena_tail_usage", "Arena tail"):
            if args.get(key, UNKNOWN_ARENA) != UNKNOWN_ARENA:
                self._add(f"{name}, model {model}" if model else name, "bytes", time, args[key]).is_arena = True

    def add_counter(self, name: str, time: int, args: Mapping[str, Any]) -> None:
        for key, value in args.items():
            self._add(f"{name}: {key}", "", time, value)

    def add_metadata(self, name: str, time: int, args: Any) -> None:
        if name == "MEMORY":
            region = str(args["memory_region"]).removeprefix("ZPL_").capitalize().replace("_", " ")
            series = self._add(region, "bytes", time, args["used"], str(int(args["memory_addr"])))
            series.capacity = max(series.capacity, int(args["used"]) + int(args["unused"]))
        elif name == "CPU_LOAD":
            cpu = f"CPU {args['cpu_id']} load" if args.get("cpu_id") else "CPU load"
            self._add(cpu, "%", time, args["cpu_load"] / 10).capacity = 100
        elif name == "DIE_TEMP":
            for sensor, degrees in enumerate(args["die_temp"]):
                self._add(f"Temperature {sensor}", "°C", time, degrees)
        elif name == "MEMORY::SYMBOLS":
            self._symbols |= args or {}
        elif name == "MEMORY::STATICALLY_ASSIGNED_MEM" and args is not None:
            self.static_bytes = int(args)

    def series(self) -> list[Series]:
        """Those with something to show, in order of time. Memory regions are named by their symbols."""
        shown = []
        for series in self._series.values():
            if series.points and (not series.is_arena or any(value for _, value in series.points)):
                place = series.address and (self._symbols.get(series.address) or hex(int(series.address)))
                points = sorted(series.points, key=lambda point: point[0])
                name = f"{series.name} {place}".strip()
                shown.append(Series(name, series.unit, series.capacity, series.is_arena, series.address, points))
        return sorted(shown, key=lambda it: (not it.is_arena, bool(it.address), it.name))

    def _add(self, name: str, unit: str, time: int, value: Any, address: str = "") -> Series:
        if (series := self._series.get((name, address))) is None:
            series = self._series[name, address] = Series(name, unit, address=address)
        if value is not None and math.isfinite(number := float(value)):
            series.points.append((time, number))
        return series
