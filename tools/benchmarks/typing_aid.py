#!/usr/bin/env python3
"""The keystrokes that three suggestions save, and how long each call for them takes."""

import time
from pathlib import Path

import click
import numpy as np
from measuring import EXISTING

import ldangram

SUGGESTIONS = 3


def type_out(document: ldangram.Document, words: list[str], seconds: list[list[float]]) -> int:
    """The keys for a sentence. One key picks a suggestion, with the space after it.

    `seconds` gains each call's CPU time, under the length of its prefix: 0, 1, or more.
    """
    keys = 0
    for word in words:
        for typed in range(len(word) + 1):
            started = time.thread_time()
            offered = document.likeliest_next_words(count=SUGGESTIONS, prefix=word[:typed])
            seconds[min(typed, 2)].append(time.thread_time() - started)
            if word in dict(offered):
                break
        keys += typed + 1
        document.score_word(word)
    document.score_word("</s>")
    return keys


@click.command(context_settings={"show_default": True})
@click.argument("models", nargs=-1, required=True, type=EXISTING)
@click.option("--test", type=EXISTING, required=True, help="Tokenised text, in documents.")
@click.option("--every", default=40, help="Take one document in so many.")
@click.option("--sentences", default=40, help="Take so many from the start of each.")
def main(models: tuple[Path, ...], test: Path, every: int, sentences: int) -> None:
    """Type some of the test text with each of MODELS, without the cache and with it."""
    documents = test.read_text("utf-8").strip().split("\n\n")[::every]
    texts = [[line.split() for line in text.split("\n")[:sentences]] for text in documents]
    words = [word for text in texts for sentence in text for word in sentence]
    click.echo(f"{len(words):,} words. Times are in ms, as the median and the 99th percentile.\n")
    click.echo("| model | keystrokes saved | no prefix | one letter | more |\n" + "|---" * 5 + "|")
    for path in models:
        model = ldangram.load(path)
        model.document().likeliest_next_words()  # The first call sorts the vocabulary.
        for cache in (False, True):
            keys, seconds = 0, [list[float]() for _ in range(3)]
            for text in texts:
                document = model.document(cache=cache, open_vocabulary=cache)
                keys += sum(type_out(document, sentence, seconds) for sentence in text)
            saved = 1 - keys / sum(len(word) + 1 for word in words)
            times = (
                "{:.2f}, {:.2f}".format(*1e3 * np.percentile(own, [50, 99])) for own in seconds
            )
            click.echo(f"| {path.name}{', cache' * cache} | {saved:.1%} | {' | '.join(times)} |")


if __name__ == "__main__":
    main()
