import pickle
import random
import string
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ldangram
from ldangram.scoring import cache

from .. import corpora, reference, stores
from ..corpora import HELD_OUT, TRAINING

NAMES = [["the", "Qwyx", "of", "sea0"], ["Qwyx", "of", "Zorb"], ["the", "Qwyx", "of", "sea1"]]


@pytest.fixture
def topical(models):
    """With classes, the cache does all that it does without them, and counts those too."""
    return ldangram.load(models["classes"])


def word_scores(model, documents, **options):
    *_, last = model.score_documents(documents, detail="words", **options)
    return np.array([(w.log10_probability, w.baseline_log10_probability) for w in last.words])


def gibberish(sentences, length):
    letters = random.Random(0).choices
    word = lambda: "".join(letters(string.ascii_lowercase, k=7))  # noqa: E731
    return [[word() for _ in range(length)] for _ in range(sentences)]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("model", ["baseline", "shrinkage", "kulhanek"], indirect=True)
def test_the_cache_follows_its_definition(model, is_open):
    document = [*HELD_OUT[1], *NAMES, *HELD_OUT[1][:2]]
    baseline = reference.KneserNey(reference.count_ngrams(TRAINING, 3), 3)
    plain, cached = (
        10 ** word_scores(model, [HELD_OUT[0], document], cache=on, open_vocabulary=is_open)
        for on in (False, True)
    )

    def unigram(word):
        return baseline.probability((word,)) if word in model else 0

    for column, weights in enumerate(stores.gate(model.path)[2]):
        tokens = []
        for (*history, word), scores in zip(reference.events(document, 3), plain, strict=True):
            history = tuple(other if other in model else "<unk>" for other in history)
            key = word if is_open or word in model else None
            tokens.append(
                (key, reference.history_features(baseline, history), scores[1], scores[column])
            )
        expected = list(reference.with_cache(tokens, unigram, weights))
        assert cached[:, column] == pytest.approx(expected, rel=1e-4)


def test_one_pass_gives_every_figure(topical, models, held_out, cli):
    both, topics = topical.evaluate(held_out, cache=True), topical.evaluate(held_out)
    alone = ldangram.load(models["baseline"]).evaluate(held_out, cache=True)
    assert both.uncached_perplexity == topics.perplexity == topics.uncached_perplexity
    assert both.uncached_baseline_perplexity == topics.baseline_perplexity
    assert both.baseline_perplexity == pytest.approx(alone.perplexity)
    first_line = cli("perplexity", topical.path, held_out, "--cache").out.splitlines()[0]
    assert f"{both.perplexity:.2f}   Kneser-Ney {topics.baseline_perplexity:.2f}" in first_line


@pytest.mark.parametrize("length", [1, 4, 40])
@pytest.mark.parametrize("is_open", [False, True])
def test_gibberish_is_no_cheaper_with_the_cache(models, length, is_open):
    """Closed, it is all `<unk>`, which a class n-gram may expect: its gates then decide."""
    model = ldangram.load(models["classes" if is_open else "shrinkage"])
    result = model.evaluate([gibberish(50, length)], cache=True, open_vocabulary=is_open)
    assert result.perplexity >= result.uncached_perplexity * (1 - 1e-9)


@pytest.mark.parametrize("min_count", [1, 50])
def test_open_gibberish_is_far_dearer_than_prose(tmp_path, min_count):
    model = ldangram.load(ldangram.train(TRAINING, tmp_path / "m", topics=1, min_count=min_count))
    junk, prose = (model.evaluate(t, open_vocabulary=True) for t in ([gibberish(9, 9)], HELD_OUT))
    assert junk.perplexity > 1e6 * prose.perplexity
    assert junk.bits_per_byte > 3 * prose.bits_per_byte


def test_a_new_name_is_learnt_and_its_misspellings_are_not(models):
    topical = ldangram.load(models["shrinkage"])

    def gain(word, is_open):
        both = [topical.document(cache=on, open_vocabulary=is_open) for on in (True, False)]
        cached, plain = (d.score("the Qwyx of") and d.full_scores(f"a {word}")[1][0] for d in both)
        return cached - plain

    assert gain("Qwyx", is_open=True) > 3
    assert max(gain("Qwix", True), gain("Qwix", False), gain("Qwyx", False)) <= 0


def test_hypotheses_that_branch_at_random_score_as_if_each_were_alone(topical):
    generator, sentences = random.Random(0), [words for text in TRAINING[:40] for words in text]
    live = [(topical.document(cache=True), [])]
    for _ in range(300):
        document, read = generator.choice(live[-8:] if generator.random() < 0.9 else live)
        more = generator.choices(sentences, k=generator.choice([1, 1, 1, 60]))
        document = document.copy()
        scores = [document.score(words) for words in more]
        live.append((document, read + more))
        (alone,) = topical.score_documents([read + more], cache=True, detail="sentences")
        assert scores == pytest.approx([s.log10_probability for s in alone.sentences[len(read) :]])


def test_copies_may_go_to_other_threads_and_processes(topical):
    document = topical.document(cache=True)
    document.score(HELD_OUT[0][0])

    def read(scorer, text):
        return [scorer.score(words) for words in text]

    expected = [read(pickle.loads(pickle.dumps(document)), text) for text in HELD_OUT]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, [document.copy() for _ in HELD_OUT], HELD_OUT)) == expected


def test_states_are_equal_when_the_same_words_were_read(topical):
    whole, by_word, other = (topical.document(cache=True) for _ in range(3))
    whole.score("the sea0")
    other.score("the sea1")
    for word in ("the", "sea0", "</s>"):
        by_word.score_word(word)
    assert len({whole.state, by_word.state, other.state}) == 2


def test_a_hypothesis_takes_under_two_kilobytes(topical):
    document = topical.document(cache=True)
    for words in corpora.planted(1, sentences=1000)[0]:
        document.score(words)
    document.copy().score("the sea0 of")
    tracemalloc.start()
    hypotheses = [document.copy() for _ in range(500)]
    for number, hypothesis in enumerate(hypotheses):
        hypothesis.score(f"the sea{number % 50}")
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 2048 * len(hypotheses)


def test_an_endless_document_keeps_a_bounded_table_that_sums_to_one(topical):
    words = [word for text in corpora.planted(2400) for words in text for word in words]
    sentences = [words[start : start + 5000] for start in range(0, len(words), 5000)]
    assert len(words) > 2 * cache.MAX_TOKENS
    document, earlier, scores = topical.document(cache=True), [], []
    for sentence in sentences:
        earlier.append(document.copy())
        scores.append(document.score(sentence))
    assert document.next_word_probabilities("the").sum() == pytest.approx(1, abs=1e-4)
    assert len(document._context.cache_history.keys()) < 8 * cache.MAX_TOKENS
    assert [old.score(s) for old, s in zip(earlier, sentences, strict=True)] == scores
    assert topical.evaluate([sentences], cache=True).log10_probability == pytest.approx(sum(scores))
