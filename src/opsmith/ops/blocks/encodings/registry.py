"""Every encoding, under the lower-case of its GGUF name."""

import importlib
from collections.abc import Callable

import numpy as np

from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.types import Array
from opsmith.ops.blocks.encodings import encoders, fields
from opsmith.ops.blocks.encodings.encoded import Encoding


def _of_fields(
    read: Callable[[Array], fields.Fields], block: int, nbytes: int, encode: Callable[[Array], Array] | None = None
) -> Encoding:
    return Encoding(read.__name__, block, nbytes, lambda blocks: read(blocks).values(), encode, read)


def _of_library(name: str, block: int, nbytes: int) -> Encoding:
    """The rarer types, mostly indices into large codebooks, are decoded by the package that keeps those."""

    def decode(blocks: Array) -> Array:
        try:
            gguf = importlib.import_module("gguf")
            return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])
        except (ImportError, KeyError, NotImplementedError):
            raise Error(f"{name} needs a recent gguf package; install it with: pip install --upgrade gguf") from None

    return Encoding(name, block, nbytes, decode)


ENCODINGS = {
    encoding.name: encoding
    for encoding in (
        Encoding("f32", 1, 4, lambda raw: raw.view("<f4"), lambda values: values.astype("<f4").view(np.uint8)),
        Encoding("f16", 1, 2, lambda raw: raw.view("<f2").astype(np.float32), encoders.f16),
        Encoding("bf16", 1, 2, lambda raw: (raw.view("<u2").astype(np.uint32) << 16).view(np.float32), encoders.bf16),
        _of_fields(fields.q8_0, 32, 34, encoders.q8_0),
        _of_fields(fields.q4_0, 32, 18, encoders.q4_0),
        _of_fields(fields.q4_1, 32, 20),
        _of_fields(fields.q5_0, 32, 22, encoders.q5_0),
        _of_fields(fields.q5_1, 32, 24),
        _of_fields(fields.q2_k, 256, 84),
        _of_fields(fields.q3_k, 256, 110),
        _of_fields(fields.q4_k, 256, 144, encoders.q4_k),
        _of_fields(fields.q5_k, 256, 176),
        _of_fields(fields.q6_k, 256, 210, encoders.q6_k),
        _of_fields(fields.iq4_nl, 32, 18),
        _of_fields(fields.iq4_xs, 256, 136),
        _of_library("iq1_s", 256, 50),
        _of_library("iq1_m", 256, 56),
        _of_library("iq2_xxs", 256, 66),
        _of_library("iq2_xs", 256, 74),
        _of_library("iq2_s", 256, 82),
        _of_library("iq3_xxs", 256, 98),
        _of_library("iq3_s", 256, 110),
        _of_library("tq1_0", 256, 54),
        _of_library("tq2_0", 256, 66),
        _of_library("mxfp4", 32, 17),
        _of_library("nvfp4", 64, 36),
    )
}


def encoding_named(name: str) -> Encoding:
    if (encoding := ENCODINGS.get(name.lower())) is None:
        raise UnsupportedError(f"unknown weight type {name!r}; these are known: {', '.join(ENCODINGS)}")
    return encoding
