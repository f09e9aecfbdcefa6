import json
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

import opsmith
from opsmith.cli.main import main
from tests.llm.chatting import FakeDecoder, fake_model, in_folder, write_byte_tokenizer, write_tiny_llama

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a terminal")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_llama(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def model(folder):
    return opsmith.llm.load(folder, threads=1)


def run(*arguments, input=None, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture
def faked(tmp_path, monkeypatch):
    """Has `chat` talk to a `FakeDecoder`."""

    def faked(decoder, **settings):
        model = fake_model(in_folder(write_byte_tokenizer(tmp_path, **settings)), decoder)
        monkeypatch.setattr(opsmith.llm, "load", lambda *_, **__: model)
        return model

    return faked


def test_one_reply_on_stdout_and_rates_on_stderr(folder, model):
    result = run("chat", folder, "--prompt", "Hi", "--max-tokens", 12, "--temperature", 0, "--threads", 1)
    reply = model.chat("Hi", max_tokens=12, temperature=0)
    assert (result.stdout, len(reply)) == (reply + "\n", 12)
    assert result.stderr.count("tokens/s") == 2


def test_options_reach_the_sampler(faked):
    options = {"temperature": 0.2, "top_k": 9, "top_p": 0.9, "min_p": 0.4, "repetition_penalty": 1.2, "seed": 3}
    options |= {"max_tokens": 60}
    messages = [{"role": "system", "content": "Rules"}, {"role": "user", "content": "two\nlines"}]
    whole = faked(FakeDecoder()).chat(messages, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = run("chat", "m", "-p", "-", "--system", "Rules", "--stop", whole[50:55], *flags, input="two\nlines")
    assert result.stdout == whole[:50] + "\n"


def test_piped_lines_are_one_conversation_on_one_cache(folder, model):
    result = run("chat", folder, "-n", 5, "--temperature", 0, input="\ufeffone\r\n\ntwo")
    first, second = result.stdout.splitlines()
    turns = ("user", "one"), ("assistant", first), ("user", "two")
    messages = [{"role": role, "content": content} for role, content in turns]
    assert (first, second) == tuple(model.chat(each, max_tokens=5, temperature=0) for each in ("one", messages))
    assert f"after {len(model.tokenize(messages[:1])) + 4} cached" in result.stderr


@pytest.mark.parametrize("locale", ["ascii", "cp1252", "utf-8"])
def test_utf8_is_understood_in_every_locale(locale, faked):
    for options in [], ["-p", "-"], ["-p", "é中".encode().decode("ascii", "surrogateescape")]:
        faked(decoder := FakeDecoder(b""))
        CliRunner(charset=locale).invoke(main, ["chat", "m", "--raw", *options], input="é中".encode())
        assert decoder.fed == [list("é中".encode())]


def test_other_piped_text_is_in_the_locales_encoding(faked):
    faked(decoder := FakeDecoder(b""))
    CliRunner(charset="cp1252").invoke(main, ["chat", "m", "--raw"], input=b"\xe9")
    assert decoder.fed == [list("é".encode())]
    assert "not UTF-8 text: it has the byte 0xe9" in run("chat", "m", input=b"\xe9\n", exit_code=1).stderr


def test_control_characters_are_harmless(faked):
    faked(FakeDecoder("a\x1b[2J\x9b\r\x07\u202e\tb\né".encode()))
    assert run("chat", "m", "-p", "x").stdout == "a\\x1b[2J\\x9b\\r\\x07\\u202e\tb\né\n"


def test_text_is_continued_without_a_template(faked):
    faked(decoder := FakeDecoder(b"ok"), chat_template=None)
    assert "no chat template" in run("chat", "m", "-p", "ab").stderr
    assert "--system needs" in run("chat", "m", "-p", "ab", "--system", "s", exit_code=1).stderr
    faked(decoder)
    run("chat", "m", "-p", "cd", "--raw")
    assert [ids for ids in decoder.fed if len(ids) > 1] == [list(b"ab"), list(b"cd")]


def test_full_context_is_reported(faked):
    faked(FakeDecoder(context=40))
    stderr = run("chat", "m", input="a\nb\n").stderr
    assert "cut short" in stderr and "forgetting the oldest 1" in stderr
    assert "69 tokens, but the context holds 40" in run("chat", "m", "-p", "x" * 50, exit_code=1).stderr


def test_interrupted_single_reply_has_a_shells_status(faked):
    faked(decoder := FakeDecoder(b"abcdef"))
    decoder.interrupt_in = 4
    assert run("chat", "m", "--raw", "-p", "x", exit_code=130).stdout == "abc\n"


@pytest.mark.parametrize("option", ["--top-p=2", "--temperature=-1", "--temperature=nan", "--stop=", "--context=0"])
def test_wrong_options_are_found_before_loading(option):
    assert option.split("=")[0] in run("chat", "absent", option, exit_code=2).stderr


def test_saved_model_says_what_the_quantized_one_does(folder, tmp_path):
    quantized = opsmith.llm.load(folder, quantize="q8_0")
    quantized.save(tmp_path / "api.gguf")
    run("convert", folder, tmp_path / "cli.gguf", "--quantize", "q8_0")
    assert (tmp_path / "api.gguf").read_bytes() == (tmp_path / "cli.gguf").read_bytes()
    result = run("chat", tmp_path / "cli.gguf", "-p", "Hi", "-n", 8, "--temperature", 0)
    assert result.stdout == quantized.chat("Hi", max_tokens=8, temperature=0) + "\n"


def test_bench_gives_both_rates(folder, command):
    report = json.loads(command(f"bench {folder} --prompt-tokens 9 --max-tokens 3 --seconds 0.01 --json").stdout)
    assert (report["prompt_tokens"], report["decoded_tokens"]) == (9, 3)
    assert min(report["prefill_tokens_per_second"], report["decode_tokens_per_second"]) > 0
    assert "tokens/s, for 10 tokens" in command(f"bench {folder} --context 20 --seconds 0.01").stdout
    assert "30 + 10 tokens" in command(f"bench {folder} --context 20 --prompt-tokens 30", exit_code=1).stderr
    assert "for language models" in command("bench double.onnx --max-tokens 3", exit_code=2).stderr
    assert "Hugging Face" not in command("bench absent/model.onnx", exit_code=1).stderr


@contextmanager
def started(folder, *options, **streams):
    command = [sys.executable, "-m", "opsmith", "chat", folder, "--temperature=0", "--threads=1", *options]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit its being ignored
    with subprocess.Popen(command, **streams) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            yield process
        finally:
            process.kill()


def read_until(descriptor, enough):
    seen = b""
    while not enough(seen):
        assert select.select([descriptor], [], [], 120)[0], seen
        seen += os.read(descriptor, 4096)
    return seen


@posix
def test_ctrl_c_ends_the_reply_and_not_the_conversation(folder, model):
    import fcntl
    import termios

    ours, theirs = os.openpty()
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    control = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with started(folder, **terminal, **control) as process:
        os.close(theirs)
        read_until(ours, lambda seen: seen.endswith(b"> "))
        for question in b"one\n", b"two\n":
            os.write(ours, question)
            read_until(ours, lambda seen: len(seen) > 60)
            os.write(ours, b"\x03")
            seen = read_until(ours, lambda seen: seen.endswith(b"> "))
            assert b"interrupted" in seen and b"Traceback" not in seen
        assert b"cached" in seen
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    os.close(ours)


@posix
def test_closed_output_ends_it_quietly(folder, model):
    with started(folder, "-p", "Hi", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(3)
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (1, b"")
