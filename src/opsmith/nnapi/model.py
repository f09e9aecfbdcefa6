"""An NNAPI model as plain data, as the HAL hands it to a driver. Nothing here checks it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from opsmith.nnapi.codes import OperandType, OperationType


class Lifetime(IntEnum):
    """Where an operand's value comes from."""

    TEMPORARY_VARIABLE = 0
    SUBGRAPH_INPUT = 1
    SUBGRAPH_OUTPUT = 2
    CONSTANT_COPY = 3
    CONSTANT_REFERENCE = 4
    NO_VALUE = 5
    SUBGRAPH = 6


@dataclass(frozen=True)
class Operand:
    """A scalar or tensor. A dimension of 0 is unknown, and so is the rank of a tensor with no dimensions."""

    type: OperandType
    dimensions: tuple[int, ...] = ()
    scale: float = 0.0
    zero_point: int = 0
    lifetime: Lifetime = Lifetime.TEMPORARY_VARIABLE
    value: bytes | memoryview | None = None
    """A constant's bytes. Those of a CONSTANT_REFERENCE are a slice of its pool."""
    subgraph: int | None = None
    """For a SUBGRAPH operand, its position in `Model.referenced`."""
    channel_scales: tuple[float, ...] = ()
    channel_dim: int = 0

    def array(self) -> np.ndarray:
        """A constant's value, without a copy."""
        assert self.value is not None
        return np.frombuffer(self.value, self.type.dtype).reshape(self.dimensions or (-1,) * self.type.is_tensor)


@dataclass(frozen=True)
class Operation:
    """An operation, whose inputs and outputs are positions in its subgraph's operands."""

    type: OperationType
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Subgraph:
    """Operations in running order, and which operands are fed and returned."""

    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """The subgraph that a request runs, and those that IF and WHILE call."""

    main: Subgraph
    referenced: tuple[Subgraph, ...] = ()
    relaxed: bool = False
    """Whether float32 may be computed with the range and precision of float16."""
