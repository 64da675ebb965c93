"""SubRip and WebVTT subtitles, by webvtt-py. A file is a document, and a cue a sentence."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, pairwise

import webvtt
from webvtt.errors import MalformedFileError

from ...errors import LdangramError
from ...limits import MAX_LINE_CHARACTERS
from ..symbols import Label
from .files import BadLine, TextFile
from .formats import unescaped
from .records import Parsing, Record, bad_record

_TIMING = re.compile(r"\s*+\d[\d:.,\s]*+-+>")
_WORD_TIME = re.compile(r"<[\d:]++\.\d{3}>")
_PLACEMENT = re.compile(r"\{\\[^{}]*+\}")  # such as {\an8}, which SubRip borrows from SSA
_NEW_SPEAKER = re.compile(r"(?:[-–—]|>>)(?![-\d])\s*+")


def _whole(file: TextFile) -> list[str]:
    lines, size = [], 0
    for _, line in file.lines():
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_LINE_CHARACTERS:
            raise LdangramError(f"{file.name} is too long for subtitles; give each its own file")
    return list(dropwhile(lambda line: not line.strip(), lines))


def _cues(lines: list[str], name: str) -> list[str]:
    """The cues' texts. The library passes over a malformed cue in silence, so they are counted."""
    format = "vtt" if lines[0].startswith("WEBVTT") else "srt"
    try:
        cues = webvtt.from_buffer([lines[0].strip(), *lines[1:], ""], format).captions
    except MalformedFileError:
        raise BadLine(f"{name} opens with neither WEBVTT nor a numbered cue; repair it") from None
    timed = sum(bool(_TIMING.match(line) and after.strip()) for line, after in pairwise(lines))
    if len(cues) < timed:
        raise BadLine(f"{name}: a cue's number or times cannot be read; repair it")
    return [cue.text for cue in cues]


def _sentences(cues: Iterable[str], is_rolling: bool) -> Iterator[str]:
    previous = ""
    for cue in cues:
        turns: list[list[str]] = [[]]
        for marked in cue.split("\n"):
            line = unescaped(_PLACEMENT.sub("", marked)).strip()
            if line and not (is_rolling and line == previous):
                if mark := _NEW_SPEAKER.match(line):
                    turns.append([])
                turns[-1].append(line[mark.end() if mark else 0 :])
                previous = line
        yield from filter(None, map(" ".join, turns))


def subtitles(file: TextFile, parsing: Parsing) -> Iterator[Record]:
    if not (lines := _whole(file)):
        return
    label = Label(file.name, file.line - 1)
    try:
        # Automatic captions, which time each word, show every line in two or three cues.
        is_rolling = any(map(_WORD_TIME.search, lines))
        text = "\n".join(_sentences(_cues(lines, file.name), is_rolling))
        parsing.check(text, file.name)
    except BadLine as fault:
        yield bad_record(fault, label.line, label.id)
        return
    # Prose needs a blank line to be sure of a sentence's end.
    is_prose = parsing.tokenizer.prose and parsing.options.documents != "lines"
    yield Record(text.replace("\n", "\n\n") if is_prose else text, label)
