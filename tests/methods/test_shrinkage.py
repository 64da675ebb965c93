from collections import Counter, defaultdict
from itertools import accumulate

import numpy as np
import pytest

import ldangram
from ldangram.jobs.train import build_vocabulary
from ldangram.lda.m_step import COUNT_FLOOR
from ldangram.methods.shrinkage import fitting as stages

from .. import corpora, reference, stores


def test_the_words_posteriors_follow_the_equations(tmp_path):
    corpus, topics = corpora.ONE_SEGMENT_EACH[:60], 3
    model = ldangram.train(corpus, tmp_path / "model", topics=topics, passes=5, order=1)
    words = [(word,) for word in stores.words(model)]
    start = np.random.default_rng(0).random((len(words), topics)) + 1 / len(words)
    counts, seen = dict(zip(words, start, strict=True)), reference.count_ngrams(corpus, 1)
    for _ in range(5):
        smoothed = {word: counts[word] + stages.SMOOTHING * (word in seen) for word in words}
        beta = reference.normalise(smoothed, COUNT_FLOOR)
        counts = defaultdict(lambda: np.zeros(topics))
        for events in (list(reference.events(document, 1)) for document in corpus):
            rows = np.array([beta[event] for event in events])
            phis = reference.phi_of(rows, reference.infer(rows, 0.1, 10))
            for event, phi in zip(events, phis, strict=True):
                counts[event] += phi
    totals = sum(counts.values())
    expected = [(counts[w] + 5 * totals / totals.sum()) / (counts[w].sum() + 5) for w in words]
    assert np.allclose(list(stores.posteriors(model).values()), expected, rtol=0, atol=1e-3)


def test_prediction_follows_the_equations(models):
    path = models["shrinkage"]
    baseline = reference.KneserNey(reference.count_ngrams(corpora.TRAINING, 3), 3)
    anchors = {g[:-1] for g in stores.marked(path, "has_posterior")}
    anchors |= {history for history, after in baseline.successors.items() if len(after) > 32}
    assert anchors == {(), *stores.marked(path, "is_anchored")}
    events = list(reference.events(corpora.HELD_OUT[0][:3], 3))
    events = [
        tuple(w if w in {"<s>", *baseline.words} else "<unk>" for w in event) for event in events
    ]
    document, weights = ldangram.load(path).document(), stores.gate(path)[1]
    followed = reference.shrinkage_experts(path, baseline, events)
    for event, (by_rate, _) in zip(events, followed, strict=True):
        features = reference.history_features(baseline, event[:-1])
        expected = reference.gate(features, weights, np.r_[baseline.probability(event), by_rate])
        assert document.score_word(event[-1]) == pytest.approx(np.log10(expected), abs=1e-5)


