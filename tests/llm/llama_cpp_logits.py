"""llama.cpp's own reading of a GGUF file."""

import tempfile
from pathlib import Path

import gguf
import numpy as np

from benchmarks.gguf_files import llama_cpp


def ids_and_logits(model: Path, text: str, context: int) -> tuple[list[int], np.ndarray]:
    """The text's tokens, and the logits after each."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.gguf")
        # A build with BLAS hands batches of 32 or more to that, in floats. Smaller ones run on its own kernels.
        options = ["--ctx-size", context, "--threads", 1, "--ubatch-size", 16, "--no-escape"]
        llama_cpp("llama-results", "--model", model, "--prompt", text, "--output", results, *options)
        ids, logits = (np.array(tensor.data) for tensor in gguf.GGUFReader(results).tensors)
    return ids.tolist(), logits.reshape(len(ids), -1)  # The file states the two axes in the wrong order.
