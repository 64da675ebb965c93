#!/usr/bin/env python3
"""Decode with the Moses feature, on a synthetic phrase table, and time the C++ scorer.

The source language is the target with a prefix on each word. Each has three wrong translations.
"""

import math
import random
import re
import shutil
import tempfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import median

import click
import numpy as np
from measuring import EXISTING, ldangram, measure

import ldangram as library
from ldangram.packed.model import PackedModel
from ldangram.store.schema import Packed

_SCORE = Path(__file__).parents[2] / "integrations/cpp/score.cpp"
_AMBIGUOUS = "it was their most successful AMBIGUOUS ."
_MEANINGS = ("album", "season")
_SUBJECTS = (
    "the band went into the studio to record new songs .\nthe singer wrote the lyrics .",
    "the team won the league after a coach was hired .\nthe players scored forty goals .",
)
_SETTINGS = """
[input-factors]
0
[mapping]
0 T 0
[distortion-limit]
3
[feature]
UnknownWordPenalty
WordPenalty
Distortion
PhraseDictionaryMemory name=Table num-features=1 path={table} input-factor=0 output-factor=0
{feature} name=LM
[weight]
UnknownWordPenalty0= 1
WordPenalty0= -1
Distortion0= 0.5
Table= 1
LM= 1
"""

Documents = list[list[str]]


def source_of(words: list[str]) -> str:
    return " ".join(f"_{word}" for word in words)


def phrase_table(documents: Documents, vocabulary: list[str]) -> str:
    generator, pairs = random.Random(0), {("_AMBIGUOUS", meaning): 0.5 for meaning in _MEANINGS}
    for words in (sentence.split() for document in documents for sentence in document):
        for start, word in enumerate(words):
            if word != "AMBIGUOUS" and (f"_{word}", word) not in pairs:
                pairs |= {(f"_{word}", wrong): 0.001 for wrong in generator.sample(vocabulary, 3)}
                pairs[f"_{word}", word] = 0.9
            phrase = words[start : start + 3]
            if len(phrase) == 3 and generator.random() < 0.1 and "AMBIGUOUS" not in phrase:
                pairs[source_of(phrase), " ".join(phrase)] = 0.5
    return "".join(f"{source} ||| {target} ||| {p}\n" for (source, target), p in pairs.items())


@dataclass
class Moses:
    program: Path
    folder: Path

    def decode(
        self, documents: Documents, feature: str, threads: int = 1
    ) -> list[tuple[str, float]]:
        """Each sentence's translation, and the feature's value for it in log10."""
        settings, source, best = (self.folder / name for name in ("moses.ini", "source", "best"))
        starts = [sum(map(len, documents[:number])) for number in range(len(documents))]
        (self.folder / "starts").write_text("".join(f"{start}\n" for start in starts))
        source.write_text("".join(f"{source_of(s.split())}\n" for d in documents for s in d))
        settings.write_text(_SETTINGS.format(table=self.folder / "table", feature=feature))
        measure(
            self.program, "-f", settings, "-threads", threads, "-n-best-list", best, 1, stdin=source
        )
        decoded = re.findall(r"\|\|\| (.*?) +\|\|\|.* LM= (\S+)", best.read_text())
        return [(words, float(value) / math.log(10)) for words, value in decoded]


def largest_difference(
    model: library.Model, documents: Documents, decoded: list[tuple[str, float]], from_text: bool
) -> float:
    """From the decoding view's scores. The topics follow the output, or come `from_text`."""
    results, largest = iter(decoded), 0.0
    for document in documents:
        view = model.document().decoding_view()
        for sentence in document if from_text else ():
            view.commit(sentence)
        for _, (words, value) in zip(document, results, strict=False):
            largest = max(largest, abs(view.score(words) - value))
            if not from_text:
                view.commit(words)
    return largest


