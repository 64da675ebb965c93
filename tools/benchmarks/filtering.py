#!/usr/bin/env python3
"""The filter on synthetic junk beside a KenLM cutoff, and the selection of a domain."""

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import prose
from junk import KINDS, Maker, Text, read_documents
from measuring import EXISTING, measure
from measuring import ldangram as command

import ldangram
from ldangram.text.tokenize.tokenizer import Tokenizer

_GOOD, _SAMPLE, _JUNK = 600, 600, 200
_FILM_SHARE, _SAMPLE_WORDS = 1 / 150, 20_000


@click.group()
def main() -> None:
    """Each command prints a table."""


def _kenlm_perplexities(peer: Any, texts: list[Text]) -> Any:
    return np.array(
        [
            -sum(peer.score(" ".join(words)) for words in text)
            / sum(len(words) + 1 for words in text)
            for text in texts
        ]
    )


@main.command()
@click.argument("models", nargs=-1, required=True, type=EXISTING)
@click.option("--text", type=EXISTING, required=True, help="Held-out documents.")
@click.option("--kenlm", "binary", type=EXISTING, required=True, help="KenLM's own model.")
@click.option("--other", type=EXISTING, multiple=True, help="More passages, in raw JSON Lines.")
def junk(models: tuple[Path, ...], text: Path, binary: Path, other: tuple[Path, ...]) -> None:
    """The share of each kind that the default filter keeps. The first of MODELS is of words.

    Half of the documents give the sample for --like, and the other half all that is judged.
    """
    import kenlm

    loaded, documents = list(map(ldangram.load, models)), read_documents(text)
    sampler, maker = (Maker(documents[half::2], loaded[0], seed=half) for half in (0, 1))
    sample = [sampler.good() for _ in range(_SAMPLE)]
    kinds = {"good": [maker.good() for _ in range(_GOOD)]}
    kinds |= {kind: [getattr(maker, kind)() for _ in range(_JUNK)] for kind in KINDS}
    lines = Tokenizer(prose=True, lowercase=True).lines
    for path in other:
        records = map(json.loads, path.read_text().splitlines())
        kinds[path.stem] = [list(map(str.split, lines(r["text"]).splitlines())) for r in records]
    columns = []
    for model in loaded:
        cutoffs = ldangram.calibrate(model, sample)
        verdicts = (ldangram.judge(model, texts, cutoffs) for texts in kinds.values())
        columns.append([np.mean([v.reason is None for v in stream]) for stream in verdicts])
    peer = kenlm.Model(str(binary))
    perplexities = [_kenlm_perplexities(peer, texts) for texts in kinds.values()]
    limit = np.quantile(perplexities[0], columns[0][0])
    columns.append([np.mean(values <= limit) for values in perplexities])
    names = ["kept", *(path.name for path in models), "KenLM"]
    click.echo(f"| {' | '.join(names)} |\n" + "|---" * len(names) + "|")
    for kind, *shares in zip(kinds, *columns, strict=True):
        click.echo(f"| {kind.replace('_', ' ')} | {' | '.join(f'{s:.1%}' for s in shares)} |")


def _is_on_film(document: Text) -> bool:
    return sum(words.count("film") for words in document) > _FILM_SHARE * sum(map(len, document))


def _starts(documents: list[Text], words: int) -> list[Text]:
    """The first few sentences of each, to about `words` in all."""
    sizes = np.cumsum([sum(map(len, document[:20])) for document in documents])
    return [document[:20] for document in documents[: sizes.searchsorted(words) + 1]]


@main.command()
@click.argument("corpus", type=EXISTING)
def domain(corpus: Path) -> None:
    """Select the articles on film from CORPUS, by a sample of others that is held out."""
    documents = read_documents(corpus)
    random.Random(0).shuffle(documents)
    films = list(filter(_is_on_film, documents))
    sample = _starts(films, _SAMPLE_WORDS)
    held_out = films[len(sample) : len(sample) + 30]
    used = set(map(id, films[: len(sample) + len(held_out)]))
    pool = [document for document in documents if id(document) not in used]
    wanted = sum(map(_is_on_film, pool))
    click.echo(f"{wanted} of {len(pool):,} articles are on film\n")
    click.echo("| selection | precision | words | perplexity |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch)
        (folder / "pool").write_text(
            "".join("\n".join([*map(" ".join, text), "\n"]) for text in pool)
        )
        words = ldangram.train(folder / "pool", folder / "all", topics=1, order=1, min_count=5)

        def report(name: str, chosen: list[Text]) -> None:
            model = ldangram.train(chosen, folder / "selected", topics=1, vocab=words, force=True)
            precision, size = (
                np.mean(list(map(_is_on_film, chosen))),
                sum(len(w) for d in chosen for w in d),
            )
            perplexity = ldangram.load(model).evaluate(held_out).perplexity
            click.echo(f"| {name} | {precision:.0%} | {size:,} | {perplexity:.1f} |")

        in_domain = ldangram.train(sample, folder / "own", topics=1, min_count=2)
        general = ldangram.train(
            _starts(pool, _SAMPLE_WORDS), folder / "general", topics=1, vocab=in_domain
        )
        models = ldangram.load(in_domain), ldangram.load(general)
        ldangram.filter_corpus(
            models[0], folder / "pool", folder / "kept", against=models[1], keep=wanted / len(pool)
        )
        chosen = read_documents(folder / "kept")
        report("`--against`", chosen)
        sizes = np.cumsum([sum(map(len, document)) for document in pool])
        report("at random", pool[: sizes.searchsorted(sum(len(w) for d in chosen for w in d)) + 1])


@main.command()
@click.argument("model", type=EXISTING)
@click.option("--kenlm", "binary", type=EXISTING, required=True, help="KenLM's own model.")
@click.option("--sample", type=EXISTING, required=True, help="Raw prose, in JSON Lines.")
@click.option("--like", type=EXISTING, required=True, help="Held-out documents.")
@click.option("--words", default=25e6, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def speed(model: Path, binary: Path, sample: Path, like: Path, words: float, repeats: int) -> None:
    """Wall time on raw JSON Lines, beside one loop of KenLM's that only finds perplexities."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        raw, _ = prose.repeated(sample, words, Path(folder))
        options = (
            "--like",
            like,
            "--tokenize",
            "--lowercase",
            "-o",
            Path(folder, "kept"),
            "--force",
        )
        command("filter", model, sample, *options)  # Kernels compile.
        loop = (sys.executable, prose.__file__, "kenlm-loop", binary, raw)
        pairs = [(command("filter", model, raw, *options), measure(*loop)) for _ in range(repeats)]
    for name, clock in (("wall time", "seconds"), ("CPU time", "cpu_seconds")):
        ours, peer = ([getattr(run, clock) for run in runs] for runs in zip(*pairs, strict=True))
        click.echo(prose.ratio_row(f"`filter` ÷ KenLM's loop, {name}", ours, peer))


if __name__ == "__main__":
    main()
