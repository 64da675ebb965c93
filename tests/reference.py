"""Slow implementations that read like their definitions. An n-gram is a tuple of words."""

from collections import Counter, defaultdict

import numpy as np
from scipy.special import digamma, gammaln


def events(document, order):
    """For each predicted token, the longest n-gram that ends there."""
    for sentence in document:
        words = ["<s>", *sentence, "</s>"]
        for stop in range(2, len(words) + 1):
            yield tuple(words[max(0, stop - order) : stop])


def suffixes(ngram):
    return [ngram[start:] for start in range(len(ngram))]


def count_ngrams(corpus, order):
    return Counter(
        suffix
        for document in corpus
        for event in events(document, order)
        for suffix in suffixes(event)
    )


class KneserNey:
    def __init__(self, counts, order, clamp=False):
        self.words = sorted({ngram[-1] for ngram in counts} | {"<unk>"})
        neighbours = Counter(ngram[1:] for ngram in counts)
        self.successors = defaultdict(dict)
        for ngram, count in counts.items():
            is_raw = len(ngram) == order or ngram[0] == "<s>"
            self.successors[ngram[:-1]][ngram[-1]] = count if is_raw else neighbours[ngram]
        self.discounts = [self._discounts(length, clamp) for length in range(order)]

    def _discounts(self, length, clamp):
        t = Counter(
            a for h, after in self.successors.items() if len(h) == length for a in after.values()
        )
        if t[1] and t[2] and t[3]:
            y = t[1] / (t[1] + 2 * t[2])
            found = [k - (k + 1) * y * t[k + 1] / t[k] for k in (1, 2, 3)]
            found = np.maximum(found, found[0]) if clamp else found
            if min(found) > 0:
                return [0, *found]
        return [0, 0.5, 1, 1.5]

    def probability(self, ngram):
        ngram = tuple(word if word in self.words or word == "<s>" else "<unk>" for word in ngram)
        p = 1 / len(self.words)
        for suffix in reversed(suffixes(ngram)):
            if after := self.successors.get(suffix[:-1]):
                discount, a = self.discounts[len(suffix) - 1], after.get(suffix[-1], 0)
                freed = sum(discount[min(count, 3)] for count in after.values())
                p = (a - discount[min(a, 3)] + freed * p) / sum(after.values())
        return p


def phi_of(beta, gamma):
    phi = beta * np.exp(digamma(gamma))
    return phi / phi.sum(axis=1, keepdims=True)


def bound(beta, alpha, gamma):
    """Equation A.9, for one document with a row of β for each token."""
    phi, log_theta = phi_of(beta, gamma), digamma(gamma) - digamma(gamma.sum())
    prior = (
        gammaln(alpha * len(gamma)) - len(gamma) * gammaln(alpha) + (alpha - 1) * log_theta.sum()
    )
    entropy = -gammaln(gamma.sum()) + gammaln(gamma).sum() - ((gamma - 1) * log_theta).sum()
    return prior + entropy + (phi * (log_theta + np.log(beta) - np.log(phi))).sum()


def infer(beta, alpha, iterations, gamma=None):
    """Equations 2.1 and 2.3."""
    if gamma is None:
        gamma = np.full(beta.shape[1], alpha + len(beta) / beta.shape[1])
    for _ in range(iterations):
        gamma = alpha + phi_of(beta, gamma).sum(axis=0)
    return gamma


def normalise(counts, smoothing):
    """Equation 2.2."""
    totals = defaultdict(float)
    for ngram, row in counts.items():
        totals[ngram[:-1]] += row + smoothing
    return {ngram: (row + smoothing) / totals[ngram[:-1]] for ngram, row in counts.items()}


def with_cache(p, event, earlier_events, strengths):
    for length, strength in zip(range(1, len(event) + 1), strengths, strict=False):
        ngram = event[-length:]
        earlier = [other[-length:] for other in earlier_events if len(other) >= length]
        histories = sum(other[:-1] == ngram[:-1] for other in earlier)
        p = (earlier.count(ngram) + strength * p) / (histories + strength)
    return p
