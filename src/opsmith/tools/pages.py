"""What every HTML report shares: it is one file that fetches nothing, and text from a model stays text."""

import base64
import hashlib
import html
from pathlib import Path

from opsmith.files import writing


def visible(text: str) -> str:
    """With control characters and direction overrides written as Python would."""
    return text if text.isprintable() else "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def escaped(text: str) -> str:
    return html.escape(visible(text))


def document(title: str, style: str, body: str, script: str = "") -> str:
    """`title` is plain text. The browser is told to run no script but this one, and to fetch nothing."""
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    if script:
        policy += f"; script-src 'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
        body += f'\n<script type="module">{script}</script>'
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width"><title>{escaped(title)}</title>\n'
        f"<style>{style}</style></head>\n<body>{body}\n</body></html>\n"
    )


def write(path: Path, page: str) -> None:
    with writing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
