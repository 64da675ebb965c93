import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError, State
from ldangram.scoring import batches

from ..corpora import HELD_OUT, TRAINING

DOCUMENT = HELD_OUT[0]
CACHE = pytest.mark.parametrize("cached", [False, True])


@CACHE
@pytest.mark.parametrize("is_open", [False, True])
def test_next_word_probabilities_sum_to_one(model, cached, is_open):
    document = model.document(cache=cached, open_vocabulary=is_open)
    for words in DOCUMENT[:3]:
        for history in (
            [],
            TRAINING[0][0][:2],
            ["sea0"],
            ["sea9", "山9"],
            ["unheard", "of"],
            words,
        ):
            probabilities = document.next_word_probabilities(history)
            assert len(probabilities) == len(model.words)
            assert probabilities.sum() == pytest.approx(1, abs=1e-5)
            assert probabilities[1:].min() > 0 == probabilities[0]
        document.score(words)


@CACHE
@pytest.mark.parametrize("is_open", [False, True])
def test_a_later_word_never_changes_an_earlier_score(model, cached, is_open):
    def scores(document):
        (result,) = model.score_documents(
            [document], cache=cached, open_vocabulary=is_open, detail="words"
        )
        return [word.log10_probability for word in result.words]

    original = scores(DOCUMENT)
    changed = scores([*DOCUMENT[:-1], [*DOCUMENT[-1][:-1], "山3"]])
    assert changed[:-2] == original[:-2]
    assert changed[-2] != original[-2]


@CACHE
def test_every_way_of_scoring_agrees(model, held_out, cli, cached):
    by_word, by_sentence, by_distribution = (model.document(cache=cached) for _ in range(3))
    words = [by_word.score_word(word) for sentence in DOCUMENT for word in [*sentence, "</s>"]]
    sentences = [by_sentence.score(" ".join(sentence)) for sentence in DOCUMENT]
    enumerated = []
    for sentence in DOCUMENT:
        for length, word in enumerate([*sentence, "</s>"]):
            place = model.words.index(word if word in model.words else "<unk>")
            enumerated.append(
                np.log10(by_distribution.next_word_probabilities(sentence[:length])[place])
            )
        by_distribution.score(sentence)
    batch = list(model.score_documents(HELD_OUT, cache=cached, detail="words"))
    lines = cli("score", model.path, held_out, *["--cache"] * cached).out.splitlines()

    assert enumerated == pytest.approx(words, abs=1e-5)
    assert [word.log10_probability for word in batch[0].words] == pytest.approx(words, abs=1e-6)
    assert [part.log10_probability for part in batch[0].sentences] == pytest.approx(
        sentences, abs=1e-5
    )
    totals = [document.log10_probability for document in batch]
    assert totals[0] == pytest.approx(sum(words))
    assert [json.loads(line)["log10_probability"] for line in lines] == pytest.approx(totals)
    assert model.evaluate(held_out, cache=cached).log10_probability == pytest.approx(sum(totals))


@CACHE
def test_scores_do_not_depend_on_buffers_or_threads(model, held_out, monkeypatch, cached):
    def figures(threads):
        documents = model.score_documents(
            held_out, cache=cached, detail="sentences", threads=threads
        )
        return [
            figure
            for d in documents
            for figure in (
                d.id,
                d.tokens,
                d.oovs,
                d.perplexity,
                *d.topic_weights,
                *(s.log10_probability for s in d.sentences),
            )
        ]

    whole, bound = figures(1), model.evaluate(held_out, protocol="bound")
    monkeypatch.setattr(batches, "BUFFER_BYTES", 37)
    assert figures(3) == pytest.approx(whole)
    assert vars(model.evaluate(held_out, protocol="bound")) == pytest.approx(vars(bound))


def test_states_score_word_by_word_and_can_be_recombined(model):
    state, total = State(), 0
    model.BeginSentenceWrite(state)
    start = copy.copy(state)
    for word in [*DOCUMENT[0], "</s>"]:
        total += model.BaseScore(state, word, after := State())
        state = after
    assert total == pytest.approx(model.score(DOCUMENT[0]))
    assert start == model.document().state
    assert len({start, model.document().state}) == 1
    model.BaseScore(start, "sea0", state)
    assert state != start


def test_a_state_from_another_model_is_refused(models):
    state = ldangram.load(models["baseline"]).document().state
    with pytest.raises(LdangramError, match="another model"):
        ldangram.load(models["kulhanek"]).BaseScore(state, "the", State())


def test_a_document_adapts_and_its_copies_are_independent(models):
    document = ldangram.load(models["shrinkage"]).document()
    fresh = document.copy()
    document.score("山0 the 山1 山2 山0")
    assert document.topic_weights.sum() == pytest.approx(1)
    assert document.topic_weights.max() > 0.6 > fresh.topic_weights.max()
    assert document.likeliest_next_words("the", 1)[0][0] == "山0"
    document.state = fresh.state
    assert document.score("山0") == fresh.score("山0")


def test_a_model_pickles_by_path_and_is_shared_among_threads(model):
    pickled = pickle.dumps(model)
    assert len(pickled) < 300
    sentences = [words for document in HELD_OUT for words in document]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pickle.loads(pickled).score, sentences)) == list(
            map(model.score, sentences)
        )


def test_a_thread_allocates_its_buffers_once(models):
    scorer = ldangram.load(models["baseline"])._loaded.scorer
    assert scorer.buffers is scorer.buffers
