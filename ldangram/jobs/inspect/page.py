"""The parts of a web page that has no scripts and nothing to fetch."""

import html
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# Control characters, and those that would reorder the text around them.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def escape(text: str) -> str:
    return html.escape(_UNSEEN.sub(lambda match: f"⟨U+{ord(match[0]):04X}⟩", text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Each of `rows` is cells of HTML."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in ([head], *rows) if any(row))
    return f"<table>{body}</table>"


def cell(text: str, kind: str = "number") -> str:
    return f'<td class="{kind}">{escape(text)}</td>'


def bar_cell(text: str, fraction: float) -> str:
    bar = f'<span class="bar" style="width:{fraction:.1%}"></span>'
    return f'<td class="number bars">{text}{bar}</td>'


def page(title: str, sections: Iterable[str]) -> bytes:
    """`title` is text, and `sections` are HTML."""
    style = files(__package__).joinpath("report.css").read_text()
    head = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)} · ldangram</title><style>{style}</style><h1>{escape(title)}</h1>"
    )
    return "\n".join((head, *sections, "</html>\n")).encode(errors="replace")
