"""A driver for Android's Neural Networks API, HAL 1.0 to 1.3."""

from opsmith.nnapi.arguments import Argument, Request
from opsmith.nnapi.buffers import Buffer, Role
from opsmith.nnapi.codes import OperandType, OperationType, Version
from opsmith.nnapi.driver import Driver, Preference, Priority
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph
from opsmith.nnapi.prepared import Burst, PreparedModel, Result, Timing
from opsmith.nnapi.status import DriverError, OutputShape, Status
from opsmith.nnapi.support import Capabilities, Performance, Support

__all__ = [
    "Argument",
    "Buffer",
    "Burst",
    "Capabilities",
    "Driver",
    "DriverError",
    "Lifetime",
    "Model",
    "Operand",
    "OperandType",
    "Operation",
    "OperationType",
    "OutputShape",
    "Performance",
    "Preference",
    "PreparedModel",
    "Priority",
    "Request",
    "Result",
    "Role",
    "Status",
    "Subgraph",
    "Support",
    "Timing",
    "Version",
]
