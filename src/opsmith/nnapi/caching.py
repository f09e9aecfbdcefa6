"""The file that an application's cache folder holds for a token.

It has the model and no machine code, since others may be able to write that folder. The code is found in the user's
own code cache, by the model's digest.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from opsmith import files
from opsmith.ir.errors import Error
from opsmith.nnapi.codes import OperandType, OperationType
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph
from opsmith.nnapi.status import DriverError

TOKEN_BYTES = 32
# Lines of the magic with the version, the digest of the rest, and JSON; then the constants.
_MAGIC, _VERSION = b"opsmith nnapi cache ", b"1"
_ALIGNMENT = 16


def entry(folder: str | os.PathLike[str] | None, token: bytes | None) -> Path:
    if not isinstance(token, bytes | bytearray) or len(token) != TOKEN_BYTES:
        raise DriverError(f"a cache token must be {TOKEN_BYTES} bytes, but is {token!r:.60}")
    if not isinstance(folder, str | os.PathLike) or "\0" in os.fsdecode(folder):
        raise DriverError(f"the cache must be the path of a folder, but is {folder!r:.60}")
    return Path(os.fsdecode(folder), f"{token.hex()}.nnapi")


def encode(model: Model) -> tuple[str, bytes]:
    """The model's digest, and its file."""
    constants = bytearray()

    def operand(it: Operand) -> list[Any]:
        place = None
        if it.value is not None:
            constants.extend(bytes(-len(constants) % _ALIGNMENT))
            start = len(constants)
            constants.extend(it.value)
            place = start, len(constants)
        fields = it.type, it.dimensions, it.scale, it.zero_point, it.lifetime
        return [*fields, place, it.subgraph, it.channel_scales, it.channel_dim]

    subgraphs = [
        [
            [*map(operand, it.operands)],
            [(op.type, op.inputs, op.outputs) for op in it.operations],
            it.inputs,
            it.outputs,
        ]
        for it in (model.main, *model.referenced)
    ]
    body = json.dumps([model.relaxed, subgraphs]).encode() + b"\n" + constants
    digest = xxhash.xxh3_128_hexdigest(body)
    return digest, b"\n".join([_MAGIC + _VERSION, digest.encode(), body])


def write(path: Path, content: bytes) -> None:
    with suppress(OSError):
        if path.is_file() and path.read_bytes() == content:
            return
    with files.writing(path) as file:
        file.write(content)


def read(path: Path) -> tuple[str, Model]:
    """The digest and the model, which is yet to be validated."""
    with suppress(OSError):  # reading says what is wrong
        if path.exists() and not path.is_file():  # a pipe would make it wait for ever
            raise Error(f"cannot read {path}: it is not a plain file")
    with files.reading(path) as content:
        if not content.startswith(_MAGIC) or len(lines := content.split(b"\n", 2)) < 3:
            raise Error("it is not a cache file of this driver")
        first, stated, body = lines
        if (version := first.removeprefix(_MAGIC)) != _VERSION:
            raise Error(
                f"it has version {version[:20].decode(errors='replace')!r} of the format; prepare the model again"
            )
        if (digest := xxhash.xxh3_128_hexdigest(body)).encode() != stated:
            raise Error("it is damaged: its checksum does not match")
        text, _, constants = body.partition(b"\n")
        try:
            relaxed, subgraphs = json.loads(text)
            main, *referenced = (_subgraph(memoryview(constants), *fields) for fields in subgraphs)
        except (ValueError, TypeError, RecursionError) as error:
            raise Error(f"it is damaged: {error}") from error
    return digest, Model(main, tuple(referenced), relaxed)


def _subgraph(constants: memoryview, operands: Any, operations: Any, inputs: Any, outputs: Any) -> Subgraph:
    return Subgraph(
        tuple(_operand(constants, *fields) for fields in operands),
        tuple(Operation(OperationType(type), tuple(reads), tuple(writes)) for type, reads, writes in operations),
        tuple(inputs),
        tuple(outputs),
    )


def _operand(constants: memoryview, *fields: Any) -> Operand:
    type, dimensions, scale, zero_point, lifetime, place, subgraph, scales, axis = fields
    value = None if place is None else constants[slice(*place)]
    return Operand(
        OperandType(type),
        tuple(dimensions),
        scale,
        zero_point,
        Lifetime(lifetime),
        value,
        subgraph,
        tuple(scales),
        axis,
    )
