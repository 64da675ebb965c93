"""The one sort, against counting by hand. All the corpora are synthetic."""

import random
import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest

import ldangram
from ldangram.engine import Engine
from ldangram.engine.budget import Budget
from ldangram.engine.executors import Executor
from ldangram.engine.progress import Progress
from ldangram.methods.shrinkage import fitting, method, selection
from ldangram.ngrams import counting, kneser_ney, scan, scatter
from ldangram.ngrams.tables import NgramTable
from ldangram.store import DiskArray
from ldangram.store.rows import Span

from .. import corpora, reference, stores

_GENERATOR = random.Random(0)
CORPORA = {
    "prose": corpora.TRAINING[:25],
    "one word": [[["a"] * 50] * 30] * 4,
    "one sentence": [[list("abacabad")] * 40] * 12,
    "one-word documents": [[[word]] for word in _GENERATOR.choices("abc", k=2000)],
    # Segments are cut in the middle of it, and "a" fills more than a task.
    "one long sentence": [[_GENERATOR.choices("abcd", [20, 2, 1, 1], k=6000)]],
    "one token": [[["a"]]],
}


@pytest.fixture
def small_pieces(tiny_tasks, monkeypatch):
    tiny_tasks(60_000)
    monkeypatch.setattr(scatter, "BUCKET_RECORDS", 150)
    monkeypatch.setattr(counting, "_MIN_SPILL_BYTES", 0)


def files(store):
    return {name: data for name, data in stores.contents(store).items() if "/" in name}


def occurrences(index, order):
    """For each n-gram, the places of its last token."""
    places, found = iter(range(10**9)), defaultdict(list)
    for document in stores.corpus(index):
        for event, place in zip(reference.events(document, order), places, strict=False):
            for ngram in reference.suffixes(event):
                found[ngram].append(place)
    return found


@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize("name", CORPORA)
def test_counts_and_segments_however_the_work_is_cut(tmp_path, request, name, order):
    whole = ldangram.index(CORPORA[name], tmp_path / "whole", order=order)
    from_index = ldangram.train(whole, tmp_path / "from-index", topics=1)
    request.getfixturevalue("small_pieces")
    index = ldangram.index(CORPORA[name], tmp_path / "cut", order=order)
    assert files(index) == files(whole)
    places, ends = occurrences(index, order), np.load(index / "corpus/segments.npy")
    for n in range(2, order + 1):
        ngrams = stores.index_ngrams(index, n)
        assert set(ngrams) == {ngram for ngram in places if len(ngram) == n}
        assert np.load(index / f"order-{n}/counts.npy").tolist() == [len(places[g]) for g in ngrams]
        segments = [len(set(ends.searchsorted(places[g], side="right"))) for g in ngrams]
        assert (
            np.load(index / f"order-{n}/segments.npy").tolist()
            == np.minimum(segments, 255).tolist()
        )
    # An index's left counts come from a join, and those of text from the scan.
    from_text = ldangram.train(CORPORA[name], tmp_path / "from-text", topics=1, order=order)
    assert files(from_text) == files(from_index)


@pytest.mark.parametrize(
    ("name", "topics", "min_segments", "min_successors"),
    [("prose", 3, 5, 1), ("prose", 3, 6, 12), ("one long sentence", 260, 5, 1)],
)
def test_posteriors_are_the_shrunk_counts_of_the_draws(
    tmp_path, monkeypatch, small_pieces, tiny_tasks, name, topics, min_segments, min_successors
):
    tiny_tasks(60_000 if topics < 10 else 200_000)
    monkeypatch.setattr(
        selection.Rule, "of", lambda _: selection.Rule(min_segments, min_successors)
    )
    index = ldangram.index(CORPORA[name], tmp_path / "index")
    places, ends = occurrences(index, 3), np.load(index / "corpus/segments.npy")
    words, generator = stores.words(index), np.random.default_rng(0)
    draws = generator.integers(topics, size=(ends[-1], 4)).astype("u1" if topics <= 256 else "u2")
    word_counts = generator.random((len(words), topics), np.float32) * 9

    def fit_topics(workspace, *_):
        def save(folder):
            DiskArray.save(folder / "draws.npy", draws)
            DiskArray.save(folder / "counts.npy", word_counts)

        workspace.stage("fitted", save, keep=False)
        return fitting.FittedTopics(0.1, list(range(1, topics + 1)), "fitted")

    monkeypatch.setattr(method, "fit_topics", fit_topics)
    stored = stores.posteriors(ldangram.train(index, tmp_path / "model", topics=topics))
    successors = Counter(ngram[:-1] for ngram in places)

    def has_own(ngram):
        segments = len(set(ends.searchsorted(places[ngram], side="right")))
        return segments >= min_segments and successors[ngram[:-1]] >= min_successors

    def posterior(ngram):
        if not ngram:
            return np.arange(1, topics + 1) / sum(range(1, topics + 1))
        if len(ngram) == 1:
            counts = word_counts[words.index(ngram[0])]
        elif has_own(ngram):
            counts = np.bincount(draws[places[ngram]].ravel(), minlength=topics) / 4
        else:
            return posterior(ngram[1:])
        return (counts + 5 * posterior(ngram[1:])) / (counts.sum() + 5)

    assert sum(len(ngram) == 3 and has_own(ngram) for ngram in stored) > 3
    assert np.allclose(list(stored.values()), list(map(posterior, stored)), rtol=0, atol=5e-5)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("has_strays", [False, True])
def test_a_streamed_bucket_takes_no_more_memory_at_a_high_order(tmp_path, has_strays):
    load = 20_000

    def peak(order):
        (folder := tmp_path / str(order)).mkdir(exist_ok=True)
        layout = scatter.RecordLayout(order, False, 0)
        records = np.full((3 * load - 20, layout.width), 5, np.int32)
        if has_strays:  # One record differs at each order, so the rest are dealt again at each.
            np.fill_diagonal(records, 6)
        writer = scatter.SpillWriter(folder / "spill", layout.width, 1)
        writer.append(records, np.array([len(records)]))
        file, sizes = writer.finish()
        spill = scatter.Spill(np.array([0, scatter.LAST_KEY]), sizes, [file])
        job = scan.Scan(layout, 7, np.dtype("i4"), 0, 0, 99, load, load, folder)
        return peak_bytes(scan.scan, job, spill, Span(0, 1)) - 8 * layout.width * load

    peak(3)  # This loads the kernels.
    assert peak(10) < peak(3) + 16 * load


def test_smoothing_many_columns_keeps_to_the_budget():
    rows, columns, memory = 4000, 500, 1 << 19
    engine = Engine(Budget(1 << 30, memory, 1), 1, Executor(1, 1), Progress(False))
    raw = np.random.default_rng(0).geometric(0.5, (rows, 1)).repeat(columns, axis=1)

    class Table:
        def read(self, start, stop):
            return raw[start:stop]

        def write(self, start, values):
            pass

    def smooth(size):
        counts = kneser_ney.AdjustedCounts(Table(), size, None, columns, None)
        kneser_ney.smooth(engine, NgramTable(1, size), counts, (Table().write, None), True)

    smooth(50)  # This loads the kernels.
    assert peak_bytes(smooth, rows) < 4 * memory
