import numpy as np
import pytest
from scipy.special import xlogy

import ldangram
from ldangram import Resources
from ldangram.classes import exchange
from ldangram.classes.exchange import FIRST_CLASS, Batch, Clustering, Neighbours

from .. import corpora, reference, stores
from ..conftest import KINDS


def pairs_of(bigrams, classes, size):
    members = np.eye(size)[classes]
    return members.T @ bigrams @ members


def likelihood(bigrams, classes, size):
    pairs = pairs_of(bigrams, classes, size)
    whole, first, second = (xlogy(n, n).sum() for n in (pairs, pairs.sum(1), pairs.sum(0)))
    return whole - first - second


def likelihoods(bigrams, classes, size, word):
    """With the word in each of the ordinary classes."""
    tries = (
        np.where(np.arange(len(classes)) == word, c, classes) for c in range(FIRST_CLASS, size)
    )
    return np.array([likelihood(bigrams, own, size) for own in tries])


def batch_of(bigrams, first, stop):
    def side(matrix):
        rows, words = np.nonzero(matrix[first:stop])
        bounds = rows.searchsorted(np.arange(stop - first + 1))
        return Neighbours(bounds, words.astype(np.int32), matrix[first + rows, words])

    return Batch(first, (side(bigrams), side(bigrams.T)))


@pytest.mark.parametrize(("size", "scale"), [(4, 1), (7, 1), (16, 1), (21, 1), (9, 10**7)])
def test_gains_and_moves_are_those_of_counting_again(size, scale):
    generator, words = np.random.default_rng(size), 40
    bigrams = generator.geometric(0.3, (words, words)) * (generator.random((words, words)) < 0.3)
    bigrams[: words // 2, : words // 2] *= scale
    state, whole = Clustering.first(words, size), batch_of(bigrams, 0, words)
    exchange.count_pairs(state, whole)
    shuffled = np.r_[:FIRST_CLASS, generator.integers(FIRST_CLASS, size, words - FIRST_CLASS)]
    exchange.move_words(state, whole, shuffled.astype(np.int16))
    near, spare = np.zeros(state.totals.shape), np.zeros((4, state.totals.shape[1]), np.float32)
    for word in range(FIRST_CLASS, words):
        batch, chosen = batch_of(bigrams, word, word + 1), np.zeros(1, np.int16)
        expected = likelihoods(bigrams, state.classes, size, word)
        exchange.choose_classes(state, batch, 0, 1, near, spare, chosen)
        gains, count = spare[0, FIRST_CLASS:size], bigrams[word].sum() + bigrams[:, word].sum()
        assert gains - gains[0] == pytest.approx(expected - expected[0], abs=1e-4 * count)
        assert gains[chosen[0] - FIRST_CLASS] == gains.max()
        exchange.move_words(state, batch, chosen)
        pairs = pairs_of(bigrams, state.classes, size)
        assert np.array_equal(state.pairs[:, :, :size], [pairs.T, pairs])
        assert np.array_equal(state.totals[:, :size], [pairs.sum(1), pairs.sum(0)])


def stored_classes(model):
    return np.load(model / "classes/of_words.npy")


def test_batches_cluster_as_well_as_one_word_at_a_time(tmp_path):
    corpus, size = corpora.TRAINING[:60], FIRST_CLASS + 6
    model = ldangram.train(corpus, tmp_path / "model", topics=1, classes=6, min_count=8)
    ids = {word: number for number, word in enumerate(stores.words(model))}
    bigrams = np.zeros((len(ids), len(ids)))
    for document in corpus:
        for pair in reference.events(document, 2):
            bigrams[tuple(ids.get(word, ids["<unk>"]) for word in pair)] += 1
    classes = np.arange(len(ids)).clip(max=size - 1)
    start = likelihood(bigrams, classes, size)
    for word in [*range(FIRST_CLASS, len(ids))] * exchange.PASSES:
        classes[word] = FIRST_CLASS + likelihoods(bigrams, classes, size, word).argmax()
    naive, ours = (likelihood(bigrams, own, size) for own in (classes, stored_classes(model)))
    assert ours - start > 0.9 * (naive - start) > 0


def test_words_that_are_used_alike_share_a_class_even_if_they_are_not_exchanged(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(exchange, "MAX_EXCHANGED", 30)
    generator = np.random.default_rng(0)
    corpus = [[[f"{role}{generator.zipf(1.5) % 40}" for role in "abc"] for _ in range(3000)]]
    model = ldangram.train(corpus, tmp_path / "model", topics=1, classes=3, min_count=10)
    found = {(w[0], c) for w, c in zip(stores.words(model), stored_classes(model), strict=True)}
    assert len(stores.words(model)) > 60
    assert len(found) == len({c for _, c in found}) == FIRST_CLASS + 3


def test_threads_memory_and_an_index_do_not_change_the_bytes(
    models, training_text, tmp_path, tiny_tasks, monkeypatch
):
    monkeypatch.setattr(exchange, "_MIN_SHARED_WORDS", 1)
    tiny_tasks(100_000)
    options = KINDS["classes"] | {"resources": Resources(threads=3)}
    cut, whole = ldangram.train(training_text, tmp_path / "cut", **options), models["classes"]
    files = stores.manifest(whole)["files"]
    assert any(name.startswith("classes/") for name in files)
    assert stores.manifest(cut)["files"] == files
