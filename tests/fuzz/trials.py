"""One mutant, read and perhaps run, under caps on time and memory."""

import faulthandler
import math
import os
import signal
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.ir import dims
from opsmith.ir.containers import ContainerType
from opsmith.lang.buffer import OUT_OF_BOUNDS

MORE_MEMORY = 2 << 30
READ_SECONDS, COMPILE_SECONDS, RUN_SECONDS = 10, 60, 10  # of the processor, so that a busy machine fails nothing
LOOP_SECONDS = 2
MOST_ELEMENTS = 1 << 18  # a valid model with larger tensors is only slow


class Interrupted(BaseException):
    pass


def confine(cache):
    import resource  # Windows has none, and still imports this module

    os.environ["OPSMITH_CACHE"] = str(cache)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, [pages * resource.getpagesize() + MORE_MEMORY] * 2)
    resource.setrlimit(resource.RLIMIT_CORE, [0, 0])
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # it still ends the process, whatever code is running
    signal.signal(signal.SIGVTALRM, _interrupt)
    warnings.simplefilter("ignore")


def attempt(path, may_run):
    """What happened, and a report if that was a fault."""
    outcomes = []
    try:
        with _within(READ_SECONDS):
            graph = opsmith.load(path)
        outcomes.append("accepted")
        if may_run and _is_small(graph):
            outcomes.append("runs")
            outcomes.append(_run(graph))
    except opsmith.Error as error:
        if OUT_OF_BOUNDS in str(error):
            return [*outcomes, "fault"], traceback.format_exc()
        outcomes.append("run refused" if outcomes else "refused")
    except Exception:
        return [*outcomes, "fault"], traceback.format_exc()
    return outcomes, None


def kind_of(report):
    """The last place in a traceback."""
    return next((line for line in reversed(report.splitlines()) if line.startswith('  File "')), report)


def _run(graph):
    with _within(COMPILE_SECONDS):
        model = opsmith.compile(graph, backends=[CpuBackend(checked=True), "ref"], threads=1)
    inputs = {name: _made_up(type) for name, type in model.inputs.items()}
    loops = any(node.op.kind == "Loop" for part in graph.nested() for node in part.nodes)
    try:
        # A valid model may loop for ever. It must then hear an interrupt, as it hears Ctrl-C.
        with _within(RUN_SECONDS), _within(LOOP_SECONDS * loops, signal.ITIMER_VIRTUAL):
            model.session().run(inputs)
    except Interrupted:
        return "long loop interrupted"
    return "result"


def _is_small(graph):
    nodes = [node for part in graph.nested() for node in part.nodes]
    values = [*graph.inputs.values(), *(value for node in nodes for value in node.outputs)]
    return all(math.prod(max(dims.at_one(size), 1) for size in value.shape) <= MOST_ELEMENTS for value in values)


def _made_up(type):
    if isinstance(type, ContainerType):
        return [] if type.is_list else None
    shape = [size if isinstance(size, int) else 6 for size in type.shape]
    return np.random.default_rng(0).uniform(0, 3, shape).astype(type.dtype)


@contextmanager
def _within(seconds, timer=None):
    timer = signal.ITIMER_PROF if timer is None else timer
    signal.setitimer(timer, seconds)
    signal.alarm(600)  # waiting takes none of the processor's time
    try:
        yield
    finally:
        signal.setitimer(timer, 0)


def _interrupt(*_):
    raise Interrupted
