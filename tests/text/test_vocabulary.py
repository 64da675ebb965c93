from collections import Counter

import numpy as np
import pytest

import ldangram
from ldangram.store import Root
from ldangram.text.symbols import UNKNOWN
from ldangram.text.vocabulary import lookup
from ldangram.text.wordlist import bucket_of

from .. import corpora, stores

COUNTS = Counter(word for document in corpora.TRAINING for words in document for word in words)


def test_words_are_stored_in_hash_order_and_numbered_by_frequency(index):
    words = stores.words(index)
    assert words[:3] == ["<s>", "</s>", "<unk>"]
    assert words[3:] == sorted(
        COUNTS, key=lambda word: (-COUNTS[word], bucket_of(word.encode()), word.encode())
    )
    hashes = [bucket_of(words[i].encode()) for i in np.load(index / "vocabulary/ids.npy")]
    assert np.array_equal(
        np.load(index / "vocabulary/buckets.npy"), np.searchsorted(hashes, range(1025))
    )
    assert bucket_of(b"th") == 20 * 32 + 8


@pytest.mark.parametrize(
    ("option", "size"),
    [("--min-count", sum(count >= 20 for count in COUNTS.values())), ("--max-size", 20)],
)
def test_other_words_become_unknown(cli, training_text, tmp_path, tiny_tasks, option, size):
    tiny_tasks()
    cli("vocab", training_text, "-o", "vocab", option, 20)
    kept = stores.words(tmp_path / "vocab")[3:]
    assert [COUNTS[word] for word in kept] == sorted(COUNTS.values(), reverse=True)[:size]
    index = ldangram.index(training_text, tmp_path / "index", order=1, vocab=tmp_path / "vocab")
    assert stores.corpus(index) == [
        [[word if word in kept else "<unk>" for word in words] for words in document]
        for document in corpora.TRAINING
    ]


@pytest.mark.parametrize("max_sets", [4, 1 << 18])
def test_a_filled_table_finds_every_word_and_no_other(index, monkeypatch, max_sets):
    monkeypatch.setattr(lookup, "_MAX_SETS", max_sets)
    vocabulary, words = lookup.Vocabulary(Root(index)), stores.words(index)
    queries = [*words, *(f"{word}?{number}" for word in words for number in range(9))] * 2
    expected = [*range(len(words)), *[UNKNOWN] * 9 * len(words)] * 2
    for threshold in (len(queries) + 1, 1):
        monkeypatch.setattr(lookup, "_WORDS_WORTH_FILLING", threshold)
        assert vocabulary.ids(queries).tolist() == expected
