"""`osm.fbs`, in the words of `formats/tables.py`. A test keeps the two in agreement."""

from collections.abc import Sequence
from typing import TypeVar

from opsmith.ir.errors import Error, UnsupportedError

T = TypeVar("T")

VERSION = 1
IDENTIFIER = b"OSMF"
ABSENT = -1

ENUMS = {
    "ExpressionKind": ["symbol", "polynomial", "floor_divide", "min", "max", "broadcast", "ticket"],
    "AttributeKind": [
        "none", "boolean", "integer", "real", "text", "integers", "tuple",
        "size", "type", "quantization", "graph", "operator", "big_integer", "bytes", "member",
    ],
}  # fmt: skip

TABLES = {
    "Term": "coefficient:i64 factors:[i64]",
    "Expression": "kind:ExpressionKind name:str left:i64 right:i64 terms:[Term]",
    "Quantization": "scales:[f32] zero_points:[i64] axis:i32=-1",
    "Container": "is_list:bool is_optional:bool is_empty:bool has_rank:bool varying_axes:[i32]",
    "Type": "dtype:str shape:[i64] quantization:i32=-1 container:Container",
    "Attribute": "name:str kind:AttributeKind integer:i64 real:f64 text:str integers:[i64] items:[Attribute]",
    "Operator": "name:str version:u32 attributes:[Attribute]",
    "Origin": "name:str kind:str tensors:[str]",
    "Value": "name:str type:i32=-1 buffer:i32=-1 strides:[i64]",
    "Node": "operator:i32=-1 inputs:[i32] outputs:[i32] origins:[i32]",
    "Port": "name:str value:i32=-1",
    "State": "name:str before:i32=-1 after:i32=-1 initial:i32=-1 capacity:i64 block:i64=1",
    "Rule": "label:str complaint:str left:i64 right:i64 is_exact:bool shows_sizes:bool",
    "Graph": "inputs:[Port] outputs:[Port] state:[State] values:[Value] nodes:[Node] measured:[i64] rules:[Rule]",
    "Entry": "key:str text:str",
    "Buffer": "offset:u64 size:u64 checksum:[u8]",
    "Model": "metadata:[Entry] graphs:[Graph] operators:[Operator] types:[Type] quantizations:[Quantization] "
    "expressions:[Expression] origins:[Origin] buffers:[Buffer]",
    "File": "version:u32 weights:u64 checksum:[u8] model:[u8]",
}


def check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise Error(f"its format version must be a whole number from 1 up, not {version!r:.40}")
    if version > VERSION:
        raise UnsupportedError(
            f"it has the newer format version {version}, and this opsmith reads up to {VERSION}; upgrade opsmith"
        )


def at(items: Sequence[T], position: int, what: str) -> T:
    """What a reference stands for."""
    if not 0 <= position < len(items):
        raise Error(f"it refers to {what} {position}, but there are {len(items)} to choose from")
    return items[position]
