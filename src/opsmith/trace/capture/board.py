"""The commands of an instrumented Zephyr board."""

import re
import time
from collections.abc import Mapping

from opsmith.ir.errors import Error, warn
from opsmith.trace.capture.link import Link

DUMP_START, DUMP_END = b"-*-#", b"-*-!"

# Nothing in a dump is escaped. But records hold zero bytes and console text has none, which tells a real end.
_DUMP = re.compile(rb"-\*-#(.*?)(?:(-\*-!)(?=[^\0]*?(?:-\*-#|\Z))|\Z)", re.DOTALL)
_SETTINGS = re.compile(rb"trigger: (not set|(?:0x)?[0-9a-f]+).*?stopper: (not set|(?:0x)?[0-9a-f]+)[.\r\n]", re.DOTALL)
_ANSWER_SECONDS = 1.0
_SETTLING_SECONDS = 0.2


def set_functions(link: Link, addresses: Mapping[str, int]) -> None:
    """Set the "trigger", the "stopper" or both. They apply from the next reboot."""
    start = len(link.received)
    for role, address in addresses.items():
        link.send(f"{role} {address:#x}")
    link.send("listsets")  # the commands themselves have no answer
    link.listen(min(_ANSWER_SECONDS, link.timeout), lambda: _SETTINGS.search(link.received, start))
    if not (answer := _SETTINGS.search(link.received, start)):
        warn(f"{link.name}: the board did not confirm its {' and '.join(addresses)}")
    else:
        for role, found in zip(("trigger", "stopper"), map(bytes.decode, answer.groups()), strict=True):
            if role in addresses and (found == "not set" or int(found, 16) != addresses[role]):
                raise Error(
                    f"{link.name}: the board's {role} is {found} after it was sent {addresses[role]:#x}; "
                    "build it with CONFIG_INSTRUMENTATION_DYNAMIC_TRIGGER"
                )
    del link.received[start:]


def dump_trace(link: Link) -> bytes:
    """The board's buffer, after any that it has sent unasked for being full. A cut-off dump comes with a warning."""
    start, deadline = len(link.received), time.monotonic() + link.timeout
    while link.received.find(DUMP_START, start) < 0 and not link.is_over and time.monotonic() < deadline:
        link.send("dump_trace")  # again and again, since a board that is still booting hears nothing
        link.listen(min(_ANSWER_SECONDS, link.timeout), lambda: link.received.find(DUMP_START, start) >= 0)
    if (start := link.received.find(DUMP_START, start)) >= 0:
        _await_end(link, start)
    dumps = _DUMP.findall(link.received)
    if not dumps:
        when = "before the capture ended" if link.is_over else f"within {link.timeout:g} s"
        heard = f"it sent {bytes(link.received[-80:])!r}" if link.received else "check the port and the baud rate"
        raise Error(f"{link.name}: the board did not answer dump_trace {when}; {heard}")
    trace = b"".join(content for content, _ in dumps)
    if not dumps[-1][1]:
        warn(f"{link.name}: the dump was cut off after {len(trace):,} bytes")
    if not trace:
        raise Error(f"{link.name}: the board's buffer is empty; has its trigger function run since the last dump?")
    return trace


def _await_end(link: Link, start: int) -> None:
    """A dump may take any time while records keep coming, but console text alone does not keep it alive."""
    while not link.is_over:
        heard = len(link.received)
        if link.listen(link.timeout, lambda: _has_ended(link.received, start)):
            link.listen(_SETTLING_SECONDS)
            if _has_ended(link.received, start):
                return
        elif link.received.find(0, heard) < 0:
            return


def _has_ended(received: bytearray, start: int) -> bool:
    return received.rfind(DUMP_END, start) > max(received.rfind(0, start), received.rfind(DUMP_START, start))
