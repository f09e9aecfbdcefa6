"""The cases from which Android's VTS and CTS are generated, as models, and Android's rules for passing them."""

import functools
import json
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import store
from opsmith.nnapi.codes import OperandType, OperationType, Version
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph

ARCHIVE = store.SHARED / "conformance" / "nnapi" / "cases.tar.xz"

_LIFETIMES = {
    "temporary": Lifetime.TEMPORARY_VARIABLE,
    "input": Lifetime.SUBGRAPH_INPUT,
    "output": Lifetime.SUBGRAPH_OUTPUT,
    "constant": Lifetime.CONSTANT_COPY,
    "constant_reference": Lifetime.CONSTANT_REFERENCE,
    "no_value": Lifetime.NO_VALUE,
    "subgraph": Lifetime.SUBGRAPH,
}


@dataclass(frozen=True)
class Case:
    name: str
    model: Model
    version: Version  # of its directory
    min_version: Version | None  # the oldest for which it is valid, where Android says
    inputs: list[np.ndarray | None]  # None for an omitted one
    expected: list[np.ndarray | None]  # None for one that is not compared
    expect_failure: bool
    multinomial_tolerance: float

    @property
    def operations(self) -> set[str]:
        return {it.type.name for graph in (self.model.main, *self.model.referenced) for it in graph.operations}

    def difference(self, outputs: list[np.ndarray]) -> str | None:
        """What is wrong with these outputs, if anything."""
        if self.multinomial_tolerance:
            return self._frequency_difference(outputs[0])
        for position, (y, expected) in enumerate(zip(outputs, self.expected, strict=True)):
            if expected is None:
                continue
            if (y.dtype, y.shape) != (expected.dtype, expected.shape):
                return f"output {position} is {y.dtype}{y.shape}, not {expected.dtype}{expected.shape}"
            absolute, relative = self._tolerances(y.dtype)
            errors = abs(y.astype(float) - expected)
            if not (errors <= absolute + relative * abs(expected.astype(float))).all():
                return f"output {position} is off by {errors.max():g}"
        return None

    def _tolerances(self, dtype: np.dtype) -> tuple[float, float]:
        if dtype.kind != "f":
            return 0 if dtype.kind == "b" else 3 if dtype.itemsize == 1 and "mobilenet" in self.name else 1, 0
        operands = (operand for graph in (self.model.main, *self.model.referenced) for operand in graph.operands)
        if self.model.relaxed or any(operand.type == OperandType.TENSOR_FLOAT16 for operand in operands):
            return 5 * 2**-10, 5 * 2**-10
        return 1e-5, 5 * 2**-23

    def _frequency_difference(self, classes: np.ndarray) -> str | None:
        main = self.model.main
        if classes.shape != (shape := main.operands[main.outputs[0]].dimensions):
            return f"the draws have the shape {classes.shape}, not {shape}"
        weights = np.exp(self.inputs[0].astype(float))
        for draws, row in zip(classes, weights, strict=True):
            error = abs(np.bincount(draws, minlength=len(row)) / len(draws) - row / row.sum()).max()
            if error > self.multinomial_tolerance:
                return f"a class's frequency is off by {error:g}"
        return None


def cases(wanted: Callable[[str], bool] = lambda name: True) -> Iterator[Case]:
    """Those whose names are wanted. The others are not even parsed."""
    return (_case(json.loads(text)) for name, text in _texts().items() if wanted(name))


@functools.cache
def _texts() -> dict[str, bytes]:
    with tarfile.open(ARCHIVE, "r|xz") as archive:
        return {Path(it.name).stem: archive.extractfile(it).read() for it in archive if it.name.endswith(".json")}


def one_in(count: int, remainder: int = 0) -> Callable[[str], bool]:
    """Chooses a fixed sample of names."""
    return lambda name: zlib.crc32(name.encode()) % count == remainder


def _case(stored: dict) -> Case:
    main = stored["main"]
    model = Model(_subgraph(main), tuple(map(_subgraph, stored["referenced"])), stored["relaxed"])
    inputs, outputs = ([main["operands"][index] for index in main[end]] for end in ("inputs", "outputs"))
    return Case(
        name=stored["name"],
        model=model,
        version=_version(stored["directory"]),
        min_version=stored["min_version"] and _version(stored["min_version"]),
        inputs=[_array(operand) if operand["data"] else None for operand in inputs],
        expected=[_array(operand) if "data" in operand else None for operand in outputs],
        expect_failure=stored["expect_failure"],
        multinomial_tolerance=stored["multinomial_tolerance"],
    )


def _version(name: str) -> Version:
    return Version[name[:4]]


def _subgraph(stored: dict) -> Subgraph:
    operations = (
        Operation(OperationType[it["type"]], (*it["inputs"],), (*it["outputs"],)) for it in stored["operations"]
    )
    return Subgraph((*map(_operand, stored["operands"]),), (*operations,), (*stored["inputs"],), (*stored["outputs"],))


def _operand(stored: dict) -> Operand:
    lifetime = stored["lifetime"]
    return Operand(
        type=OperandType[stored["type"]],
        dimensions=tuple(stored["shape"]),
        scale=stored["scale"],
        zero_point=stored["zero_point"],
        lifetime=_LIFETIMES[lifetime],
        value=_array(stored).tobytes() if lifetime.startswith("constant") else None,
        subgraph=stored["data"][0] if lifetime == "subgraph" else None,
        channel_scales=tuple(stored.get("channel_scales", ())),
        channel_dim=stored.get("channel_dim", 0),
    )


def _array(operand: dict) -> np.ndarray:
    type = OperandType[operand["type"]]
    return np.array(operand["data"], type.dtype).reshape(operand["shape"] or (-1,) * type.is_tensor)
