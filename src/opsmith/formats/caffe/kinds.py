"""Tells Caffe's files from their first bytes. None has a magic number."""

import re

from opsmith.formats.messages import as_text, leading_fields, top_names

TEXT, BINARY = "a network as text", "a network with its weights"

_SOLVER = "a Caffe solver file, which says how to train; load the .prototxt that its `net` names"
_SNAPSHOT = "a Caffe .solverstate, which holds the state of training; load the .caffemodel that was saved with it"
_BLOB = "a Caffe .binaryproto, which holds one array such as a mean image; load the .prototxt or the .caffemodel"

_NET_NAMES = {"layer", "layers", "input_dim", "input_shape"}
_SOLVER_NAMES = {"base_lr", "lr_policy", "max_iter", "train_net", "test_iter"}
_NAME, _OLD_LAYER, _LAYER = 1, 2, 100
_BEFORE_LAYERS = {3, 4, 5, 6, 7, 8}


def kind_of(head: bytes) -> str | None:
    """`TEXT`, `BINARY`, words for another of Caffe's files, or None."""
    if (text := as_text(head)) is not None:
        names = set(top_names(text))
        return TEXT if names & _NET_NAMES else _SOLVER if names & _SOLVER_NAMES else None
    match list(leading_fields(head)):
        case [(1, int()), (2, int()), (3, int()), (4, int()), (5 | 8, bytes()), *_]:
            return _BLOB
        case [(5, bytes(data))] | [(5, bytes(data)), (7, bytes())] if len(data) % 4 == 0 or len(data) > len(head) - 8:
            return _BLOB
        case [(1, int()), (2, bytes(name)), *_] if name.endswith(b".caffemodel"):
            return _SNAPSHOT
        case fields:
            return BINARY if _leads_to_layer(fields) else None


def _leads_to_layer(fields: list[tuple[int, int | bytes]]) -> bool:
    for number, content in fields:
        if number in (_OLD_LAYER, _LAYER):
            first = next(leading_fields(content), None) if isinstance(content, bytes) else None
            return first is not None and first[0] <= 5 and isinstance(first[1], bytes)
        # TensorFlow has a message in this place, and ONNX a number.
        is_name = number == _NAME and isinstance(content, bytes) and not re.search(rb"[\0-\x1f]", content)
        if not is_name and number not in _BEFORE_LAYERS:
            break
    return False
