"""Both engines behind one interface: `feed(ids)` gives the logits after the last, and `truncate(n)` forgets."""

from pathlib import Path

import numpy as np

from benchmarks.engines import OURS, Arrays, Run

PEER = "llama.cpp"
PEER_PACKAGE = "llama-cpp-python"
INSTALL = f"CMAKE_ARGS=-DGGML_NATIVE=ON pip install {PEER_PACKAGE}"
CONTEXT = 2304


def ours(path: Path, threads: int):
    from opsmith.llm.checkpoints import open_checkpoint
    from opsmith.llm.decoder import Decoder

    return Decoder(open_checkpoint(path), threads=threads, context=CONTEXT, backends=["cpu"]).session()


class LlamaCpp:
    def __init__(self, path: Path, threads: int) -> None:
        from llama_cpp import Llama

        self._llama = Llama(
            str(path), n_ctx=CONTEXT, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
        )

    def feed(self, ids: list[int]) -> np.ndarray:
        from llama_cpp import llama_get_logits_ith

        self._llama.eval(ids)
        return np.ctypeslib.as_array(llama_get_logits_ith(self._llama.ctx, -1), (self._llama.n_vocab(),))

    def truncate(self, length: int) -> None:
        self._llama.n_tokens = length


ENGINES = {OURS: ours, PEER: LlamaCpp}


def prepare_prefill(engine: str, path: Path, threads: int) -> Run:
    """As one of the other benchmarks' engines: from a prompt's `ids` to the `logits` after it."""
    session = ENGINES[engine](path, threads)

    def run(inputs: Arrays) -> Arrays:
        session.truncate(0)
        return {"logits": session.feed(inputs["ids"].tolist()).copy()}

    return run
