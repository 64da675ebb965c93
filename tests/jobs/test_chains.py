"""Models that have been through several edits. All are synthetic."""

import random

import numpy as np
import pytest

import ldangram

from .. import backoff

TEXTS = backoff.sentences(25, seed=7)


def documents(seed, count=30):
    """Each prefers some of the words."""
    generator = random.Random(seed)
    return [
        backoff.sentences(25, generator.random(), generator.sample(backoff.WORDS, 4))
        for _ in range(count)
    ]


def edit(step, model, output, seed):
    if step == "mix":
        other = backoff.write(
            output.with_suffix(".arpa"), backoff.random_model(3, seed, [*"abxyz"])
        )
        ldangram.mix([model, other], output, weights=[0.7, 0.3])
    elif step == "base":
        ldangram.train(documents(seed), output, base=model, topics=3, passes=3)
    elif step == "prune":
        ldangram.prune(model, output, threshold=2e-4)
    else:
        ldangram.tune(model, documents(seed + 100), output)
    return output


@pytest.mark.parametrize("chain", ["base prune tune", "prune mix base prune", "mix mix base mix"])
def test_every_link_of_a_chain_sums_to_one(tmp_path, chain):
    model = backoff.write(
        tmp_path / "start.arpa", backoff.random_model(4, len(chain), closed=False)
    )
    for seed, step in enumerate(chain.split()):
        model = edit(step, model, tmp_path / str(seed), seed)
        loaded = ldangram.load(model)
        assert np.allclose(backoff.sums(loaded, TEXTS), 1, rtol=0, atol=1e-5), step
        assert ldangram.verify(model) == []
        if loaded.topics > 1:
            path = ldangram.export_arpa(
                model, tmp_path / f"{seed}.arpa", adapt_to=[TEXTS], force=True
            )
            assert np.allclose(backoff.sums(ldangram.load(path), TEXTS), 1, rtol=0, atol=2e-5)


@pytest.mark.parametrize("gain", [10, 1e4, 1e9, 1e20])
def test_topics_on_a_base_with_a_huge_backoff_sum_to_one(tmp_path, gain):
    source, words = backoff.steep_model(gain), [*"abc"]
    path, texts = backoff.write(tmp_path / "base.arpa", source), backoff.sentences(200, words=words)
    assert backoff.scores(ldangram.load(path), texts) == pytest.approx(
        backoff.expected_scores(source, texts), abs=1e-5
    )
    corpus = [texts[first : first + 20] for first in range(0, 200, 20)]
    model = ldangram.train(corpus, tmp_path / "model", base=path, topics=2)
    for edited in (model, ldangram.prune(model, tmp_path / "pruned", ngrams=8)):
        assert np.allclose(backoff.sums(ldangram.load(edited), texts[:9]), 1, rtol=0, atol=1e-5)


@pytest.mark.parametrize("order", [2, 3, 5])
def test_any_backoffs_score_as_the_file_says(tmp_path, order):
    model = backoff.wild_model(order, order)
    model["a",] = (-99, 99.999)
    path = ldangram.import_arpa(backoff.write(tmp_path / "model.arpa", model), tmp_path / "model")
    texts, again = backoff.sentences(200), ldangram.export_arpa(path, tmp_path / "again.arpa")
    for loaded in map(ldangram.load, (path, again)):
        assert backoff.scores(loaded, texts) == pytest.approx(
            backoff.expected_scores(model, texts), abs=1e-4
        )
    assert ldangram.verify(path) == []
