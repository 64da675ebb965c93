import numpy as np
import pytest

import ldangram
from ldangram.ngrams.lookup import FULL, NO_HINTS, Found, find_ngrams
from ldangram.ngrams.model import StoredModel

from .. import stores


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Synthetic. Its histories have from one successor to hundreds, so some lines of hints fill."""
    ranks = np.random.default_rng(0).zipf(1.3, (300, 100)) % 700
    corpus = [" ".join(map(str, row)) for row in ranks]
    return ldangram.train(corpus, tmp_path_factory.mktemp("lookup") / "model", topics=1, order=4)


@pytest.mark.parametrize("hints", ["stored", "none", "misleading"])
def test_every_ngram_is_found_and_no_other(crowded, hints):
    trie, words = StoredModel.open(crowded).trie(), stores.words(crowded)
    assert (trie.hints[:, -1] == FULL).sum() > 20
    if hints != "stored":
        misleading = trie.hints - np.uint32(1)  # Each slot now names the row before its own.
        misleading[:, -1] = FULL
        misleading.setflags(write=False)
        trie = trie._replace(hints=NO_HINTS if hints == "none" else misleading)
    rows = {ngram: row for row, ngram in enumerate(stores.model_ngrams(crowded))}
    listed = [words.index(w) for g in list(rows)[::9] if "<s>" not in g for w in g]
    ids = np.r_[listed, np.random.default_rng(1).zipf(1.3, 20_000) % (len(words) - 1) + 1]
    found = Found.allocate(4, len(ids))
    find_ngrams(trie, ids.astype(np.int32), True, np.full(4, -1), found)
    sentence, expected = [], []
    for word in map(words.__getitem__, ids):
        sentence.append(word)
        expected.append(
            [
                rows.get(tuple(sentence[-n:]), -1) * (n <= len(sentence)) - (n > len(sentence))
                for n in range(1, 5)
            ]
        )
        sentence = ["<s>"] if word == "</s>" else sentence[-3:]
    assert found.rows.T.tolist() == expected
    assert found.lengths.tolist() == [sum(row >= 0 for row in token) for token in expected]


def test_hints_do_not_depend_on_where_the_work_is_cut(crowded, tmp_path, tiny_tasks, monkeypatch):
    tiny_tasks()
    monkeypatch.setattr("ldangram.ngrams.trie._ROWS_PER_READ", 100)
    assert ldangram.verify(crowded) == []
