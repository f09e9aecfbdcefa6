"""A program that renders chat templates: one JSON request a line, and one answer.

Jinja's sandbox keeps a template from Python's objects, but not from looping for ever or filling the memory, which a
single expression can do. So this is a process of its own, with limits. It imports nothing of opsmith.
"""

import contextlib
import faulthandler
import functools
import json
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

READY = b"ready"
SECONDS = 5
MEGABYTES = 512
GROWTH = 1 << 20  # the characters that a template may add to a few copies of what it is given


class Refusal(Exception):
    """The template's own objection to the messages."""


def _refuse(message: object) -> NoReturn:
    raise Refusal(message)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes for HTML and sorts keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.cache
def _compiler() -> Callable[[str], Any]:
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's text for training, and changes nothing."""

        tags = {"generation"}

        def parse(self, parser: parser.Parser) -> list[nodes.Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda format: datetime.now().strftime(format))
    return functools.cache(environment.from_string)


def answer(line: bytes) -> dict[str, str]:
    try:
        request = json.loads(line)
        text = _compiler()(request["template"]).render(request["variables"])
    except Refusal as refusal:
        return {"error": f"refuses these messages: {str(refusal)[:500]}"}
    except MemoryError:
        return {"error": f"needs more than {MEGABYTES} MB of memory"}
    except Exception as error:
        place = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
        return {"error": f"failed{place}: {type(error).__name__}: {str(error)[:500]}"}
    if len(text) > (most := GROWTH + 4 * len(line)):
        return {"error": f"gives {len(text)} characters, and the limit is {most}"}
    return {"text": text}


def main() -> None:
    seconds, *folders = sys.argv[1:]
    sys.path += folders
    _compiler()
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):  # a lower limit is in force, or the system has none
            resource.setrlimit(resource.RLIMIT_AS, (MEGABYTES << 20, MEGABYTES << 20))
    print(READY.decode(), flush=True)
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(float(seconds), exit=True)  # a native thread: it needs no GIL
        result = answer(line)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
