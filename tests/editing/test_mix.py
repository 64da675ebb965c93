import numpy as np
import pytest

import ldangram
from ldangram.editing.mix import fit_weights

from .. import backoff, corpora, stores

MODELS = [
    backoff.random_model(2, seed=1, words=backoff.WORDS[:6]),
    backoff.random_model(4, seed=2, words=backoff.WORDS[3:]),
    backoff.random_model(1, seed=3, words=["a", "z"]),
]
WEIGHTS = [0.5, 0.3, 0.2]


def over_the_union(model, size, ngram):
    known = backoff.vocabulary(model)
    *history, word = (word if word in known else "<unk>" for word in ngram)
    history = tuple(history[max(0, len(ngram) - max(map(len, model))) :])
    share = 1 / (size - len(known) + 1) if word == "<unk>" else 1
    return share * backoff.probability(model, history, word)


def test_each_ngram_of_the_union_has_the_weighted_sum(cli, tmp_path, tiny_tasks):
    paths = [backoff.write(tmp_path / f"{i}.arpa", model) for i, model in enumerate(MODELS)]
    assert ldangram.mix(paths, "mixed", weights=WEIGHTS) == pytest.approx(WEIGHTS)
    cli("verify", "mixed")
    cli("export", "arpa", "mixed", "-o", "mixed.arpa")
    found = stores.arpa(tmp_path / "mixed.arpa")
    assert found.keys() == set().union(*MODELS)
    size = len(backoff.vocabulary(found))
    for ngram in found.keys() - {("<s>",)}:
        each = [over_the_union(model, size, ngram) for model in MODELS]
        assert found[ngram][0] == pytest.approx(np.log10(np.dot(WEIGHTS, each)), abs=1e-5)
    sums = backoff.sums(ldangram.load("mixed"), backoff.sentences(20))
    assert np.allclose(sums, 1, rtol=0, atol=1e-6)
    tiny_tasks(4000)
    ldangram.mix(paths, "again", weights=WEIGHTS)
    assert stores.contents(tmp_path / "again") == stores.contents(tmp_path / "mixed")


def test_em_finds_the_weights_that_made_a_sample():
    generator = np.random.default_rng(0)
    models = generator.dirichlet(np.full(30, 0.3), 3)
    sample = generator.choice(30, 50_000, p=np.dot(WEIGHTS, models))
    assert fit_weights(models[:, sample]) == pytest.approx(WEIGHTS, abs=0.01)


def test_fitted_weights_follow_the_text_and_topics_go_on_top(cli, refused, tmp_path, training_text):
    for name, first in (("even", 0), ("odd", 1)):
        ldangram.train(corpora.TRAINING[first::2], name, topics=1, order=2 + first)
    text = corpora.write(tmp_path / "text", corpora.GOOD[0:60:2] + corpora.GOOD[1:20:2])
    printed = cli("mix", "even", "odd", "--tune-on", text, "-o", "mixed").out.split()
    assert printed[::2] == ["even", "odd"] and 0.65 < float(printed[1]) < 0.85
    ldangram.mix(["even", "odd"], "halves", weights=[0.5, 0.5])
    fitted, halves = (ldangram.load(name).evaluate(text).perplexity for name in ("mixed", "halves"))
    assert fitted < halves
    on_top = ldangram.train(training_text, "topics", topics=4, base="mixed")
    assert ldangram.load(on_top).evaluate(text).perplexity < 0.9 * fitted
    assert "either --weights or --tune-on" in refused("mix", "even", "odd", "-o", "x")
    assert "needs 2 numbers" in refused("mix", "even", "odd", "-o", "x", "--weights", "1")
    assert "sum to 1" in refused("mix", "even", "odd", "-o", "x", "--weights", "1,1")
    assert "also used" in refused("mix", "even", "odd", "-o", "odd", "--weights", "1,0", "--force")