def as_packed(model: Path, packed: Path) -> Path:
    """A copy of the folder `model` with the rounded values of `packed`, for KenLM to share."""
    copy, stored = shutil.copytree(model, packed.with_name("rounded")), PackedModel.open(packed)
    records, places, codebooks = stored.mapped(Packed.records, Packed.bit_fields, Packed.codebooks)
    eight_bytes = np.ndarray(len(records) - 7, "<i8", records, strides=(1,))
    for field, (name, column) in enumerate((("entries", "values"), ("histories", "backoffs")), 1):
        table = np.load(copy / f"baseline/{name}.npy", mmap_mode="r+")
        for n in range(stored.order - (column == "backoffs")):
            first, stride, width, book = places[n, field]
            bits = first + stride * np.arange(stored.sizes[n])
            codes = eight_bytes[bits // 8] >> bits % 8 & (1 << width) - 1
            table[column][stored.layout.starts[n] :][: len(codes)] = codebooks[book + codes]
        table.flush()
    return copy


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("program", type=EXISTING)
@click.argument("plain", type=EXISTING)
@click.argument("with_topics", type=EXISTING)
@click.argument("text", type=EXISTING)
def decode(program: Path, plain: Path, with_topics: Path, text: Path) -> None:
    """PROGRAM is a Moses with the feature. The models are folders, with 1 topic and more."""
    usable = re.compile(r"[\w ,.'-]{20,150}").fullmatch
    blocks = text.read_text("utf-8").split("\n\n")[:30]
    documents = [lines for block in blocks if (lines := [*filter(usable, block.split("\n"))][:10])]
    subjects = [[*subject.split("\n"), _AMBIGUOUS] for subject in _SUBJECTS]
    with tempfile.TemporaryDirectory() as name:
        folder, moses = Path(name), Moses(program.resolve(), Path(name))
        one, many = library.pack(plain, folder / "one"), library.pack(with_topics, folder / "many")
        model = library.load(many)
        vocabulary = [word for word in model.words[100:5000] if word.isalpha()]
        (folder / "table").write_text(phrase_table(documents + subjects, vocabulary))
        (folder / "given").write_text("\n\n".join(map("\n".join, documents)))
        feature = f"LdangramLM path={many} boundaries={folder}/starts"
        for from_text in (False, True):
            line = feature + f" text={folder}/given" * from_text
            decoded, threaded = (moses.decode(documents, line, threads) for threads in (1, 4))
            origin = "a text" if from_text else "the output"
            click.echo(
                f"topics from {origin}: {len(decoded)} sentences differ "
                f"by {largest_difference(model, documents, decoded, from_text):.1e} at most; "
                f"four threads give {'the same' if decoded == threaded else 'ANOTHER result'}"
            )
        ours = moses.decode(documents, f"LdangramLM path={one}")
        for name, source in (("rounded alike", as_packed(plain, one)), ("exact", plain)):
            ldangram("export", "arpa", source, "-o", folder / "arpa", "--force")
            theirs = moses.decode(documents, f"KENLM path={folder}/arpa factor=0")
            same = sum(a == b for (a, _), (b, _) in zip(ours, theirs, strict=True))
            wrong = sum(a != s for (a, _), s in zip(theirs, chain(*documents), strict=True))
            click.echo(f"one topic: {same} of {len(ours)} as KENLM's, {name}; {wrong} have errors")
        for line in (f"LdangramLM path={one}", feature):
            click.echo([words for words, _ in moses.decode(subjects, line)[2::3]])


@main.command()
@click.argument("plain", type=EXISTING)
@click.argument("with_topics", type=EXISTING)
@click.argument("text", type=EXISTING)
@click.option("--repeats", default=5)
def speed(plain: Path, with_topics: Path, text: Path, repeats: int) -> None:
    """The time of score.cpp over that of KenLM's `query` on a quantised trie."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure("g++", "-std=c++17", "-O2", _SCORE, "-o", folder / "score")
        ldangram("export", "arpa", plain, "-o", folder / "arpa")
        measure(
            "build_binary", "-q", 8, "-b", 8, "-a", 22, "trie", folder / "arpa", folder / "trie"
        )
        (folder / "lines").write_text(re.sub("\n+", "\n", text.read_text("utf-8")), "utf-8")
        for model in (plain, with_topics):
            packed, ours, peers = library.pack(model, folder / "packed", force=True), [], []
            for _ in range(repeats):
                ours.append(measure(folder / "score", packed, stdin=text))
                peers.append(
                    measure("query", "-v", "sentence", folder / "trie", stdin=folder / "lines")
                )
            for clock, column in (("CPU", "cpu_seconds"), ("wall", "seconds")):
                own, peer = ([getattr(run, column) for run in runs] for runs in (ours, peers))
                ratios = [a / b for a, b in zip(own, peer, strict=True)]
                click.echo(
                    f"{model}, {clock}: {median(ratios):.2f} ({min(ratios):.2f} to "
                    f"{max(ratios):.2f}); medians of {median(own):.2f} s and {median(peer):.2f} s"
                )


if __name__ == "__main__":
    main()
