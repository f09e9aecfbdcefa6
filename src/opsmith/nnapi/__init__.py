"""A driver for Android's Neural Networks API, HAL 1.0 to 1.3."""

from opsmith.nnapi.arguments import Argument, Request
from opsmith.nnapi.buffers import Buffer, Role
from opsmith.nnapi.codes import OperandType, OperationType, Version
from opsmith.nnapi.driver import Driver, Preference, Priority
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph
from opsmith.nnapi.prepared import Burst, PreparedModel
from opsmith.nnapi.status import DriverError, Status

__all__ = [
    "Argument",
    "Buffer",
    "Burst",
    "Driver",
    "DriverError",
    "Lifetime",
    "Model",
    "Operand",
    "OperandType",
    "Operation",
    "OperationType",
    "Preference",
    "PreparedModel",
    "Priority",
    "Request",
    "Role",
    "Status",
    "Subgraph",
    "Version",
]
