import json
import math
from itertools import combinations

import numpy as np
import pytest

import ldangram
from ldangram.scoring import batches
from ldangram.scoring import topics as coherence

from .. import corpora, reference, stores

COUNTS = reference.count_ngrams(corpora.TRAINING, 1)


def test_the_matrix_has_a_distribution_for_each_topic_and_they_mix_to_the_corpus(model):
    matrix, topics = model.topic_word_matrix(), model.list_topics()
    assert matrix.shape == (model.topics, len(model.words))
    assert matrix.sum(axis=1) == pytest.approx(1, abs=1e-5)
    frequencies = np.array([COUNTS[word,] for word in model.words]) / COUNTS.total()
    assert [topic.share for topic in topics] @ matrix == pytest.approx(frequencies, abs=2e-3)


def test_words_are_listed_by_their_score(models):
    model, posteriors = ldangram.load(models["shrinkage"]), stores.posteriors(models["shrinkage"])
    for topic in model.list_topics(words=30):

        def score(word, topic=topic):
            posterior = posteriors[word,]
            lift = posterior[topic.topic] / posterior.sum() / topic.share
            return math.sqrt(COUNTS[word,] * posterior[topic.topic]) * math.log(lift / 1.05)

        candidates = [word for word in model.words[20:] if COUNTS[word,] >= 3]
        scores = list(map(score, topic.words))
        assert scores == sorted(scores, reverse=True)
        assert (
            max(score(word) for word in candidates if word not in topic.words) <= scores[-1] + 1e-6
        )


def test_coherence_is_the_mean_npmi(models, training_text, cli, monkeypatch):
    monkeypatch.setattr(coherence, "WINDOW_TOKENS", 20)
    monkeypatch.setattr(batches, "BUFFER_BYTES", 999)
    texts = [[event[0] for event in reference.events(text, 1)] for text in corpora.TRAINING]
    windows = [set(text[at : at + 20]) for text in texts for at in range(0, len(text), 20)]

    def npmi(a, b):
        both, *alone = (np.mean([words <= w for w in windows]) for words in ({a, b}, {a}, {b}))
        return math.log(both / math.prod(alone)) / -math.log(both) if both else -1

    for topic in json.loads(cli("topics", models["shrinkage"], training_text, "--json").out):
        expected = np.mean([npmi(*pair) for pair in combinations(topic["words"], 2)])
        assert topic["coherence"] == pytest.approx(expected)
    assert "mean NPMI 0." in cli("topics", models["shrinkage"], training_text).out
