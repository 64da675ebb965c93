#!/usr/bin/env python3
"""The filter on labelled web text and synthetic junk beside its peers, its speed, and domains."""

import json
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import click
import labelled
import numpy as np
import prose
from junk import KINDS, Maker, Text, read_documents
from labelled import Draw, Labelled
from measuring import EXISTING, measure
from measuring import ldangram as command
from scipy.stats import mannwhitneyu

import ldangram
from ldangram import TextOptions
from ldangram.api.model import loaded_model

_GOOD, _SAMPLE, _JUNK = 600, 600, 200
_FILM_SHARE, _SAMPLE_WORDS = 1 / 150, 20_000
_DRAWS, _KEEP_GOOD = 5, 0.9
# fastText's input, its longest n-grams of those and of characters, its learning rate and epochs.
_FASTTEXT_GRID = [
    (kind, ngrams, characters, *schedule)
    for (kind, ngrams, characters), schedule in product(
        [*product(("words", "subwords"), (1, 2, 3), [0]), ("words", 1, 5)],
        ((0.1, 25), (0.5, 10), (0.5, 50), (1.0, 25)),
    )
]


@click.group()
def main() -> None:
    """Each command prints a table. KenLM's programs must be on the PATH."""


def _row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def _head(*cells: str) -> None:
    _row(*cells)
    click.echo("|---" * len(cells) + "|")


def _records(texts: Sequence[str]) -> list[dict[str, str]]:
    return [{"text": text} for text in texts]


def _write(path: Path, texts: Sequence[str]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in _records(texts)))
    return path


def _kenlm_costs(peer: Any, texts: Sequence[Sequence[str]]) -> list[float]:
    """Each text is its sentences."""
    return [
        -sum(map(peer.score, text)) / max(1, sum(len(line.split()) + 1 for line in text))
        for text in texts
    ]


class _Models:
    """Our model of a set's training text, and KenLM's trigram of the same tokens."""

    def __init__(self, texts: list[str], folder: Path, subwords: int | None, lower: bool) -> None:
        import kenlm

        self.binary = folder.with_suffix(".bin")
        if not folder.exists():
            options = TextOptions(tokenize=lower, lowercase=lower)
            ldangram.train(_records(texts), folder, subwords=subwords, options=options)
        self.ours, self._sentences = ldangram.load(folder), dict[str, list[str]]()
        if not self.binary.exists():
            text, arpa = folder.with_suffix(".txt"), folder.with_suffix(".arpa")
            text.write_text("".join(f"{line}\n" for t in texts for line in self.sentences(t)))
            measure("lmplz", "-o", 3, "-S", "1G", "--skip_symbols", "--arpa", arpa, stdin=text)
            measure("build_binary", arpa, self.binary)
        self.kenlm = kenlm.Model(str(self.binary))

    def sentences(self, text: str) -> list[str]:
        if text not in self._sentences:
            lines = loaded_model(self.ours).encoder.tokenizer.lines(text).split("\n")
            self._sentences[text] = list(filter(str.strip, lines))
        return self._sentences[text]


def _figures(draw: Draw, scores: Any) -> list[float]:
    """AUC, the share of junk kept with 90% of the good text, and of each that 0 keeps."""
    good, junk = np.split(np.array(scores), [len(draw.good)])
    auc = mannwhitneyu(junk, good).statistic / len(junk) / len(good)
    limit = np.quantile(good, _KEEP_GOOD)
    return [auc, np.mean(junk <= limit), (good <= 0).mean(), (junk <= 0).mean()]


def _ours(models: _Models, draw: Draw) -> list[float]:
    unlike = _records(draw.unlike) or None
    cutoffs = ldangram.calibrate(models.ours, _records(draw.like), unlike=unlike, threads=1)
    verdicts = ldangram.judge(models.ours, _records(draw.good + draw.junk), cutoffs, threads=1)
    return _figures(draw, [verdict.junk_score for verdict in verdicts])


def _kenlm(models: _Models, draw: Draw) -> list[float]:
    texts = list(map(models.sentences, draw.good + draw.junk))
    return _figures(draw, _kenlm_costs(models.kenlm, texts))[:2]


