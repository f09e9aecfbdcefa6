"""The fresh process that `startup` measures: `python -m benchmarks.first_result ENGINE MODEL THREADS FOLDER`.

It reads FOLDER/inputs.npz, writes FOLDER/outputs.npz, and prints its figures as JSON.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

STEADY_RUNS = 10


def resident_bytes() -> int | None:
    """Mapped files count too, so mapping the weights hides nothing. Only Linux is asked."""
    status = Path("/proc/self/status")
    return 1024 * int(status.read_text().partition("VmRSS:")[2].split()[0]) if status.exists() else None


def main(engine: str, model: str, threads: str, folder: str) -> None:
    start = time.perf_counter()
    import numpy as np

    from benchmarks import engines
    from benchmarks.llm.engines import prepare_prefill

    inputs = dict(np.load(Path(folder) / "inputs.npz"))
    prepare = partial(prepare_prefill, engine) if model.endswith(".gguf") else engines.ENGINES[engine]
    run = prepare(Path(model), int(threads))
    outputs = run(inputs)
    seconds = time.perf_counter() - start

    for _ in range(STEADY_RUNS):
        run(inputs)
    print(json.dumps({"seconds": seconds, "resident_bytes": resident_bytes()}))
    named = {name: y for key, y in outputs.items() for name in getattr(key, "names", [key])}  # OpenVINO's are ports
    np.savez(Path(folder) / "outputs.npz", **named)


if __name__ == "__main__":
    main(*sys.argv[1:])
