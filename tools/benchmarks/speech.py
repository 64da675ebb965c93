#!/usr/bin/env python3
"""Word error rates and speed on real n-best lists, beside KenLM's Python module."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
from measuring import EXISTING
from xopen import xopen

import ldangram
from ldangram import NBest
from ldangram.api.model import loaded_model
from ldangram.cli.printing import error_rates
from ldangram.jobs.rescore import weights
from ldangram.jobs.rescore.errors import count_errors
from ldangram.jobs.rescore.features import ScoringOptions, best_of, utterance_batches, weighted_sum
from ldangram.jobs.rescore.fitting import minimise_errors

_KINDS = ("text", "ac_cost", "utt2doc", "ref")
_REPEATS = 7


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
        utterances = [utterance for batch in held for utterance in batch.utterances]
        scores = [list(peer.full_scores(text)) for u in utterances for text in u.texts]
        features = {
            "cost": np.concatenate([utterance.costs[0] for utterance in utterances]),
            "kenlm": np.array([-sum(word[0] for word in words) for words in scores]),
            "words": np.array([len(words) for words in scores], float),
            "unknown": np.array([sum(word[2] for word in words) for words in scores], float),
        }
        errors = np.concatenate([count_errors(batch, False) for batch in held])
        bounds = np.cumsum([0, *(len(utterance.texts) for utterance in utterances)])
        words = sum(len(str(utterance.reference).split()) for utterance in utterances)
        return features, errors, bounds, words

    features, errors, bounds, _ = described(tuning)
    fitted = minimise_errors(features, list(features), errors, bounds)
    features, errors, bounds, words = described(lists)
    totals = weighted_sum(features, fitted)
    return 100 * errors[best_of(totals, bounds)].sum() / words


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
@click.option("--kenlm", "peer_file", type=EXISTING, required=True, help="KenLM's own model.")
@click.option("--dev", multiple=True, required=True, metavar="SET", help="Repeatable.")
@click.option("--test", multiple=True, metavar="SET")
@click.option("--write-defaults", is_flag=True, help="Ship the weights with the package.")
def main(
    model: Path,
    folder: Path,
    peer_file: Path,
    dev: tuple[str, ...],
    test: tuple[str, ...],
    write_defaults: bool,
) -> None:
    """Tune on the development sets in FOLDER, pooled, and report on them and on the test sets."""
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
        click.echo("| work | ours ÷ KenLM | range | ours | KenLM's |\n" + "|---" * 5 + "|")
        for row in races(kenlm, peer, ours, pooled(folder, (*dev, *test), Path(scratch))):
            click.echo(row)


if __name__ == "__main__":
    main()