def _fasttext(models: dict[str, _Models], settings: tuple, draw: Draw) -> list[float]:
    """From the same two samples as ours, with the junk repeated to as many as the good."""
    import fasttext  # type: ignore[import-not-found]

    kind, ngrams, characters, rate, epochs = settings
    like, unlike, pool = (
        [" ".join(models[kind].sentences(text)) for text in texts]
        for texts in (draw.like, draw.unlike, draw.good + draw.junk)
    )
    lines = [f"__label__good {text}\n" for text in like]
    lines += [f"__label__junk {t}\n" for t in islice(cycle(unlike), max(len(like), len(unlike)))]
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(random.Random(0).sample(lines, len(lines)))
        file.flush()
        # With ten threads or fewer, fastText 0.9.2 leaves some of its matrix unset.
        sizes = {"wordNgrams": ngrams, "minn": min(characters, 3), "maxn": characters}
        peer = fasttext.train_supervised(
            file.name, lr=rate, epoch=epochs, dim=16, bucket=1 << 20, thread=12, verbose=0, **sizes
        )
    outputs = peer.get_output_matrix()  # Its probabilities round to ties, so take the margins.
    junk = peer.labels.index("__label__junk")
    margins = [
        peer.get_sentence_vector(text) @ (outputs[junk] - outputs[1 - junk]) for text in pool
    ]
    return _figures(draw, margins)[:2]


def _sets(
    icelandic: tuple[Path, Path] | None,
    swedish: Path | None,
    hplt: tuple[Path, ...],
    wikipedia: Path | None,
) -> Iterator[tuple[str, Labelled]]:
    if icelandic:
        yield "Icelandic", labelled.icelandic(*icelandic)
    if swedish:
        yield "Swedish", labelled.swedish(swedish)
    for folder in hplt:
        texts = labelled.hplt(folder)
        if wikipedia and folder.name.startswith("eng"):
            texts = texts._replace(training=wikipedia.read_text().split("\n\n"))
        yield folder.name, texts


@main.command()
@click.argument("work", type=click.Path(path_type=Path))
@click.option("--icelandic", nargs=2, type=EXISTING, help="tq-is.jsonl, and the error corpus.")
@click.option("--swedish", type=EXISTING, help="The folder of dev.tsv.gz and test.tsv.gz.")
@click.option("--hplt", type=EXISTING, multiple=True, help="A language's folder of batches.")
@click.option("--wikipedia", type=EXISTING, help="The training text for HPLT's English.")
@click.option("--subwords", default=8000, show_default=True)
@click.option("--lowercase", is_flag=True, help="Tokenise and lower the text of subwords too.")
@click.option("--junk", "sizes", type=int, multiple=True, default=(0, 20, 50, 150))
@click.option("--fasttext", "chosen", type=int, multiple=True, help="A row of its grid to run.")
@click.option("--only-fasttext", is_flag=True, help="Without --fasttext, all of its grid.")
@click.option("--choosing", is_flag=True, help="Use the halves on which settings are chosen.")
def web(
    work: Path,
    subwords: int,
    lowercase: bool,
    sizes: tuple[int, ...],
    chosen: tuple[int, ...],
    only_fasttext: bool,
    choosing: bool,
    **paths: Any,
) -> None:
    """Means of five draws on crawled text that people have labelled. Models are kept in WORK."""
    work.mkdir(exist_ok=True)
    _head("set", "junk given", "filter", "AUC", "junk kept at 90%", "good kept", "junk kept")
    for name, texts in _sets(**paths):
        lower = lowercase or bool(paths["wikipedia"] and name.startswith("eng"))
        pieces = work / f"{name}-{subwords}{'' if lower else '-cased'}"
        models = {
            "subwords": _Models(texts.training, pieces, subwords, lower),
            "words": _Models(texts.training, work / f"{name}-words", None, True),
        }
        for size in sizes:
            draws = [texts.draw(seed, size, choosing) for seed in range(_DRAWS)]
            ways: dict[str, tuple] = {}
            for kind in () if only_fasttext else models:
                ways[f"ours, {kind}"] = _ours, models[kind]
                ways |= {} if size else {f"KenLM, {kind}": (_kenlm, models[kind])}
            for row in chosen or range(len(_FASTTEXT_GRID) * only_fasttext):
                settings = _FASTTEXT_GRID[row]
                ways |= (
                    {f"fastText {row}: {settings}": (_fasttext, models, settings)} if size else {}
                )
            for way, (run, *arguments) in ways.items():
                auc, *shares = np.mean([run(*arguments, draw) for draw in draws], axis=0)
                _row(name, len(draws[0].unlike), way, f"{auc:.3f}", *(f"{s:.1%}" for s in shares))


