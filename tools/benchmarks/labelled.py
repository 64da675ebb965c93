"""Crawled documents that people have labelled, split for choosing settings and for reporting.

docs/filtering.md credits each set, and says where it is published.
"""

import csv
import json
import random
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from xopen import xopen

LIKE = 250  # documents, or as many as can be spared
_SWEDISH_HELD_OUT = 1000


class Draw(NamedTuple):
    like: list[str]
    unlike: list[str]
    good: list[str]  # The pool is these and `junk`.
    junk: list[str]


class Labelled(NamedTuple):
    training: list[str]
    good: list[str]
    junk: list[str]

    def draw(self, seed: int, junk_documents: int, choosing: bool) -> Draw:
        """While `choosing`, all is from the even half. Otherwise the pool is from the odd one.

        The samples then come from the even half, and from the odd one only when that runs out.
        """
        parts = []
        for texts, wanted in ((self.good, LIKE), (self.junk, junk_documents)):
            even, odd = (random.Random(seed).sample(h, len(h)) for h in (texts[::2], texts[1::2]))
            spare = len(even) * 3 // 5 if choosing else len(even) + len(odd) * 3 // 5
            if texts is self.good and not choosing:
                spare = len(even)
            count = min(wanted, spare)
            pool = even[count:] if choosing else odd[max(0, count - len(even)) :]
            parts.append(((even + odd)[:count], pool))
        (like, good), (unlike, junk) = parts
        return Draw(like, unlike, good, junk)


def _shuffled(texts: list[str]) -> list[str]:
    return random.Random(0).sample(texts, len(texts))


def _corrected(path: Path) -> str:
    root = ElementTree.parse(path).getroot()
    for original in root.iterfind(".//{*}original"):
        original.clear()
    return "\n".join(" ".join(" ".join(s.itertext()).split()) for s in root.iterfind(".//{*}s"))


def icelandic(tq_is: Path, error_corpus: Path) -> Labelled:
    """From tq-is.jsonl, and the Icelandic Error Corpus's folder `data`."""
    records = list(map(json.loads, tq_is.read_bytes().splitlines()))
    good, junk = ([r["text"] for r in records if r["label"] == label] for label in (1, 0))
    paths = [p for part in ("onlineNews", "wikipedia") for p in (error_corpus / part).glob("*.xml")]
    return Labelled(list(map(_corrected, sorted(paths))), _shuffled(good), _shuffled(junk))


def swedish(folder: Path) -> Labelled:
    """From TurkuNLP's dev.tsv.gz and test.tsv.gz. The register MT is junk."""
    good: list[str] = []
    junk: list[str] = []
    for name in ("dev", "test"):
        with xopen(folder / f"{name}.tsv.gz", encoding="utf-8") as file:
            for registers, _, text in (line.rstrip("\n").partition("\t") for line in file):
                (junk if "MT" in registers.split() else good).append(text)
    good = _shuffled(good)
    return Labelled(good[_SWEDISH_HELD_OUT:], good[:_SWEDISH_HELD_OUT], _shuffled(junk))


def hplt(folder: Path) -> Labelled:
    """From one language's batches. "Unnatural" is junk, and what has no label trains the model."""
    texts = Labelled([], [], [])
    for path in sorted(folder.glob("batch*.tsv")):
        with path.open(newline="", encoding="utf-8") as file:
            for _, unnatural, language, text, _ in list(csv.reader(file, delimiter="\t"))[1:]:
                kind = (
                    texts.junk if unnatural else texts.good if language == "1" else texts.training
                )
                kind.append(text.replace("\n..........\n", "\n"))
    return Labelled(texts.training, _shuffled(texts.good), _shuffled(texts.junk))
