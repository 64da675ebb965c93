#!/usr/bin/env python3
"""The other LDA programs, each run in a process of its own by figures.py.

They read an ldangram index, so all have the same words. Loading it is not timed.
"""

import json
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np
from measuring import EXISTING
from scipy import sparse

from ldangram import load
from ldangram.api.model import loaded_model
from ldangram.jit.kernels import Array
from ldangram.ngrams.index import Index
from ldangram.store.opening import open_store

TOPICS, ALPHA, ETA = 20, 0.1, 0.01
_SWEEPS_BETWEEN_CHECKS = 10


def _open_index(path: Path) -> Index:
    return Index(open_store(path, "index"), 1)


def _bags(tokens: Array, offsets: Array, words: int) -> Any:
    bags = sparse.csr_matrix((np.ones(len(tokens)), tokens, offsets), (len(offsets) - 1, words))
    bags.sum_duplicates()
    return bags


def completion_perplexity(beta: Array, held_out: Index) -> float:
    """Fit θ to each segment's even tokens and score its odd ones, given β (words × topics)."""
    tokens, log_probability, count = held_out.tokens.read(), 0.0, 0
    for start, stop in pairwise(held_out.segments.read()):
        seen, unseen = beta[tokens[start:stop:2]], beta[tokens[start + 1 : stop : 2]]
        theta = np.ones(TOPICS)
        for _ in range(30):
            theta = ALPHA + theta * (seen.T @ (1 / (seen @ theta)))
        log_probability += np.log(unseen @ (theta / theta.sum())).sum()
        count += len(unseen)
    return float(np.exp(-log_probability / count))


def _gensim(index: Index, threads: int) -> Iterator[tuple[float, Array]]:
    from gensim.matutils import Sparse2Corpus
    from gensim.models import LdaModel

    size = index.table(1).size
    corpus = list(Sparse2Corpus(_bags(index.tokens.read(), index.segments.read(), size), False))
    names = {word: str(word) for word in range(size)}
    model = LdaModel(None, TOPICS, names, alpha=ALPHA, eta=ETA, eval_every=None, random_state=0)
    while True:
        started = time.perf_counter()
        model.update(corpus)
        yield time.perf_counter() - started, model.get_topics().T


def _tomotopy(index: Index, threads: int) -> Iterator[tuple[float, Array]]:
    import tomotopy

    model, tokens = tomotopy.LDAModel(k=TOPICS, alpha=ALPHA, eta=ETA, seed=0), index.tokens.read()
    for start, stop in pairwise(index.segments.read()):
        model.add_doc(list(map(str, tokens[start:stop].tolist())))
    model.train(0, workers=threads)
    beta, words = np.full((index.table(1).size, TOPICS), 1e-12), list(map(int, model.used_vocabs))
    while True:
        started = time.perf_counter()
        model.train(_SWEEPS_BETWEEN_CHECKS, workers=threads)
        seconds = time.perf_counter() - started
        beta[words] = np.column_stack([model.get_topic_word_dist(z) for z in range(TOPICS)])
        yield seconds, beta


@click.group()
def main() -> None:
    """Each command prints one JSON object."""


@main.command()
@click.argument("index", type=EXISTING)
@click.argument("threads", type=int)
def sklearn(index: Path, threads: int) -> None:
    """Seconds for one batch pass over whole documents, on one job or `threads` if quicker."""
    from sklearn.decomposition import LatentDirichletAllocation

    corpus = _open_index(index)
    bags = _bags(corpus.tokens.read(), corpus.documents.read(), corpus.table(1).size)

    def fit(passes: int, jobs: int) -> float:
        started = time.perf_counter()
        LatentDirichletAllocation(
            TOPICS,
            doc_topic_prior=ALPHA,
            max_iter=passes,
            max_doc_update_iter=15,
            mean_change_tol=0,
            n_jobs=jobs,
            random_state=0,
        ).fit(bags)
        return time.perf_counter() - started

    fit(1, threads)  # starts its worker processes
    click.echo(
        json.dumps({"seconds": min((fit(4, jobs) - fit(1, jobs)) / 3 for jobs in {1, threads})})
    )


@main.command()
@click.argument("peer", type=click.Choice(("gensim", "tomotopy")))
@click.argument("index", type=EXISTING)
@click.argument("held_out", type=EXISTING)
@click.argument("model", type=EXISTING)
@click.argument("threads", type=int)
@click.argument("limit", type=float)
def race(peer: str, index: Path, held_out: Path, model: Path, threads: int, limit: float) -> None:
    """Train PEER until it predicts HELD_OUT as well as MODEL, of order 1, or for LIMIT seconds."""
    ours, text = load(model), _open_index(held_out)
    words = np.arange(len(ours.words), dtype=np.int32)
    beta, _ = loaded_model(ours).scorer.topic_probabilities(np.full(1, -1), words)
    target, total = completion_perplexity(beta.astype(np.float64), text), 0.0
    for seconds, beta in {"gensim": _gensim, "tomotopy": _tomotopy}[peer](
        _open_index(index), threads
    ):
        total += seconds
        reached = completion_perplexity(beta.astype(np.float64), text)
        if reached <= target or total > limit:
            break
    click.echo(json.dumps({"seconds": total, "perplexity": reached, "target": target}))


if __name__ == "__main__":
    main()
