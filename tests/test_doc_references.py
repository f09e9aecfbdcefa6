"""What the docs point at exists: pages, headings, files, commands and options."""

import re
import shlex
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from opsmith.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def links(page):
    """The file and the anchor of each link or picture that stays in the repository."""
    for span in spans(page):
        if span.type in ("link_open", "image"):
            address = urlsplit(span.attrs.get("href") or span.attrs["src"])
            if not address.scheme:
                yield (page.parent / unquote(address.path)).resolve() if address.path else page, address.fragment


def anchors(page):
    """The headings' anchors, as GitHub makes them."""
    seen = Counter()
    for position, block in enumerate(blocks(page)):
        if block.type == "heading_open":
            title = "".join(span.content for span in blocks(page)[position + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


def calls(page):
    """The words after `opsmith` in each call of it that the page shows, in a block or in a sentence."""
    lines = [span.content for span in spans(page) if span.type == "code_inline"]
    for block in blocks(page):
        if block.type == "fence" and block.info in ("sh", "bash", "text"):
            lines += block.content.replace("\\\n", " ").splitlines()
    for line in lines:
        if call := re.match(r"(?:\w+=\S* )*opsmith (.+)", line):
            yield shlex.split(call[1], comments=True)


def unknown_words(words):
    """Those that stand where a command or an option must, and are neither."""
    command, words = main, list(words)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name = words.pop(0)
        command = command.get_command(click.Context(command), name)
        if command is None:
            return [] if name.isupper() else [name]  # a capital word stands for any
    known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    return [
        word
        for word in words
        if re.match(r"--?[a-z]", word) and word not in {*known, "--plugin", "--help", "--version"}
    ]


@each_page
def test_links_resolve(page):
    assert broken_links(page) == []


@each_page
def test_commands_and_options_exist(page):
    assert [(call, unknown_words(call)) for call in calls(page) if unknown_words(call)] == []


@each_page
def test_named_files_exist(page):
    named = [span.content for span in spans(page) if span.type == "code_inline"]
    paths = [
        path for text in named for path in re.findall(r"(?<![\w/.])(?:benchmarks|examples|src|tests)/[\w/.]*", text)
    ]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in PAGES if page not in linked | {ROOT / "README.md"}] == []


def test_faults_are_found(tmp_path):
    page = tmp_path.resolve() / "page.md"
    page.write_text(
        "# `A` b, c\n# Twice\n# Twice\n"
        "[a](#a-b-c) [b](page.md#twice-1) [c](#twice-2) ![d](lost.png) `[e](code.md)` `opsmith op chek`\n"
        "```sh\n# Comment\nA=1 opsmith run m.onnx -i x.npy \\\n  --inptu y  # --other\n```\n[f](#comment)\n",
        encoding="utf-8",
    )
    assert broken_links(page) == ["page.md#twice-2", "lost.png#", "page.md#comment"]
    assert [unknown_words(call) for call in calls(page)] == [["chek"], ["--inptu"]]
