import json
import math
import random

import numpy as np
import pytest

import ldangram
from ldangram import Resources
from ldangram.lda import e_step

from .. import corpora, stores
from ..conftest import KINDS

METHODS = ["shrinkage", "kulhanek"]
_LETTERS = random.Random(0).choices("abcdefg", k=30_000)
AWKWARD = {
    "one word": (["a"], 3),
    "a few sentences": (["the cat sat\nthe dog sat\na cat"], 3),
    "every line repeated": (["a b c\na b c\nd e\nd e"] * 20, 3),
    "literal unknowns": (["a <unk> b\n<unk>", "<unk> <unk>"], 3),
    "letters on one very long line": ([" ".join(_LETTERS)], 3),
    "no blank lines": ([[words for document in corpora.TRAINING[:30] for words in document]], 3),
    "hundreds of topics for five documents": (corpora.TRAINING[:5], 200),
}


@pytest.mark.parametrize("method", METHODS)
def test_one_seed_gives_one_model_at_any_threads_and_memory(
    index, tmp_path, tiny_tasks, monkeypatch, method
):
    def train(name, threads, seed=0):
        options = KINDS[method] | {"passes": 4, "seed": seed}
        return stores.contents(
            ldangram.train(index, tmp_path / name, **options, resources=Resources(threads=threads))
        )

    alone = train("alone", 1)
    assert train("reseeded", 1, seed=1)["topics"] != alone["topics"]
    # Every count then goes through the locks, and threads take turns segment by segment.
    monkeypatch.setattr(e_step, "_PRIVATE_BYTES", 0)
    monkeypatch.setattr(e_step, "_CELLS_PER_BATCH", 1)
    assert train("threads", 5) == alone
    tiny_tasks(40_000)
    assert train("cut", 3) == alone


def test_an_index_gives_the_same_arrays_as_its_text(models, training_text, tmp_path):
    direct = ldangram.train(training_text, tmp_path / "model", **KINDS["shrinkage"])
    assert stores.manifest(direct)["files"] == stores.manifest(models["shrinkage"])["files"]


@pytest.mark.parametrize("method", METHODS)
def test_planted_topics_are_recovered(models, held_out, method):
    topics = ldangram.load(models[method]).list_topics(words=8, phrases=3)
    subjects = [{word.rstrip("0123456789") for word in topic.words} for topic in topics]
    assert sorted(map(list, subjects)) == sorted([subject] for subject in corpora.SUBJECTS)
    for topic, (subject,) in zip(topics, subjects, strict=True):
        assert topic.phrases
        assert all(subject in phrase for phrase in topic.phrases)


def test_at_order_1_both_methods_gain_alike(training_text, held_out, tmp_path):
    gains = []
    for method in METHODS:
        model = ldangram.train(training_text, tmp_path / method, **KINDS[method] | {"order": 1})
        result = ldangram.load(model).evaluate(held_out)
        gains.append(math.log(result.baseline_perplexity / result.perplexity))
    assert gains[1] == pytest.approx(gains[0], rel=0.2)


def test_short_documents_with_nothing_in_common_do_no_harm(tmp_path):
    """Left as segments of their own, they would give a model far worse than Kneser-Ney."""
    generator, words = random.Random(0), [f"w{rank}" for rank in range(5000)]
    weights = [1 / (rank + 1) for rank in range(len(words))]
    documents = [" ".join(generator.choices(words, weights, k=5)) for _ in range(21_000)]
    model = ldangram.load(ldangram.train(documents[1000:], tmp_path / "model"))
    result = model.evaluate(documents[:1000])
    assert result.perplexity < 1.05 * result.baseline_perplexity


def test_settings_may_be_numpy_scalars(tmp_path):
    two = np.int64(2)
    model = ldangram.train(
        corpora.TRAINING[:4], tmp_path / "m", topics=two, order=two, min_count=two, passes=two
    )
    assert ldangram.load(model).topics == 2


def test_topics_beat_the_baseline(models, held_out):
    result = ldangram.load(models["shrinkage"]).evaluate(held_out)
    assert result.perplexity < 0.9 * result.baseline_perplexity


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_corpora_train(tmp_path, name, method):
    corpus, topics = AWKWARD[name]
    path = ldangram.train(
        corpus, tmp_path / "model", topics=topics, method=method, order=5, passes=12
    )
    model = ldangram.load(path)
    assert ldangram.verify(path) == []
    assert model.document().next_word_probabilities("a").sum() == pytest.approx(1, abs=1e-5)
    for protocol in ("left-to-right", "bound"):
        assert 1 <= model.evaluate(corpus, protocol=protocol).perplexity < math.inf
    assert len(model.list_topics(3, 3)) == topics


def test_dead_topics_are_counted_and_warned_of(cli, training_text, models):
    assert "4 of 4" in cli("info", models["shrinkage"]).out
    errors = cli("train", "-o", "model", "--topics", 400, stdin=b"a b c\n\nd e f").err
    live = json.loads(cli("info", "model", "--json").out)["live_topics"]
    assert f"{live} of 400 topics in use" in errors
    assert f"warning: {400 - live} of the 400 topics have almost no words" in errors
