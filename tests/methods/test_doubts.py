import random

import numpy as np
import pytest

import ldangram
from ldangram import TextOptions
from ldangram.methods import doubts
from ldangram.ngrams.model import StoredModel
from ldangram.scoring.adaptation import Adaptation
from ldangram.store.rows import Computed, arange
from ldangram.text.symbols import END

from .. import corpora

LINES = TextOptions(documents="lines")
LINE = np.arange(20_000)


def queries(count, seed):
    """Four words that have nothing to do with each other."""
    generator, words = random.Random(seed), [f"w{rank}" for rank in range(3000)]
    weights = np.cumsum(1 / np.arange(1, 3001)).tolist()
    return [" ".join(generator.choices(words, cum_weights=weights, k=4)) for _ in range(count)]


def loss(model, text, options=LINES):
    result = ldangram.load(model).evaluate(text, options=options)
    return result.perplexity / result.baseline_perplexity


@pytest.mark.parametrize(
    ("firsts", "seconds", "expected"),
    [
        (LINE // 30, LINE // 2, True),
        (LINE % 30, LINE // 2, False),
        (LINE * 0, LINE // 2, False),  # Every line has the same tag.
        (LINE % 20 == 0, LINE // 2, False),  # or nearly every one
        (LINE // 30, LINE, False),  # Tags come in runs.
    ],
)
def test_sorted_text_is_told_from_tagged(firsts, seconds, expected):
    tokens = np.column_stack((firsts + 10, seconds + 10, LINE * 0 + END)).ravel()
    assert doubts.is_sorted(Computed(tokens.take, arange(len(tokens)))) is expected


def test_a_doubt_falls_only_on_its_own_experts():
    shipped = Adaptation.default("shrinkage", 20, has_classes=True)
    change = shipped.doubting(4, 1).topics - shipped.topics
    assert change[0] == pytest.approx([0, -4, -4, -4, -1, -5, -5, -5])
    assert not change[1:].any()


@pytest.mark.parametrize("documents", ["lines", "blocks"])
def test_sorted_queries_do_little_harm(tmp_path, monkeypatch, caplog, documents):
    text = tmp_path / "queries.txt"
    text.write_text("\n".join(sorted(queries(20_000, 0))))
    options, held_out = TextOptions(documents=documents), queries(2000, 1)
    doubting = loss(ldangram.train(text, tmp_path / "a", options=options), held_out)
    assert "the topics get less weight" in caplog.text
    monkeypatch.setattr(doubts, "_TOPIC_DOUBT", 0)
    trusting = loss(ldangram.train(text, tmp_path / "b", options=options), held_out)
    assert doubting - 1 < (trusting - 1) / 3 > 0.02


def test_short_sentences_of_running_text_are_trusted(tmp_path, caplog):
    ldangram.train(corpora.write(tmp_path / "a.txt", corpora.GOOD), tmp_path / "model", topics=4)
    assert "less weight" not in caplog.text


def test_tuning_undoes_a_doubt(tmp_path, monkeypatch):
    lines = [" ".join(words) for document in corpora.GOOD for words in document]
    held_out = [corpora.as_text([document]) for document in corpora.planted(200, seed=7)]

    def tuning(name):
        model = ldangram.train(lines, tmp_path / name, topics=4, order=1, options=LINES)
        return ldangram.tune(model, held_out, tmp_path / f"tuned-{name}")

    doubting = tuning("doubting")
    monkeypatch.setattr(doubts, "_TOPIC_DOUBT", 0)
    trusting = tuning("trusting")
    assert doubting.perplexity_before > 1.01 * trusting.perplexity_after
    assert doubting.perplexity_after == pytest.approx(trusting.perplexity_after, rel=0.005)


@pytest.mark.parametrize(
    ("words", "classes", "order", "tokens", "expected"),
    [
        (2000, 64, 3, 10**7, 1.94),
        (2000, 64, 3, 10**5, 0),  # a small text, whose words are rare
        (50_000, 256, 3, 10**9, 0),
        (500, 256, 3, 10**7, 0),  # The classes' n-gram is a longer one of words.
        (500, 256, 5, 10**7, 2.91),
    ],
)
def test_classes_are_doubted_if_no_word_is_rare(words, classes, order, tokens, expected):
    doubt = doubts.doubt_of_classes({"tokens": tokens}, words, classes, order)
    assert doubt == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("words", "is_doubted"), [({"max_size": 40}, 0), ({"subwords": 320}, 1)])
def test_the_classes_of_a_capped_vocabulary_are_trusted(tmp_path, words, is_doubted):
    text = corpora.write(tmp_path / "a.txt", corpora.GOOD * 3)
    model = ldangram.train(text, tmp_path / "model", topics=1, classes=3, **words)
    stored = Adaptation.of(StoredModel.open(model)).topics
    shipped = Adaptation.default("baseline", 1, has_classes=True).topics
    assert (shipped[0, 1] - stored[0, 1] > 1) == is_doubted
