"""Chat templates, which come with a model and so are not trusted."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from opsmith.ir.errors import Error
from opsmith.llm.template import sandbox

_NO_PROCESS = "no Python process can be started, so the chat template's sandbox has no limit on time or memory"


class Template:
    """Renders in the process of `sandbox.py`. That starts at once, so it is ready by the time the model is."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._lock = threading.Lock()
        self._start()

    def render(self, variables: Mapping[str, object]) -> str:
        try:
            request = json.dumps({"template": self.source, "variables": variables}).encode() + b"\n"
        except (TypeError, ValueError) as error:
            raise Error(f"a chat template takes only what JSON can hold: {error}") from None
        with self._lock:
            if self._process and (self._owner != os.getpid() or self._process.poll() is not None):
                self._start()
            answer = self._ask(request)
        if "error" in answer:
            raise Error(f"the chat template {answer['error']}")
        return answer["text"]

    def _start(self) -> None:
        self._process, self._owner, self._is_ready = _started(), os.getpid(), False
        self._stop = weakref.finalize(self, _stop, self._process, self._owner)

    def _ask(self, request: bytes) -> dict[str, str]:
        try:
            if self._process and not self._is_ready:
                assert self._process.stdout
                self._is_ready = any(line.strip() == sandbox.READY for line in self._process.stdout)
                if not self._is_ready:  # it has not seen the template yet, so the template is not the cause
                    self._stop()
                    self._process = None
            if self._process is None:
                warnings.warn(_NO_PROCESS, stacklevel=1)
                return sandbox.answer(request)
            assert self._process.stdin and self._process.stdout
            self._process.stdin.write(request)
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            self._stop()
            return {"error": f"was stopped: it may take {sandbox.SECONDS} s and {sandbox.MEGABYTES} MB"}
        except BaseException:
            self._stop()  # or this answer would be taken for the next
            raise


def _started() -> subprocess.Popen[bytes] | None:
    """None where there is no Python to start: in a frozen or embedding application, `sys.executable` is that itself."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return None
    # Isolated, it sees neither the current folder nor the environment, so it is told where Jinja is.
    specs = map(find_spec, ("jinja2", "markupsafe"))
    folders = [str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin]
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", sandbox.__file__, str(sandbox.SECONDS), *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Ctrl-C is not meant for it. On Windows it would share the console, or open one.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError:
        return None


def _stop(process: subprocess.Popen[bytes] | None, owner: int) -> None:
    if process and os.getpid() == owner:
        with contextlib.suppress(OSError), process:
            process.kill()