def test_early_passes_see_samples_that_add_up_to_the_corpus(
    index, tmp_path, monkeypatch, tiny_tasks
):
    tokens = stores.manifest(index)["stages"]["text"]["tokens"]
    monkeypatch.setattr(stages, "SAMPLE_TOKENS", tokens // 12)
    model = ldangram.train(index, tmp_path / "model", topics=4, passes=6)
    seen = [
        stage["tokens"] for stage in stores.manifest(model)["stages"].values() if "bound" in stage
    ]
    assert (sum(seen[:3]), *seen[3:]) == (tokens, seen[0], tokens, tokens)
    tiny_tasks(100_000)
    assert stores.contents(
        ldangram.train(index, tmp_path / "cut", topics=4, passes=6)
    ) == stores.contents(model)


def test_many_topics_carry_counts_from_one_small_sample_to_the_next(
    index, tmp_path, monkeypatch, tiny_tasks
):
    monkeypatch.setattr(stages, "MANY_TOPICS", 4)
    monkeypatch.setattr(stages, "SMALL_SAMPLE_TOKENS", 10)
    model = ldangram.train(index, tmp_path / "model", topics=4, passes=11)
    summaries = stores.manifest(model)["stages"]
    seen = [stage["tokens"] for stage in summaries.values() if "bound" in stage]
    assert sum(seen[:10]) == seen[10] == summaries["text"]["tokens"]
    expected = [*seen[:2], *accumulate(seen[2:10], lambda last, own: 0.7 * last + own), *seen[10:]]
    held = [sum(stage["topic_tokens"]) for stage in summaries.values() if "bound" in stage]
    assert held == pytest.approx(expected, rel=1e-4)
    tiny_tasks(100_000)
    cut = ldangram.train(index, tmp_path / "cut", topics=4, passes=11)
    assert stores.contents(cut) == stores.contents(model)


def test_many_topics_keep_fewer_posteriors_and_still_sum_to_one(many_topics, models, tmp_path):
    few, many = (stores.manifest(m)["stages"]["topics"] for m in (models["shrinkage"], many_topics))
    assert 0 < sum(many["sizes"][1:]) < sum(few["sizes"][1:]) / 2
    assert 0 < many["anchors"] < few["anchors"] / 2
    successors = Counter(ngram[:-1] for ngram in stores.model_ngrams(many_topics))
    for anchor in [(), *stores.marked(many_topics, "is_anchored")]:
        del successors[anchor]
    crowded = dict(successors.most_common(20))
    assert 24 < max(crowded.values()) <= 32
    pruned = ldangram.prune(many_topics, tmp_path / "pruned", threshold=1e-5)
    packed = ldangram.pack(many_topics, tmp_path / "packed")
    for path, error in ((many_topics, 1e-5), (pruned, 1e-5), (packed, 0.02)):
        document = ldangram.load(path).document()
        document.score(corpora.HELD_OUT[0][0])
        for history in crowded:
            words = [word for word in history if word != "<s>"]
            assert document.next_word_probabilities(words).sum() == pytest.approx(1, abs=error)


def test_a_common_ngram_has_a_posterior_however_few_words_there_are(tmp_path):
    documents = ["a b c\n" * 16] * 255 + ["d e\n" * 16] * 254
    model = ldangram.train(documents, tmp_path / "m", topics=130, passes=1)
    assert stores.manifest(model)["stages"]["topics"]["sizes"][1:] == [4, 3]


def test_topics_are_not_lost_to_their_first_draw_for_the_commonest_words(
    tmp_path, monkeypatch, tiny_tasks
):
    odds = 1 / np.arange(1, 20_001)
    ranks = np.random.default_rng(0).choice(len(odds), (300, 300), p=odds / odds.sum())
    corpus = [" ".join(map(str, document)) for document in ranks]

    def shares(name):
        model = ldangram.train(corpus, tmp_path / name, topics=300, order=1, passes=1)
        return np.load(model / "topics/shares.npy") * 300

    whole = shares("whole")
    assert whole.min() > 0.02
    tiny_tasks(4_000_000)
    assert np.array_equal(shares("cut"), whole)
    monkeypatch.setattr(stages, "QUIET_WORDS", 0)
    assert (shares("loud") < 0.02).sum() > 30


def test_topics_do_not_collapse_on_one_subject(tmp_path):
    model = ldangram.train(corpora.TRAINING[::4], tmp_path / "model", topics=5)
    assert stores.manifest(model)["stages"]["topics"]["alpha"] < 10
    assert np.load(model / "topics/posteriors.npy")[3:50].std(axis=1).mean() > 0.1 * 65535


def test_words_that_never_occur_do_not_kill_topics(index, models, held_out, tmp_path):
    unused = [[[f"unused{i}-{j}" for j in range(1000)] for i in range(600)]]
    vocab = build_vocabulary(corpora.TRAINING + unused, tmp_path / "vocab")
    padded = ldangram.train(corpora.TRAINING, tmp_path / "model", topics=4, vocab=vocab)
    usual, found = (ldangram.load(m).evaluate(held_out) for m in (models["shrinkage"], padded))
    assert np.load(padded / "topics/shares.npy").min() > 0.15
    assert found.perplexity / found.baseline_perplexity == pytest.approx(
        usual.perplexity / usual.baseline_perplexity, abs=0.02
    )
