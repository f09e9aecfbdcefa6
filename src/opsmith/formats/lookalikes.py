"""What people have in hand when they think that they have a model, and what to do about it.

Only first bytes and names are looked at: nothing is unpacked or unpickled.
"""

import re
from pathlib import Path

_PYTORCH = "load it in PyTorch, and export it with torch.onnx.export"
_KERAS = "load it in Keras, and convert it with tf.lite.TFLiteConverter.from_keras_model"
_SAVED_MODEL = "convert it with tf.lite.TFLiteConverter.from_saved_model, or freeze it into one .pb file"
_ZIP = rb"(?s)PK\x03\x04"

# The first that matches counts.
_FILES = {
    rb"\Z": "an empty file; download or export it again",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\.\./)*\.git/annex/|/annex/objects/": "a git-annex pointer; fetch the real file with `git annex get`",
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body|title|error)\b": (
        "a web page, such as an error or a login page; download the raw file instead"
    ),
    rb"(?s)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\b": "an OpenVINO model; use the file that it was converted from",
    _ZIP + rb".*?(data\.pkl|archive_format)": f"a PyTorch checkpoint; {_PYTORCH}",
    _ZIP + rb".*?(keras_version|model\.weights\.h5|metadata\.json.*config\.json)": f"a Keras file; {_KERAS}",
    _ZIP + rb".{26}[ -~]{1,200}?\.npy": "a NumPy archive, which holds arrays and no graph",
    _ZIP: "a zip archive; unpack it, or if it is a PyTorch or Keras checkpoint, export the model to ONNX or TFLite",
    rb"(?s)\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19": f"a PyTorch checkpoint; {_PYTORCH}",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX where it was made",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model; {_KERAS}",
    rb"(?s)\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar": "an archive; unpack it",
    rb"\x08\x01\x12|(\xef\xbb\xbf)?\s*saved_model_schema_version:": f"a TensorFlow SavedModel; {_SAVED_MODEL}",
    # Its first field begins with a version, or with a list of operators.
    rb"(?s)\n[\x80-\xff]{0,4}.(\n.{1,40}?)?\x12[\x80-\xff]{0,4}.\n[\x80-\xff]?.\n.[A-Z]|\s*meta_info_def \{": (
        "a TensorFlow MetaGraph, whose weights lie in a checkpoint; freeze it with convert_variables_to_constants"
    ),
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"GGUF": "a GGUF file",
    rb'(?s).{4}\0{4}\{"': "a safetensors file, which holds weights and no graph; export the model to ONNX",
    rb"[\t\n\r -~]+\Z": "text of another kind",
}
_FOLDERS = {
    "saved_model.pb*": f"a TensorFlow SavedModel folder; {_SAVED_MODEL}",
    "model.weights.h5": f"an unpacked Keras file; {_KERAS}",
    "*.onnx": "a folder; name the .onnx file in it",
    "*.tflite": "a folder; name the .tflite file in it",
    "*.ckpt*.index": "a folder of TensorFlow checkpoints; freeze the graph into one .pb file",
    "*.safetensors": "a folder of weights with no graph; export the model to ONNX",
}


def of_file(head: bytes) -> str:
    unknown = f"a file that begins with {head[:12]!r}"
    return next((what for pattern, what in _FILES.items() if re.match(pattern, head[:4096])), unknown)


def of_folder(path: Path) -> str:
    return next((what for pattern, what in _FOLDERS.items() if any(path.glob(pattern))), "a folder; name a file in it")
