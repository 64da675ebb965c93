#!/usr/bin/env python3
"""Word error rates after rescoring synthetic n-best lists.

Each list holds copies of a true sentence in which some words are confused with others of about
the same frequency. A hypothesis's acoustic score is minus its errors, plus Gaussian noise. The
model's weight is chosen on the development text.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click
import numpy as np
from measuring import EXISTING, ldangram
from xopen import xopen

from ldangram import Model, load

CONFUSED_SHARE = 0.15  # of a sentence's words have a rival, which each hypothesis takes or not
HYPOTHESES = 10
ACOUSTIC_NOISE = 2.0
WEIGHTS = (0.5, 1, 2, 4, 8)


def _sentences(path: Path) -> Iterator[tuple[bool, list[str]]]:
    """Whether each starts a document, and its words."""
    starts = True
    with xopen(path) as file:
        for words in map(str.split, file):
            if words:
                yield starts, words
            starts = not words


def _confusions(model: Model, words: list[str], generator: np.random.Generator) -> list[list[str]]:
    rivals = {}
    for place in np.flatnonzero(generator.random(len(words)) < CONFUSED_SHARE).tolist():
        if words[place] in model.words:
            rank = (model.words.index(words[place]) + 10) * generator.uniform(0.5, 1.5) - 10
            rivals[place] = model.words[int(np.clip(rank, 3, len(model.words) - 1))]
    return [
        [
            rivals[i] if i in rivals and generator.random() < 0.5 else word
            for i, word in enumerate(words)
        ]
        for _ in range(HYPOTHESES)
    ]


def _errors(hypothesis: list[str], truth: list[str]) -> int:
    return sum(map(str.__ne__, hypothesis, truth))


class Lists:
    def __init__(self, model: Model, text: Path, sentences: int, seed: int, folder: Path) -> None:
        generator = np.random.default_rng(seed)
        self.nbest, self.starts = folder / f"{seed}.nbest", folder / f"{seed}.starts"
        self.truths: list[list[str]] = []
        with self.nbest.open("w") as nbest, self.starts.open("w") as starts:
            for number, (is_start, words) in enumerate(islice(_sentences(text), sentences)):
                self.truths.append(words)
                starts.write(f"{number}\n" * is_start)
                for hypothesis in _confusions(model, words, generator):
                    score = generator.normal(-_errors(hypothesis, words), ACOUSTIC_NOISE)
                    nbest.write(
                        f"{number} ||| {' '.join(hypothesis)} ||| AM= {score} ||| {score}\n"
                    )

    def error_rate(self, model: Path, weight: float, *options: str) -> float:
        ranked = ldangram(
            "rescore", model, self.nbest, "--boundaries", self.starts, "--weight", weight, *options
        )
        best = [line.split("|||")[1].split() for line in ranked.output.splitlines()[::HYPOTHESES]]
        return sum(map(_errors, best, self.truths)) / sum(map(len, self.truths))


@click.command(context_settings={"show_default": True})
@click.option("--baseline", type=EXISTING, required=True, help="A model with one topic.")
@click.option("--model", type=EXISTING, required=True, help="One with topics, from the same index.")
@click.option("--dev", type=EXISTING, required=True)
@click.option("--test", type=EXISTING, required=True)
@click.option("--sentences", default=10_000, help="Of the test text, and a fifth as many of dev.")
@click.option("--seed", default=0)
def main(baseline: Path, model: Path, dev: Path, test: Path, sentences: int, seed: int) -> None:
    """Print word error rates on synthetic n-best lists, for Kneser-Ney, topics and the cache."""
    with tempfile.TemporaryDirectory() as folder:
        tuning = Lists(load(model), dev, sentences // 5, seed + 1, Path(folder))
        testing = Lists(load(model), test, sentences, seed, Path(folder))
        click.echo("| rescored with | weight | word error rate |\n|---|---|---|")
        click.echo(f"| nothing | 0 | {testing.error_rate(baseline, 0):.2%} |")
        for name, path, options in (
            ("Kneser-Ney", baseline, ()),
            ("topics", model, ()),
            ("Kneser-Ney and the cache", baseline, ("--cache",)),
            ("topics and the cache", model, ("--cache",)),
        ):
            _, weight = min(
                (tuning.error_rate(path, weight, *options), weight) for weight in WEIGHTS
            )
            click.echo(f"| {name} | {weight} | {testing.error_rate(path, weight, *options):.2%} |")


if __name__ == "__main__":
    main()
