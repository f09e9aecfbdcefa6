"""The C API's result codes, and which one each exception becomes."""

from enum import IntEnum

from opsmith.ir.errors import Error
from opsmith.nnapi.status import DriverError, Status, is_exhaustion


class Code(IntEnum):
    NO_ERROR = 0
    OUT_OF_MEMORY = 1
    INCOMPLETE = 2
    UNEXPECTED_NULL = 3
    BAD_DATA = 4
    OP_FAILED = 5
    BAD_STATE = 6
    UNMAPPABLE = 7
    OUTPUT_INSUFFICIENT_SIZE = 8
    UNAVAILABLE_DEVICE = 9
    MISSED_DEADLINE_TRANSIENT = 10
    MISSED_DEADLINE_PERSISTENT = 11
    RESOURCE_EXHAUSTED_TRANSIENT = 12
    RESOURCE_EXHAUSTED_PERSISTENT = 13
    DEAD_OBJECT = 14


_RENAMED = {
    Status.DEVICE_UNAVAILABLE: Code.UNAVAILABLE_DEVICE,
    Status.GENERAL_FAILURE: Code.OP_FAILED,
    Status.INVALID_ARGUMENT: Code.BAD_DATA,
}


class CodedError(Error):
    """For a code that the HAL has no status for. A plain `Error` is BAD_DATA."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def bad_state(message: str) -> CodedError:
    return CodedError(Code.BAD_STATE, message)


def code_of(error: Exception) -> Code:
    if isinstance(error, CodedError):
        return error.code
    if isinstance(error, DriverError):
        return _RENAMED.get(error.status) or Code[error.status.name]
    if is_exhaustion(error):
        return Code.OUT_OF_MEMORY
    return Code.BAD_DATA if isinstance(error, Error) else Code.OP_FAILED
