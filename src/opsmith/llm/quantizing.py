"""Which weights of a language model are quantized, and to what. Tensors go by their GGUF names."""

from collections.abc import Mapping

from opsmith.ir.errors import Error
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded, Encoding

TYPES = tuple(name for name, encoding in ENCODINGS.items() if encoding.encode)
# For rows that do not divide into a type's blocks: the next that is at least as exact.
_FALLBACKS = {"q4_k": "q5_0", "q6_k": "q8_0", "q4_0": "f16", "q5_0": "f16", "q8_0": "f16"}
# Noise in the last product goes straight into the logits, so it keeps at least this.
_LEAST_FOR_OUTPUT = ENCODINGS["q6_k"]


def target_encoding(name: str) -> Encoding:
    if not isinstance(name, str) or name.lower() not in TYPES:
        raise Error(f"cannot quantize to {name!r}; choose from {', '.join(TYPES)}")
    return ENCODINGS[name.lower()]


def stays_float(name: str, tensor: Encoded) -> bool:
    """Norms, biases, routers and position tables are small, and a little noise in them changes much."""
    return len(tensor.shape) < 2 or name.endswith((".bias", "ffn_gate_inp.weight", "position_embd.weight"))


def quantized(tensors: Mapping[str, Encoded], to: str) -> dict[str, Encoded]:
    """The matrices in another encoding, with blocks along their last axis. No work is done until one is read."""
    encoding = target_encoding(to)
    result = {name: each if stays_float(name, each) else _converted(each, encoding) for name, each in tensors.items()}
    output = "output.weight" if "output.weight" in tensors else "token_embd.weight"
    if output in tensors and _bits(encoding) < _bits(_LEAST_FOR_OUTPUT):
        finer = _converted(tensors[output], _LEAST_FOR_OUTPUT)
        result[output] = min(tensors[output], finer, key=lambda tensor: tensor.nbytes)
    return result


def _converted(tensor: Encoded, encoding: Encoding) -> Encoded:
    while tensor.shape[-1] % encoding.block:
        encoding = ENCODINGS[_FALLBACKS[encoding.name]]
    return tensor.converted(encoding)


def _bits(encoding: Encoding) -> float:
    return 8 * encoding.nbytes / encoding.block
