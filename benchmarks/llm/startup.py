"""From the command to the first text of its reply, and the most memory that the command ever has resident."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import opsmith
from benchmarks.llm.rates import weight_bytes

# Linux counts a parent's memory in the child's `ru_maxrss`, so the command reads its own peak.
_COMMAND = """
import atexit, pathlib, sys
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().partition("VmHWM:")[2].split()[0], file=sys.stderr))
from opsmith.cli.main import main
main()
"""


def measure(path: Path, threads: int, rounds: int) -> list[dict]:
    # As pip does on installing. With PYTHONDONTWRITEBYTECODE, a checkout would be compiled at every start.
    compileall.compile_dir(opsmith.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (_start(path, threads, cache) for _ in range(1 + rounds))
    return [
        {
            "model": path.stem,
            "threads": threads,
            "start": start,
            "seconds": median(seconds for seconds, _ in samples),
            "peak_bytes": max(peak for _, peak in samples),
            "weight_bytes": weight_bytes(path),
        }
        for start, samples in (("cold", [cold]), ("warm", warm))
    ]


def _start(path: Path, threads: int, cache: str) -> tuple[float, int]:
    options = "--prompt", "Why is the sky blue?", "--max-tokens", "16", "--temperature", "0", "--threads", str(threads)
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", _COMMAND, "chat", path, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"OPSMITH_CACHE": cache},
        bufsize=0,
    ) as process:
        process.stdout.read(1)
        seconds = time.perf_counter() - start
        _, errors = process.communicate()
    if process.returncode:
        raise RuntimeError(f"opsmith chat failed: {errors.decode()}")
    return seconds, 1024 * int(errors.split()[-1])
