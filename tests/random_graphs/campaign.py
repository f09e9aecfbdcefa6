"""Runs many cases in a child process, so that it can go on after one crashes or hangs."""

import faulthandler
import multiprocessing
import os

from tests.random_graphs.cases import generate
from tests.random_graphs.comparing import Fault, fault_of, report, shrunk
from tests.random_graphs.coverage import covered

_PATIENCE = 300  # seconds for one case, with its shrinking


def outcome(seed):
    """The kind of fault and its report, or None twice; then what the case covered."""
    case = generate(seed)
    notes = list(covered(case))
    fault = fault_of(case, notes)
    return (fault.kind, report(*shrunk(case, fault)), notes) if fault else (None, None, notes)


def outcomes(seeds, judge=outcome):
    """Each seed with its outcome, in order."""
    context, done = multiprocessing.get_context("spawn"), 0
    while done < len(seeds):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(judge, seeds[done:], theirs), daemon=True)
        child.start()
        theirs.close()
        try:
            for seed in seeds[done:]:
                done += 1
                if not ours.poll(_PATIENCE):
                    fault = Fault("hang", f"no answer in {_PATIENCE} seconds")
                    break
                yield seed, *ours.recv()
            else:
                return
        except EOFError:
            child.join()
            fault = Fault("crash", f"the process ended with {child.exitcode}")
        finally:
            child.kill()
            child.join()
            ours.close()
        yield seed, fault.kind, report(generate(seed), fault), []


def _work(judge, seeds, pipe):
    faulthandler.enable()
    os.environ["OPSMITH_CACHE_MB"] = "0"  # few of these kernels would ever be read again
    for seed in seeds:
        pipe.send(judge(seed))
