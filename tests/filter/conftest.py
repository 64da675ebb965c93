import json
import random

import pytest

import ldangram

from .. import corpora

_generator = random.Random(0)
GOOD = [
    corpora.as_text([document]).strip() for document in corpora.planted(6, seed=3, sentences=30)
]
JUNK = {
    "high_perplexity": " ".join("".join(_generator.choices("qwxzjk", k=7)) for _ in range(80)),
    "high_cache_gain": "the sea0 of sea1 the sea0\n" * 40,
    "too_short": "the sea0",
    "empty": "",
}
POOL = [*GOOD[:3], *JUNK.values(), *GOOD[3:]]


def spam(documents, seed):
    """Good text with a refrain."""
    corpus = corpora.planted(documents, seed, sentences=30)
    return [
        [[*words, "the", "a", words[-1]] if n % 5 == 0 else words for n, words in enumerate(text)]
        for text in corpus
    ]


def as_jsonl(texts):
    return "".join(json.dumps({"n": n, "text": text}) + "\n" for n, text in enumerate(texts))


@pytest.fixture(scope="session")
def wanted(models):
    return ldangram.load(models["shrinkage"])


@pytest.fixture(scope="session")
def cutoffs(wanted):
    return ldangram.calibrate(wanted, corpora.GOOD)


@pytest.fixture(scope="session")
def contrasting(wanted):
    return ldangram.calibrate(wanted, corpora.GOOD, unlike=spam(50, 5))


@pytest.fixture(scope="session")
def reasons(wanted, cutoffs):
    """Why each of `POOL` is dropped."""
    return [
        verdict.reason for verdict in ldangram.judge(wanted, [{"text": t} for t in POOL], cutoffs)
    ]


@pytest.fixture
def run(wanted, cutoffs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *files, **arguments: ldangram.filter_corpus(
        wanted, *files, cutoffs=cutoffs, **arguments
    )
