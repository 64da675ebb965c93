#!/usr/bin/env python3
"""Word error rates and speed on real n-best lists, beside KenLM's Python module."""

import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
from measuring import EXISTING
from rapidfuzz.distance import Levenshtein
from xopen import xopen

import ldangram
from ldangram import NBest
from ldangram.api.model import loaded_model
from ldangram.cli.printing import error_rates
from ldangram.jobs.rescore import weights
from ldangram.jobs.rescore.errors import count_errors
from ldangram.jobs.rescore.features import ScoringOptions, best_of, utterance_batches, weighted_sum
from ldangram.jobs.rescore.fitting import minimise_errors
from ldangram.jobs.rescore.nbest import utterances

_KINDS = ("text", "ac_cost", "utt2doc", "ref")
_REPEATS = 7
_COMMON_WORDS = 5000  # The model's other words, and those that it lacks, are rare.


def pooled(folder: Path, sets: Sequence[str], scratch: Path) -> NBest:
    """The sets' SET.text.xz, SET.ac_cost.xz, SET.utt2doc.xz and SET.ref.xz, end to end."""
    text, costs, documents, references = (scratch / f"{'+'.join(sets)}.{kind}" for kind in _KINDS)
    for kind, path in zip(_KINDS, (text, costs, documents, references), strict=True):
        with path.open("w") as joined:
            for name in sets:
                with xopen(folder / f"{name}.{kind}.xz") as file:
                    joined.write(file.read())
    return NBest(text, format="kaldi", costs=costs, boundaries=documents, references=references)


def kenlm_errors(peer: Any, model: ldangram.Model, tuning: NBest, lists: NBest) -> float:
    """With penalties for words and unknown words, tuned as ours are."""

    def described(nbest: NBest) -> tuple[dict[str, Any], Any, Any, int]:
        held = list(
            utterance_batches(loaded_model(model), nbest, ScoringOptions(cache=False), threads=1)
        )
        listed = [utterance for batch in held for utterance in batch.utterances]
        scores = [list(peer.full_scores(text)) for u in listed for text in u.texts]
        features = {
            "cost": np.concatenate([utterance.costs[0] for utterance in listed]),
            "kenlm": np.array([-sum(word[0] for word in words) for words in scores]),
            "words": np.array([len(words) for words in scores], float),
            "unknown": np.array([sum(word[2] for word in words) for words in scores], float),
        }
        errors = np.concatenate([count_errors(batch, False) for batch in held])
        bounds = np.cumsum([0, *(len(utterance.texts) for utterance in listed)])
        words = sum(len(str(utterance.reference).split()) for utterance in listed)
        return features, errors, bounds, words

    features, errors, bounds, _ = described(tuning)
    fitted = minimise_errors(features, list(features), errors, bounds)
    features, errors, bounds, words = described(lists)
    totals = weighted_sum(features, fitted)
    return 100 * errors[best_of(totals, bounds)].sum() / words


def priming(model: ldangram.Model, nbest: NBest) -> Iterator[str]:
    """Prime each document with its own references' rare words, and with distractors.

    An error is on a rare word if one of the document's is replaced, dropped or inserted.
    """
    vocabulary = list(loaded_model(model).encoder.vocabulary)
    common, others = set(vocabulary[:_COMMON_WORDS]), vocabulary[_COMMON_WORDS:]
    listed, generator = list(utterances(nbest)), random.Random(0)
    truths = [(u.document, str(u.reference).split()) for u in listed]
    rare: dict[str, set[str]] = defaultdict(set)
    for document, truth in truths:
        rare[document] |= set(truth) - common
    known = set(vocabulary)
    new = {document: words - known for document, words in rare.items()}
    groups = rare, new
    totals = [sum(word in group[d] for d, truth in truths for word in truth) for group in groups]
    totals.append(sum(len(truth) for _, truth in truths))

    def row(name: str, texts: Sequence[str]) -> str:
        errors = np.zeros(3, int)
        for (document, truth), heard in zip(truths, map(str.split, texts), strict=True):
            for edit in Levenshtein.editops(truth, heard):
                word = heard[edit.dest_pos] if edit.tag == "insert" else truth[edit.src_pos]
                errors += [*(word in group[document] for group in groups), True]
        cells = (f"{n:,} ({100 * n / total:.2f}%)" for n, total in zip(errors, totals, strict=True))
        return f"| {name} | {' | '.join(cells)} |"

    def primed(own: bool, distractors: int) -> NBest:
        phrases = {}
        for document, words in rare.items():
            drawn = generator.sample(others, distractors + len(words))
            wrong = [word for word in drawn if word not in words][:distractors]
            phrases[document] = [*words, *wrong] if own else wrong
        return replace(nbest, prime_each=phrases)

    yield "| errors | {:,} rare words | {:,} new to the model | all {:,} words |".format(*totals)
    yield "|---" * 4 + "|"
    yield row("the recogniser's best", [u.texts[u.first] for u in listed])
    for name, lists in {
        "not primed": nbest,
        "the rare words and 100 distractors": primed(True, 100),
        "the rare words and 2,000 distractors": primed(True, 2000),
        "2,000 distractors alone": primed(False, 2000),
    }.items():
        yield row(name, [utterance.best for utterance in ldangram.rescore(model, lists)])
    oracle = (
        min(u.texts, key=lambda text: Levenshtein.distance(text.split(), truth))
        for u, (_, truth) in zip(listed, truths, strict=True)
    )
    yield row("the best in each list", list(oracle))


