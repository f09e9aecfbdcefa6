"""What people have in hand when they think that they have a model, and what to do about it.

Only first bytes and names are looked at: nothing is unpacked or unpickled.
"""

import re
from pathlib import Path

from opsmith.formats.messages import as_text

_PYTORCH = "load it in PyTorch, and export it with torch.onnx.export"
_KERAS = "load it in Keras, and convert it with tf.lite.TFLiteConverter.from_keras_model"
_SAVED_MODEL = "convert it with tf.lite.TFLiteConverter.from_saved_model, or freeze it into one .pb file"
_CHECKPOINT = "freeze the graph into one .pb file"
_SOURCE = "use the file that it was converted from"
_LANGUAGE_MODEL = "use `opsmith chat` or opsmith.llm.load"
_ZIP = rb"(?s)PK\x03\x04"

# The first that matches counts.
_FILES = {
    rb"\Z": "an empty file; download or export it again",
    rb"\s+\Z": "an empty file, but for blanks; download or export it again",
    rb"\0{512}": "a file that begins with zeros, as an unfinished download or copy does; fetch it again",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\.\./)*\.git/annex/|/annex/objects/": "a git-annex pointer; fetch the real file with `git annex get`",
    rb"\s*(<\?xml[^>]*>\s*)?<net\b": f"an OpenVINO model; {_SOURCE}",
    rb"(?i)(?=\s*<)[^\0]*<(!doctype html|html|head|body|title|meta|script|div|h1|a href|error)\b": (
        "a web page, such as an error or a login page; download the raw file instead"
    ),
    rb"(?i)[45]\d\d:? [a-z]|[a-z ]{0,20}(not found|access denied|forbidden|unauthorized)\b": (
        "the text of a server's error; check the address and your access, and download it again"
    ),
    rb"(?s).{4}ORTM": f"a model in ONNX Runtime's own format; {_SOURCE}",
    rb"(?s).{4}ET\d\d": "an ExecuTorch program; export the model from PyTorch with torch.onnx.export",
    rb"7767517\s": f"an ncnn model; {_SOURCE}",
    rb"model_checkpoint_path:": f"a list of TensorFlow checkpoints; {_CHECKPOINT}",
    _ZIP + rb".*?(data\.pkl|archive_format)": f"a PyTorch checkpoint; {_PYTORCH}",
    _ZIP + rb".*?(keras_version|model\.weights\.h5|metadata\.json.*config\.json)": f"a Keras file; {_KERAS}",
    _ZIP + rb".{26}[ -~]{1,200}?\.npy": "a NumPy archive, which holds arrays and no graph",
    _ZIP: "a zip archive; unpack it, or if it is a PyTorch or Keras checkpoint, export the model to ONNX or TFLite",
    rb"(?s)\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19": f"a PyTorch checkpoint; {_PYTORCH}",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX where it was made",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model; {_KERAS}",
    rb"(?s)\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar": "an archive; unpack it",
    rb"\x08\x01\x12|\s*saved_model_schema_version:": f"a TensorFlow SavedModel; {_SAVED_MODEL}",
    # Its first field begins with a version, or with a list of operators.
    rb"(?s)\n[\x80-\xff]{0,4}.(\n.{1,40}?)?\x12[\x80-\xff]{0,4}.\n[\x80-\xff]?.\n.[A-Z]|\s*meta_info_def \{": (
        "a TensorFlow MetaGraph, whose weights lie in a checkpoint; freeze it with convert_variables_to_constants"
    ),
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"GGUF": f"a GGUF file; {_LANGUAGE_MODEL}",
    rb'(?s).{4}\0{4}\{"': (
        f"a safetensors file, which holds weights and no graph; export the model to ONNX, "
        f"or for a language model {_LANGUAGE_MODEL}"
    ),
}
_FOLDERS = {
    "saved_model.pb*": f"a TensorFlow SavedModel folder; {_SAVED_MODEL}",
    "[0-9]*/saved_model.pb*": f"a folder of versions of a TensorFlow SavedModel; take one, and {_SAVED_MODEL}",
    "model.weights.h5": f"an unpacked Keras file; {_KERAS}",
    "*.onnx": "a folder; name the .onnx file in it",
    "*.tflite": "a folder; name the .tflite file in it",
    "*.prototxt": "a folder; name the .prototxt file in it",
    "data.pkl": f"an unpacked PyTorch checkpoint; {_PYTORCH}",
    "pytorch_model*.bin": f"a folder with a PyTorch checkpoint; {_PYTORCH}",
    "*.ckpt*.index": f"a folder of TensorFlow checkpoints; {_CHECKPOINT}",
    "*.safetensors": (
        f"a folder of weights with no graph; export the model to ONNX, or for a language model {_LANGUAGE_MODEL}"
    ),
    "*.gguf": f"a folder with a GGUF file; {_LANGUAGE_MODEL}",
}


def of_file(head: bytes) -> str:
    if (text := as_text(head)) is None:
        unknown = f"a file that begins with {head[:12]!r}"
    else:
        unknown = f"text of another kind, which begins with {text.lstrip()[:40]!r}"
        if "\ufffd" not in text[:16]:  # or else it may be a short binary file
            head = text.encode()
    return next((what for pattern, what in _FILES.items() if re.match(pattern, head[:4096])), unknown)


def of_folder(path: Path) -> str:
    return next((what for pattern, what in _FOLDERS.items() if any(path.glob(pattern))), "a folder; name a file in it")
