"""From timestamps as they were sent to nanoseconds that do not wrap."""

from opsmith.trace.events import builtin
from opsmith.trace.reading.batches import REBOOT, Batch, Body, fields_of

_MOST_JITTER = 100_000  # nanoseconds by which the cores of one board may disagree


class Unwrapper:
    """A timestamp below the one before it has wrapped, unless it is that of an operator that was sent late."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._now = 0
        self._floors: dict[int, int] = {}  # for each thread in an inference, the time that its operators have reached

    def __call__(self, batch: Batch) -> Batch:
        times, bodies, _ = batch
        period, now, floors = self._period, self._now, self._floors
        threads = {body: _thread_in_inference(body) for body in set(bodies)}
        for n, body in enumerate(bodies):
            time = now + (times[n] - now) % period
            if (role := threads[body]) is not None:
                thread, is_operator = role
                if is_operator and time - now > period // 2 and time - period >= floors.get(thread, time):
                    times[n] = floors[thread] = time - period
                    continue
                floors[thread] = time
            times[n] = now = time
        self._now = now
        return batch


def _thread_in_inference(body: Body) -> tuple[int, bool] | None:
    if (is_operator := "op_idx" in body[1]) or body[0] == builtin.INFERENCE_ENTER.name:
        return fields_of(body).get("thread_id", 0), is_operator
    return None


class RebootFinder:
    """Instrumentation has no marker for a reboot, but is in time order otherwise."""

    def __init__(self) -> None:
        self._now = 0

    def __call__(self, batch: Batch) -> Batch:
        times, bodies, counts = batch
        steps = enumerate(zip([self._now, *times], times, strict=False))
        for n in reversed([n for n, (before, time) in steps if time < before - _MOST_JITTER]):
            times.insert(n, 0)
            bodies.insert(n, REBOOT)
            counts.insert(n, ())
        self._now = times[-1]
        return batch
