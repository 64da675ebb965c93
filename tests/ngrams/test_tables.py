import re
from collections import Counter

import numpy as np
import pytest

import ldangram
from ldangram.ngrams import indexing as counting

from .. import corpora, reference, stores


def test_the_tables_hold_every_ngram_with_its_count_and_suffix(tmp_path):
    corpus = corpora.ONE_SEGMENT_EACH[:40]
    index = ldangram.index(corpus, tmp_path / "index", order=7)
    expected = reference.count_ngrams(corpus, 7)
    documents = Counter(
        ngram for document in corpus for ngram in reference.count_ngrams([document], 7)
    )
    for order in range(2, 8):
        ngrams, lower = stores.index_ngrams(index, order), stores.index_ngrams(index, order - 1)
        counts, segments, suffixes = (
            np.load(index / f"order-{order}/{name}.npy").tolist()
            for name in ("counts", "segments", "suffixes")
        )
        assert dict(zip(ngrams, counts, strict=True)) == {
            g: n for g, n in expected.items() if len(g) == order
        }
        assert segments == [documents[ngram] for ngram in ngrams]
        assert [lower[row] for row in suffixes] == [ngram[1:] for ngram in ngrams]


def test_many_tiny_shards_give_the_same_index_as_one(index, training_text, tmp_path, tiny_tasks):
    tiny_tasks()
    assert stores.contents(ldangram.index(training_text, tmp_path / "index")) == stores.contents(
        index
    )


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_kneser_ney_follows_its_definition(tmp_path, order):
    model = ldangram.load(
        ldangram.train(corpora.TRAINING, tmp_path / "model", topics=1, order=order)
    )
    naive = reference.KneserNey(reference.count_ngrams(corpora.TRAINING, order), order)
    for words in corpora.HELD_OUT[0] + corpora.TRAINING[0]:
        expected = [
            np.log10(naive.probability(event)) for event in reference.events([words], order)
        ]
        assert [score for score, _, _ in model.full_scores(words)] == pytest.approx(
            expected, abs=1e-6
        )


def test_discounts_that_cannot_be_estimated_fall_back_with_a_warning(tmp_path, caplog):
    model = ldangram.train(["a b"] * 9, tmp_path / "model", topics=1)
    assert stores.manifest(model)["stages"]["baseline"]["discounts"] == [[[0.5, 1, 1.5]]] * 3
    assert "no Kneser-Ney discounts at order 1, 2, 3" in caplog.text


def test_keys_that_could_overflow_are_refused_before_any_counting(cli, training_text, monkeypatch):
    monkeypatch.setattr(counting, "KEY_LIMIT", 1_000_000)
    errors = cli("index", training_text, "-o", "index", status=1).err
    assert "counting" not in errors and "corpus" not in errors
    cli("index", training_text, "-o", "index", *re.search(r"--max-size \d+", errors)[0].split())