@main.command()
@click.argument("models", nargs=-1, required=True, type=EXISTING)
@click.option("--text", type=EXISTING, required=True, help="Held-out documents.")
@click.option("--kenlm", "binary", type=EXISTING, required=True, help="KenLM's own model.")
def junk(models: tuple[Path, ...], text: Path, binary: Path) -> None:
    """The share of synthetic junk that --like alone keeps. The first of MODELS is of words.

    Half of the documents give the sample for --like, and the other half all that is judged.
    """
    import kenlm

    loaded, documents = list(map(ldangram.load, models)), read_documents(text)
    sampler, maker = (Maker(documents[half::2], loaded[0], seed=half) for half in (0, 1))
    sample = [sampler.good() for _ in range(_SAMPLE)]
    kinds = {"good": [maker.good() for _ in range(_GOOD)]}
    kinds |= {kind: [getattr(maker, kind)() for _ in range(_JUNK)] for kind in KINDS}
    columns = []
    for model in loaded:
        cutoffs = ldangram.calibrate(model, sample)
        verdicts = (ldangram.judge(model, texts, cutoffs) for texts in kinds.values())
        columns.append([np.mean([v.reason is None for v in stream]) for stream in verdicts])
    peer = kenlm.Model(str(binary))
    costs = [_kenlm_costs(peer, [list(map(" ".join, t)) for t in ts]) for ts in kinds.values()]
    limit = np.quantile(costs[0], columns[0][0])
    columns.append([np.mean(values <= limit) for values in costs])
    _head("kept", *(path.name for path in models), "KenLM")
    for kind, *shares in zip(kinds, *columns, strict=True):
        _row(kind.replace("_", " "), *(f"{share:.1%}" for share in shares))


@main.command()
@click.argument("model", type=EXISTING)
@click.option("--like", type=EXISTING, required=True, help="Held-out text of the model's kind.")
@click.option("--articles", type=EXISTING, required=True, help="Scrapinghub's ground-truth.json.")
def mismatch(model: Path, like: Path, articles: Path) -> None:
    """Good web pages that are kept, when --like is another kind of text and when it is theirs."""
    loaded, options = ldangram.load(model), TextOptions(tokenize=True, lowercase=True)
    pages = _records([page["articleBody"] for page in json.loads(articles.read_bytes()).values()])
    _head("`--like`", "pages kept")
    for name, sample in ((like.name, like), ("the other half of the pages", pages[::2])):
        cutoffs = ldangram.calibrate(loaded, sample, options=options)
        verdicts = ldangram.judge(loaded, pages[1::2], cutoffs, options=options)
        _row(name, f"{np.mean([verdict.reason is None for verdict in verdicts]):.1%}")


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
    _head("selection", "precision", "words", "perplexity")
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
            _row(name, f"{precision:.0%}", f"{size:,}", f"{perplexity:.1f}")

        in_domain = ldangram.train(sample, folder / "own", topics=1, min_count=2)
        general = ldangram.train(
            _starts(pool, _SAMPLE_WORDS), folder / "general", topics=1, vocab=in_domain
        )
        files, share = (folder / "pool", folder / "kept"), wanted / len(pool)
        for name, against in (("a second model", ldangram.load(general)), ("the pool", None)):
            own = ldangram.load(in_domain)
            ldangram.filter_corpus(own, *files, against=against, keep=share, force=True)
            report(f"against {name}", chosen := read_documents(folder / "kept"))
        sizes = np.cumsum([sum(map(len, document)) for document in pool])
        report("at random", pool[: sizes.searchsorted(sum(len(w) for d in chosen for w in d)) + 1])


@main.command()
@click.argument("swedish", type=EXISTING)
@click.option("--subwords", default=8000, show_default=True)
@click.option("--words", default=20e6, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def speed(swedish: Path, subwords: int, words: float, repeats: int) -> None:
    """Whole runs with --unlike, beside one loop of SentencePiece and KenLM, on SWEDISH repeated."""
    texts = labelled.swedish(swedish)
    draw = texts.draw(0, 50, choosing=False)
    pool = draw.good + draw.junk
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch)
        models, pieces = (
            _Models(texts.training, folder / "model", subwords, False),
            folder / "pieces",
        )
        tokenizer = loaded_model(models.ours).encoder.tokenizer.subwords
        pieces.write_bytes(tokenizer.data if tokenizer else b"")
        like, unlike = (
            _write(folder / "a.jsonl", draw.like),
            _write(folder / "b.jsonl", draw.unlike),
        )
        raw = _write(folder / "pool.jsonl", pool * round(words / len(" ".join(pool).split())))
        options = "--like", like, "--unlike", unlike, "-o", folder / "kept", "--force"
        command("filter", folder / "model", like, *options)  # Kernels compile.
        loop = sys.executable, Path(__file__).with_name("ccnet_loop.py"), pieces, models.binary, raw
        pairs = [
            (command("filter", folder / "model", raw, *options), measure(*loop))
            for _ in range(repeats)
        ]
    for name, clock in (("wall time", "seconds"), ("CPU time", "cpu_seconds")):
        ours, peer = ([getattr(run, clock) for run in runs] for runs in zip(*pairs, strict=True))
        click.echo(prose.ratio_row(f"`filter` ÷ the loop, {name}", ours, peer))


if __name__ == "__main__":
    main()
