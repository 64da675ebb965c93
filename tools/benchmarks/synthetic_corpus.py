#!/usr/bin/env python3
"""Stream a synthetic corpus of any size, whose distinct n-grams grow as real text's do."""

import signal
import sys
from array import array
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import click
import numpy as np
from xopen import xopen

from ldangram.jit.kernels import Array
from ldangram.text.wordlist import WordList

# Chosen so that n-gram counts follow the power laws that hold from wiki-11M to wiki-44M.
REMAPPED_SHARE = 0.28
FIRST_RARE_SHARE = 0.15  # Past this share of the vocabulary, a remapped word becomes a new word.
NEWLINE = 0
_TOKENS_PER_WRITE = 1 << 20


def read_source(paths: Iterable[Path]) -> tuple[list[bytes], Array]:
    """The words from the commonest down, after a newline, and the text as indices into them."""
    numbers, tokens = {"\n": NEWLINE}, array("i")
    for path in paths:
        with xopen(path, encoding="utf-8-sig") as file:
            for line in file:
                tokens.extend([numbers.setdefault(word, len(numbers)) for word in line.split()])
                tokens.append(NEWLINE)
        tokens.append(NEWLINE)
    if len(numbers) == 1:
        raise click.ClickException("no words in the source")
    counts = np.bincount(tokens)
    order = np.r_[NEWLINE, 1 + np.argsort(-counts[1:], kind="stable")]
    words = list(numbers)
    return [words[i].encode() for i in order], np.argsort(order).astype(np.int32)[tokens]


def remap(words: list[bytes], copy: int, generator: np.random.Generator) -> list[bytes]:
    """Swap some words with others of about their rank, and make some rare ones new."""
    chosen = 1 + np.flatnonzero(generator.random(len(words) - 1) < REMAPPED_SHARE)
    shuffled = chosen[np.argsort((chosen + 8) * generator.uniform(0.5, 2, len(chosen)))]
    remapped = list(words)
    for word, other in zip(chosen.tolist(), shuffled.tolist(), strict=True):
        is_rare = word > FIRST_RARE_SHARE * len(words)
        remapped[word] = words[other] + (b"_%d" % copy if is_rare else b"")
    return remapped


def generate(words: list[bytes], tokens: Array, size: int, seed: int) -> Iterator[bytes]:
    """Exactly `size` words. The first copy is the source itself."""
    generator = np.random.default_rng(seed)
    for copy in count():
        spelled = remap(words, copy, generator) if copy else words
        spellings = WordList.of([b"\n", *(word + b" " for word in spelled[1:])])
        for start in range(0, len(tokens), _TOKENS_PER_WRITE):
            block = tokens[start : start + _TOKENS_PER_WRITE]
            places = np.flatnonzero(block != NEWLINE)
            if len(places) >= size:
                yield spellings.select(block[: places[size - 1] + 1]).text.tobytes() + b"\n"
                return
            yield spellings.select(block).text.tobytes()
            size -= len(places)


@click.command()
@click.argument("source", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--words", type=click.FloatRange(min=1), required=True, help="Such as 2.2e9.")
@click.option("--seed", default=0, show_default=True)
def main(source: tuple[Path, ...], words: float, seed: int) -> None:
    """Print copies of SOURCE, a real corpus held in memory, each with its words remapped anew."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout.buffer.writelines(generate(*read_source(source), int(words), seed))


if __name__ == "__main__":
    main()
