import json
import math
from collections import Counter, defaultdict

import numpy as np
import pytest

import ldangram
from ldangram.text.wordlist import WordList

from .. import corpora


def naive_spelling(words):
    """P(symbol | history), by interpolated absolute discounting. "$" ends a word."""
    after = defaultdict(Counter)
    for word in words:
        symbols = ["^", *word.encode(), "$"]
        for stop in range(1, len(symbols)):
            for start in range(max(0, stop - 3), stop + 1):
                after[tuple(symbols[start:stop])][symbols[stop]] += 1

    def probability(history, symbol):
        counts = after[history]
        if not history:
            return (counts[symbol] + 1) / (counts.total() + 257)
        lower = probability(history[1:], symbol)
        kept = max(counts[symbol] - 0.8, 0)
        return (kept + 0.8 * len(counts) * lower) / counts.total() if counts else lower

    return probability


def test_spelling_follows_its_definition_and_sums_to_one_outside_the_vocabulary(models):
    model = ldangram.load(models["baseline"])
    probability = naive_spelling(model.words[3:])
    for history in ((), ("^",), ("^", *b"se"), tuple(b"zzz")):
        assert sum(probability(history, s) for s in [*range(256), "$"]) == pytest.approx(1)

    def whole(word):
        symbols = ("^", *word.encode(), "$")
        steps = range(1, len(symbols))
        return math.prod(probability(symbols[max(0, t - 3) : t], symbols[t]) for t in steps)

    outside = 1 - sum(whole(word) for word in model.words if word != "<unk>")
    oovs = ["sea999", "x", "山кот", "<unk>"]
    found = model._encoder.spelling.log10(WordList.of(word.encode() for word in oovs))
    assert found == pytest.approx(np.log10([whole(word) / outside for word in oovs]), abs=1e-4)


def test_only_unknown_words_pay_and_bits_are_counted_over_the_text(model, held_out):
    closed, opened = (
        next(model.score_documents(held_out, detail="words", open_vocabulary=on)).words
        for on in (False, True)
    )
    for before, after in zip(closed, opened, strict=True):
        assert (after.log10_probability < before.log10_probability) == before.oov
    result = model.evaluate(held_out, open_vocabulary=True)
    size = len(corpora.as_text(corpora.HELD_OUT).replace("\n\n", "\n").encode())
    assert result.bits_per_byte == pytest.approx(-result.log10_probability * math.log2(10) / size)


def test_a_huge_unknown_word_gets_finite_scores(models, cli):
    arguments = ("score", models["shrinkage"], "--open-vocabulary", "--cache")
    line = cli(*arguments, stdin=b"q!" * 30_000).out
    scores = json.loads(line, parse_constant=pytest.fail)
    assert scores["log10_probability"] < -60_000 and scores["perplexity"] > 1e299
