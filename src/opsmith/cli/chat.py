"""`opsmith chat`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from opsmith.cli import options
from opsmith.cli.output import INTERRUPTED, printable, status, warn
from opsmith.ir.errors import Error

if TYPE_CHECKING:
    from opsmith.llm import Progress, Stream
    from opsmith.llm.conversation import Conversation


@click.command()
@click.argument("name", metavar="MODEL")
@click.option("--prompt", "-p", metavar="TEXT", help="Reply to this and leave. '-' reads it from standard input.")
@click.option("--system", metavar="TEXT", help="The system message.")
@click.option("--raw", is_flag=True, help="Continue the text as it is, without the chat template.")
@click.option("--max-tokens", "-n", metavar="N", type=click.IntRange(min=0), help="The longest reply.")
@click.option("--temperature", metavar="NUMBER", type=options.number, help="0 is greedy.  [default: 0.7]")
@click.option("--top-k", metavar="N", type=int, help="Draw from this many of the likeliest tokens.")
@click.option("--top-p", metavar="NUMBER", type=options.number, help="Draw from the likeliest that hold this share.")
@click.option("--min-p", metavar="NUMBER", type=options.number, help="Drop tokens under this share of the likeliest.")
@click.option("--repetition-penalty", metavar="NUMBER", type=options.number, help="Above 1, discourage repeats.")
@click.option("--seed", metavar="N", type=int, help="Make the draws repeatable.")
@click.option("--stop", metavar="TEXT", multiple=True, help="End a reply before this text. Repeatable.")
@options.language_model
@options.backends
@options.threads
def chat(
    name: str,
    prompt: str | None,
    system: str | None,
    raw: bool,
    max_tokens: int | None,
    stop: tuple[str, ...],
    quantize: str | None,
    context: int | None,
    cache: str | None,
    backends: tuple[str, ...],
    threads: int | None,
    **sampling: Any,
) -> None:
    """Talk to a language model.

    MODEL is a GGUF file, a folder of safetensors, or a Hugging Face name.

    Without --prompt, each line of standard input is a message. Ctrl-C ends a reply, and Ctrl-D the conversation.
    """
    from opsmith.llm import load
    from opsmith.llm.conversation import Conversation

    prompt, system, stop = prompt and _mended(prompt), system and _mended(system), tuple(map(_mended, stop))
    sampling = {option: value for option, value in sampling.items() if value is not None}
    _check(sampling, stop)
    if raw and system is not None:
        raise click.UsageError("--system needs the chat template, which --raw leaves out")
    with status(f"Loading {name}"):
        model = load(name, threads=threads, context=context, cache=cache or "f16", quantize=quantize, backends=backends)
    if model.chat_template is None and not raw:
        if system is not None:
            raise Error(f"{name}: the model has no chat template, which --system needs")
        _tell("The model has no chat template, so it continues your text.")

    settings = {"max_tokens": max_tokens, "stop": stop, **sampling}
    conversation = Conversation(model, system, raw or model.chat_template is None, settings)
    if prompt is not None:
        if not _reply(conversation, _whole_input() if prompt == "-" else prompt):
            sys.exit(INTERRUPTED)
        return
    for line in _lines():
        try:
            with suppress(KeyboardInterrupt):  # a second one, or one just as the reply ends
                _reply(conversation, line)
        except Error as error:
            if not sys.stdin.isatty():
                raise
            _tell(f"Error: {error}")


def _check(sampling: dict[str, Any], stop: tuple[str, ...]) -> None:
    """Before the model is loaded, which may take long."""
    from opsmith.llm.generation import StopStrings
    from opsmith.llm.sampling import Sampling

    try:
        Sampling(**sampling)
        StopStrings(stop)
    except Error as error:
        option, _, rule = str(error).partition(" ")
        raise click.UsageError(f"--{option.replace('_', '-')} {rule}") from None


def _reply(conversation: Conversation, line: str) -> bool:
    """Whether it ran to its end."""
    pieces: list[str] = []
    stream: Stream | None = None
    finished = False
    with suppress(KeyboardInterrupt):
        stream, forgotten = conversation.ask(line)
        if forgotten:
            _tell(f"The context is nearly full: forgetting the oldest {forgotten} of the turns.")
        with closing(stream):
            for piece in stream:
                pieces.append(piece)
                click.echo(_harmless(piece), nl=False)
        finished = True
    click.echo()
    if stream:
        conversation.record(line, "".join(pieces))
        if stream.progress.finish == "context":
            warn("the reply was cut short, as the context is full; see --context")
        _tell(_rates(stream.progress) + ("" if finished else "; interrupted"))
    return finished


def _harmless(text: str) -> str:
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


def _rates(progress: Progress) -> str:
    def rate(count: int, seconds: float) -> str:
        return f", {count / seconds:.1f} tokens/s" if seconds else ""

    new, made = progress.prompt_tokens - progress.reused_tokens, len(progress.tokens)
    reused = f" after {progress.reused_tokens} cached" if progress.reused_tokens else ""
    return (
        f"prompt: {new} tokens{reused}{rate(new, progress.prefill_seconds)}; "
        f"reply: {made} tokens{rate(made - 1, progress.decode_seconds)}"
    )


def _tell(message: str) -> None:
    click.secho(printable(message), err=True, dim=True)


def _lines() -> Iterator[str]:
    """Those that are not blank."""
    if sys.stdin is not None:
        lines = _typed_lines() if sys.stdin.isatty() else map(_decoded, sys.stdin.buffer)
        yield from (line.rstrip("\r\n") for line in lines if line.strip())


def _typed_lines() -> Iterator[str]:
    if edited := sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 (importing it gives `input` line editing)
    while True:
        try:
            if not edited:
                click.echo("> ", nl=False, err=True)
            line = input("> " if edited else "")
        except EOFError:
            click.echo(err=True)
            return
        except UnicodeDecodeError as error:
            _tell(f"Error: that is not {error.encoding} text: {error.reason}")
        except KeyboardInterrupt:
            click.echo(err=True)
            _tell("Ctrl-D ends the conversation.")
        else:
            yield _mended(line)


def _whole_input() -> str:
    return _decoded(sys.stdin.buffer.read()).replace("\r\n", "\n") if sys.stdin else ""


def _decoded(data: bytes) -> str:
    """A pipe's text seldom follows the locale, and text in another encoding is seldom valid UTF-8."""
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    try:
        return data.decode(sys.stdin.encoding)
    except UnicodeDecodeError as error:
        raise Error(f"standard input is not UTF-8 text: it has the byte {data[error.start]:#04x}") from None


def _mended(text: str) -> str:
    """In an ASCII locale, Python leaves the UTF-8 of arguments and typed lines as escaped bytes."""
    try:
        return text.encode(errors="surrogateescape").decode()
    except UnicodeError:
        return text  # the tokenizer says what is wrong with it
