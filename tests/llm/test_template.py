import os
import signal
import sys
import threading

import pytest

import opsmith
from opsmith.llm.template import Template, sandbox
from tests.llm.chatting import CHATML, FakeDecoder, fake_model, in_folder, write_byte_tokenizer

MESSAGES = [
    {"role": "system", "content": " Be <brief> & kind. "},
    {"role": "user", "content": "Héllo {{ 1 + 1 }} 😀\r\n"},
    {"role": "assistant", "content": "<think>hm</think>Hi"},
    {"role": "user", "content": "Again"},
]
ELABORATE = """{{- bos_token }}
{% set state = namespace(last=0) %}
{% for m in messages[::-1] %}
    {% if m.role == 'user' %}{% set state.last = loop.revindex0 %}{% break %}{% endif %}
{% endfor %}
{% if tools is not none or documents %}tools{% endif %}
{% if enable_thinking is defined and enable_thinking is false %}quick{% endif %}
{{ strftime_now('%Y') | length }} {{ missing }} {{ unk_token is defined }}
{% for m in messages %}
    {% if loop.index0 == state.last %}
        {{ m | tojson }} {{ m | tojson(indent=2) }}
        {% continue %}
    {% endif %}
    {% generation %}[{{ m['role'] | upper }}] {{ m.content.split('</think>')[-1] | trim }}{% endgeneration %}
    {{ m | tojson + eos_token }}
{% endfor %}
"""


@pytest.mark.parametrize("template", [CHATML, ELABORATE], ids=["chatml", "elaborate"])
def test_ids_are_those_of_transformers(template, tmp_path):
    transformers = pytest.importorskip("transformers")
    write_byte_tokenizer(tmp_path, chat_template=template)
    peer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    expected = peer.apply_chat_template(MESSAGES, add_generation_prompt=True, enable_thinking=False)["input_ids"]
    model = fake_model(in_folder(tmp_path), FakeDecoder())
    assert model.tokenize(MESSAGES, variables={"enable_thinking": False}) == expected


@pytest.fixture(scope="module")
def template():
    return Template("")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ ''.__class__.__mro__ }}", "SecurityError"),
        ("{{ raise_exception.__globals__.sys }}", "SecurityError"),
        ("{{ '{0.__class__.__name__}'.format(1) }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{% include 'secret.txt' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{{ range(10**9) | list }}", "Range too big"),
        ("{{ 'a' * 2000000 }}", "gives 2000000 characters"),
        ("\n{% if %}", "failed at line 2"),
        ("{{ raise_exception('roles must alternate') }}", "refuses these messages: roles must alternate"),
        pytest.param(
            "{{ 'a'.center(10**9) | length }}",
            "more than 512 MB",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory"),
        ),
    ],
)
def test_a_bad_template_is_an_error(source, message, template):
    template.source = source
    with pytest.raises(opsmith.Error, match=f"the chat template .*{message}"):
        template.render({"messages": []})


SLOW = "{% if slow %}{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}{% endif %}ok"


@pytest.mark.parametrize(
    "source", [SLOW, "{% if slow %}{{ (slow + 8) ** 99999999 > 0 }}{% endif %}ok"], ids=["loop", "power"]
)
def test_an_endless_template_is_stopped(source, monkeypatch):
    monkeypatch.setattr(sandbox, "SECONDS", 0.5)
    template = Template(source)
    with pytest.raises(opsmith.Error, match="was stopped"):
        template.render({"slow": 1})
    assert template.render({}) == "ok"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_it_survives_an_interruption():
    template = Template(SLOW)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            template.render({"slow": 1})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert template.render({}) == "ok"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_its_process_ends_with_it():
    template = Template("")
    pid = template._process.pid
    del template
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize("cause", ["frozen", "embedded", "absent", "failing"])
def test_without_a_process_it_is_still_sandboxed_and_says_so(cause, monkeypatch, tmp_path):
    change = {
        "frozen": (sys, "frozen", True),
        "embedded": (sys, "executable", None),
        "absent": (sys, "executable", str(tmp_path / "python")),
        "failing": (sandbox, "__file__", str(tmp_path / "zipped.py")),
    }
    monkeypatch.setattr(*change[cause], raising=False)
    template = Template("{{ x.__class__.__name__ if x else 'ok' }}")
    with pytest.warns(UserWarning, match="no limit on time or memory"):
        assert template.render({}) == "ok"
        with pytest.raises(opsmith.Error, match="SecurityError"):
            template.render({"x": 1})


def test_code_in_the_current_folder_is_not_imported(tmp_path, monkeypatch):
    for name in "jinja2", "json":
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert Template("{{ 1 + 1 }}").render({}) == "2"
