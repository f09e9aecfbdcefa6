"""Whether an operation is valid. That is Android's rule, and does not depend on what opsmith supports."""

import opsmith.nnapi.operations  # noqa: F401 (importing declares them)
from opsmith.ir.errors import Error, located
from opsmith.nnapi.codes import OperationType, Version
from opsmith.nnapi.forms import SIGNATURES, Form, Use
from opsmith.nnapi.model import Model, Operation, Subgraph


def check(operation: Operation, subgraph: Subgraph, model: Model, version: Version = Version.V1_3) -> None:
    """Raise an `Error` unless a driver of this version may be given the operation. Its indices must be in range."""
    if operation.type not in SIGNATURES:
        raise Error(f"there is no operation with the code {int(operation.type)}")
    with located(OperationType(operation.type).name):
        if (since := form_of(operation, subgraph, model).since) > version:
            raise Error(f"with these operands it needs HAL {since!s}, but the driver's is {version!s}")


def form_of(operation: Operation, subgraph: Subgraph, model: Model) -> Form:
    inputs, outputs = ([subgraph.operands[index] for index in it] for it in (operation.inputs, operation.outputs))
    form = SIGNATURES[operation.type].match(Use(inputs, outputs, model))
    return form._replace(since=max(form.since, OperationType(operation.type).since))