def _race(work: str, calls: int, ours: Callable[[], object], peer: Callable[[], object]) -> str:
    def seconds(run: Callable[[], object]) -> float:
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    pairs = [(seconds(ours), seconds(peer)) for _ in range(1 + _REPEATS)][1:]  # The first warms up.
    ratios = sorted(mine / other for mine, other in pairs)
    times = " | ".join(f"{1e6 * median(side) / calls:.2f} µs" for side in zip(*pairs, strict=True))
    return f"| {work} | **{median(ratios):.2f}** | {ratios[0]:.2f} to {ratios[-1]:.2f} | {times} |"


def races(kenlm: Any, peer: Any, model: ldangram.Model, nbest: NBest) -> Iterator[str]:
    references = Path(str(nbest.references)).read_text().splitlines()
    sentences = [line.split(None, 1)[1] for line in references]
    split = [sentence.split() for sentence in sentences]

    def by_word(module: Any, scorer: Any) -> Callable[[], None]:
        def run() -> None:
            before, after = module.State(), module.State()
            for words in split:
                scorer.BeginSentenceWrite(before)
                for word in words:
                    scorer.BaseScore(before, word, after)
                    before, after = after, before

        return run

    def peer_loop() -> list[float]:
        with Path(str(nbest.lists)).open() as lines:
            return [peer.score(line.partition(" ")[2]) for line in lines]

    words, view = sum(map(len, split)), model.document().decoding_view()
    yield _race("`BaseScore`", words, by_word(ldangram, model), by_word(kenlm, peer))
    yield _race("the same in a decoding view", words, by_word(ldangram, view), by_word(kenlm, peer))
    yield _race(
        "`score`",
        len(sentences),
        lambda: list(map(model.score, sentences)),
        lambda: list(map(peer.score, sentences)),
    )
    yield _race(
        "rescoring, for each hypothesis",
        len(peer_loop()),
        lambda: [utterance.best for utterance in ldangram.rescore(model, nbest)],
        peer_loop,
    )


@click.command()
@click.argument("model", type=EXISTING)
@click.argument("folder", type=EXISTING)
@click.option("--kenlm", "peer_file", type=EXISTING, help="KenLM's own model.")
@click.option("--dev", multiple=True, required=True, metavar="SET", help="Repeatable.")
@click.option("--test", multiple=True, metavar="SET")
@click.option("--priming", "is_priming", is_flag=True, help="Measure only that, on --dev.")
@click.option("--timed", is_flag=True, help="Also time calls from Python, beside KenLM's.")
@click.option("--write-defaults", is_flag=True, help="Ship the weights with the package.")
def main(
    model: Path,
    folder: Path,
    peer_file: Path | None,
    dev: tuple[str, ...],
    test: tuple[str, ...],
    is_priming: bool,
    timed: bool,
    write_defaults: bool,
) -> None:
    """Tune on the development sets in FOLDER, pooled, and report on them and on the test sets."""
    if is_priming:
        with tempfile.TemporaryDirectory() as scratch:
            click.echo("\n".join(priming(ldangram.load(model), pooled(folder, dev, Path(scratch)))))
        return
    if peer_file is None:
        raise click.UsageError("give --kenlm or --priming")
    import kenlm

    ours, peer = ldangram.load(model), kenlm.Model(str(peer_file))
    with tempfile.TemporaryDirectory() as scratch:
        tuning = pooled(folder, dev, Path(scratch))
        fitted = [ldangram.tune_weights(ours, tuning, cache=cache) for cache in (False, True)]
        if write_defaults:
            defaults = Path(weights.__file__).with_name(weights.DEFAULTS)
            defaults.write_text(json.dumps(fitted, indent=1) + "\n")
        for sets in (dev, *([name] for name in test)):
            lists = pooled(folder, sets, Path(scratch))
            click.echo(f"{' + '.join(sets)}: KenLM {kenlm_errors(peer, ours, tuning, lists):.2f}%")
            error_rates(ldangram.error_rates(ours, lists, fitted[0]))
            click.echo(f"with the cache {ldangram.error_rates(ours, lists, fitted[1]).full:.2f}%\n")
        if not timed:
            return
        click.echo("| work | ours ÷ KenLM | range | ours | KenLM's |\n" + "|---" * 5 + "|")
        for row in races(kenlm, peer, ours, pooled(folder, (*dev, *test), Path(scratch))):
            click.echo(row)


if __name__ == "__main__":
    main()
