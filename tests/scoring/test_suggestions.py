import pickle

import numpy as np
import pytest

import ldangram
from ldangram.scoring import suggestions

from ..corpora import HELD_OUT

NEVER = "<s>", "<unk>"


@pytest.fixture(autouse=True)
def bounds_for_every_prefix(monkeypatch):
    monkeypatch.setattr(suggestions, "_FIRST_TRIED", 0)
    monkeypatch.setattr(suggestions, "_FEW_WORDS", 0)


def check_against_every_word(model, cached):
    document = model.document(cache=cached, open_vocabulary=cached)
    for sentence in [*HELD_OUT[0][:2], *HELD_OUT[1][:3], *HELD_OUT[2][:3]]:
        for stop, word in enumerate(sentence):
            full = document.next_word_probabilities(sentence[:stop])
            ranked = [(model.words[w], full[w]) for w in np.argsort(-full, kind="stable")]
            for prefix in ("", word[:1], word[:-1], word, "zzz"):
                expected = [p for p in ranked if p[0].startswith(prefix) and p[0] not in NEVER][:3]
                found = document.likeliest_next_words(sentence[:stop], 3, prefix=prefix)
                found = [pair for pair in found if pair[0] in model]
                assert len(found) >= len(expected) - cached  # One may be the text's new word.
                assert found == [(w, pytest.approx(p)) for w, p in expected[: len(found)]]
        document.score(sentence)


@pytest.mark.parametrize("cached", [False, True])
def test_suggestions_are_the_best_of_the_full_distribution(model, cached):
    check_against_every_word(model, cached)


def test_a_packed_backoff_model_gives_them_too(models, tmp_path):
    pruned = ldangram.prune(models["classes"], tmp_path / "pruned", ngrams=2500)
    check_against_every_word(ldangram.load(ldangram.pack(pruned, tmp_path / "packed")), False)


def test_new_words_are_offered_only_by_the_documents_that_read_them(models):
    document = ldangram.load(models["classes"]).document(cache=True, open_vocabulary=True)
    document.score("the Qwyx of sea0")
    other, earlier = document.copy(), document.copy()
    other.score_word("Qwerty")
    for own in (document, earlier, pickle.loads(pickle.dumps(document))):
        ((word, probability),) = own.likeliest_next_words("the", prefix="Qw")
        own.score_word("the")
        assert (word, probability) == ("Qwyx", pytest.approx(10 ** own.score_word(word), rel=1e-4))
    assert {word for word, _ in other.likeliest_next_words("Qwa", prefix="Qw")} == {
        *("Qwyx", "Qwerty", "Qwa")
    }
    assert other.likeliest_next_words(count=0) == []


@pytest.mark.parametrize("terms", [["Qwyx sea77", ["sea90"], ""], "Qwyx sea77\n\nsea90\n"])
def test_priming_favours_known_and_new_words_and_still_sums_to_one(model, terms):
    plain, primed = model.document(cache=True, open_vocabulary=True), model.document()
    view = primed.decoding_view()
    primed.prime(terms)
    assert view.score("the Qwyx") > plain.copy().score("the Qwyx") + 3
    assert view.score("the Qwix") < plain.copy().score("the Qwix") + 1
    assert view.score("the Qwyx sea77") > view.score("the Qwyx sea78") + 1
    assert primed.next_word_probabilities("the").sum() == pytest.approx(1, abs=1e-4)


def test_a_prefix_is_spelt_as_the_text_was(tmp_path):
    options = ldangram.TextOptions(tokenize=True, lowercase=True)
    trained = ldangram.train(["Elle aime l’été."] * 3, tmp_path / "m", topics=1, options=options)
    document = ldangram.load(trained).document()
    for prefix in ("l'é", "L’É", "l’e\u0301"):
        found = document.likeliest_next_words(count=np.int8(120), prefix=prefix)
        assert [word for word, _ in found] == ["l'été"]
