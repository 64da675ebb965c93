from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import digamma

import ldangram
from ldangram.lda.em import EM
from ldangram.lda.m_step import COUNT_FLOOR, fit_alpha
from ldangram.methods.kulhanek import training as kulhanek

from .. import corpora, reference, stores

TOY = corpora.planted(9, sentences=4)
TOPICS, PASSES, ITERATIONS = 3, 3, 6


def best_alpha(gammas):
    mean = np.mean([digamma(gamma) - digamma(gamma.sum()) for gamma in gammas])
    return brentq(lambda a: digamma(len(gammas[0]) * a) - digamma(a) + mean, 1e-4, 1e4)


def naive_pass(counts, documents, alpha, earlier_gammas):
    beta, expected = reference.normalise(counts, COUNT_FLOOR), defaultdict(float)
    gammas, bound = [], 0
    for events, earlier in zip(documents, earlier_gammas, strict=True):
        rows = np.array([beta[event] for event in events])
        gamma = reference.infer(rows, alpha, ITERATIONS)
        if earlier is not None and reference.bound(rows, alpha, gamma) < reference.bound(
            rows, alpha, earlier
        ):
            gamma = reference.infer(rows, alpha, ITERATIONS, earlier)
        for event, phi in zip(events, reference.phi_of(rows, gamma), strict=True):
            expected[event] += phi
        gammas.append(gamma)
        bound += reference.bound(rows, alpha, gamma)
    return dict(expected), gammas, bound


def test_em_follows_the_equations(tmp_path, monkeypatch):
    stored_gammas, run_pass = [], EM.run_pass

    def recording(em, plan):
        summary = run_pass(em, plan)
        stored_gammas.append(em.latest("gamma.npy").read())
        return summary

    monkeypatch.setattr(EM, "run_pass", recording)
    monkeypatch.setattr(kulhanek, "HELD_ALPHA_PASSES", 1)
    stopping = {
        "passes": PASSES,
        "tolerance": 0,
        "inner_iterations": ITERATIONS,
        "inner_tolerance": 0,
    }
    model = ldangram.train(
        TOY, tmp_path / "model", method="kulhanek", topics=TOPICS, seed=5, **stopping
    )
    stages, words = stores.manifest(model)["stages"], stores.words(model)

    start = np.random.default_rng(5).random((len(words), TOPICS)) + 1 / len(words)  # equation 3.5
    counts, alpha = {(word,): row for word, row in zip(words, start, strict=True)}, 0.1
    for order in (1, 2, 3):
        documents = [list(reference.events(document, order)) for document in TOY]
        if order > 1:  # equation 3.4
            lower = reference.normalise(counts, COUNT_FLOOR)
            counts = {event: lower[event[1 - order :]] for events in documents for event in events}
        gammas = [None] * len(TOY)
        for number in range(1, PASSES + 1):
            counts, gammas, bound = naive_pass(counts, documents, alpha, gammas)
            alpha = best_alpha(gammas) if (order, number) != (1, 1) else alpha
            found = stages[f"em-{order}-pass-{number}"]
            assert (found["bound"], found["alpha"]) == pytest.approx((bound, alpha), rel=1e-4)
            assert stored_gammas.pop(0) == pytest.approx(np.array(gammas), rel=1e-3, abs=1e-4)

    folded = defaultdict(float)
    for event, row in counts.items():
        for suffix in reference.suffixes(event):
            folded[suffix] += row
    stored = stores.expected_counts(model)
    for ngram, row in folded.items():
        assert stored[ngram] == pytest.approx(row, rel=1e-3, abs=1e-4)


def test_each_topic_is_kneser_ney_over_its_discretised_counts(models):
    model, expected = ldangram.load(models["kulhanek"]), stores.expected_counts(models["kulhanek"])
    summary = stores.manifest(model.path)["stages"]["topics"]
    tokens = np.array(summary["topic_tokens"])
    topics = [
        reference.KneserNey(
            {
                g: max(1, int(0.5 + row[z] * (tokens.sum() / tokens[z])))
                for g, row in expected.items()
                if row.any()
            },
            order=3,
            clamp=True,
        )
        for z in range(4)
    ]
    document = corpora.HELD_OUT[0]
    beta = np.array(
        [[topic.probability(event) for topic in topics] for event in reference.events(document, 3)]
    )
    baseline = reference.KneserNey(reference.count_ngrams(corpora.TRAINING, 3), 3)
    (rates, weights, _), log10 = stores.gate(model.path), 0
    followed = reference.follow_topics([(row, np.ones(4)) for row in beta], np.full(4, 4), rates)
    by_rates = (by_rate for by_rate, _ in followed)
    for event, by_rate in zip(reference.events(document, 3), by_rates, strict=True):
        history = tuple(word if word in model.words else "<unk>" for word in event[:-1])
        features, experts = (
            reference.history_features(baseline, history),
            [baseline.probability(event)],
        )
        log10 += np.log10(reference.gate(features, weights, np.r_[experts, by_rate]))
    assert model.evaluate([document]).log10_probability == pytest.approx(log10, rel=1e-6)
    bound = reference.bound(beta, summary["alpha"], reference.infer(beta, summary["alpha"], 50))
    by_bound = model.evaluate([document], protocol="bound")
    assert by_bound.log10_probability == pytest.approx(bound / np.log(10), rel=1e-4)


@pytest.mark.parametrize("start", ["lower", "random"])
def test_the_bound_never_falls(index, tmp_path, start):
    model = ldangram.train(
        index, tmp_path / "m", method="kulhanek", topics=5, start=start, passes=16, tolerance=0
    )
    passes = [stage for stage in stores.manifest(model)["stages"].values() if "bound" in stage]
    assert len(passes) == (48 if start == "lower" else 16)
    for before, after in pairwise(passes):
        if before["order"] == after["order"]:
            assert after["bound"] >= before["bound"] - 1e-6 * abs(
                before["bound"]
            )  # float32's noise


def test_em_stops_at_the_tolerance_and_a_given_alpha_is_held(index, tmp_path):
    model = ldangram.train(
        index, tmp_path / "m", method="kulhanek", topics=4, order=1, alpha=0.3, tolerance=1e-3
    )
    passes = [stage for stage in stores.manifest(model)["stages"].values() if "bound" in stage]
    assert len(passes) < 60
    assert passes[-1]["bound"] == pytest.approx(passes[-2]["bound"], rel=1e-3)
    assert {stage["alpha"] for stage in passes} == {0.3}


@pytest.mark.parametrize("start", [1e-3, 0.1, 500])
@pytest.mark.parametrize("truth", [0.02, 0.7, 30])
def test_newton_raphson_finds_alpha_from_any_start(start, truth):
    assert fit_alpha(start, 20, digamma(truth) - digamma(20 * truth)) == pytest.approx(
        truth, rel=1e-5
    )
