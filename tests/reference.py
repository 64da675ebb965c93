"""Slow implementations that read like their definitions. An n-gram is a tuple of words."""

from collections import Counter, defaultdict

import numpy as np
from scipy.special import digamma, gammaln

from . import stores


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
    def __init__(self, counts, order, clamp=False, pruned_from=99):
        self.words = sorted({ngram[-1] for ngram in counts} | {"<unk>"})
        neighbours = Counter(ngram[1:] for ngram in counts)
        self.successors = defaultdict(dict)
        self.left_out = Counter()  # by history: n-grams that are pruned for occurring once
        for ngram, count in counts.items():
            is_raw = len(ngram) == order or ngram[0] == "<s>"
            if count > 1 or len(ngram) < pruned_from:
                self.successors[ngram[:-1]][ngram[-1]] = count if is_raw else neighbours[ngram]
            elif counts[ngram[:-1]] > 1 or len(ngram) == pruned_from:
                self.left_out[ngram[:-1]] += 1
        self.discounts = [self._discounts(length, clamp) for length in range(order)]

    def _discounts(self, length, clamp):
        t = Counter(
            a for h, after in self.successors.items() if len(h) == length for a in after.values()
        )
        t[1] += sum(count for h, count in self.left_out.items() if len(h) == length)
        if t[1] and t[2] and t[3]:
            y = t[1] / (t[1] + 2 * t[2])
            found = [k - (k + 1) * y * t[k + 1] / t[k] for k in (1, 2, 3)]
            found = np.maximum(found, found[0]) if clamp else found
            if min(found) > 0:
                return [0, *found]
        return [0, 0.5, 1, 1.5]

    def total(self, history):
        return sum(self.successors.get(history, {}).values()) + self.left_out[history]

    def backoff(self, history):
        discount, after = self.discounts[len(history)], self.successors.get(history, {})
        freed = self.left_out[history] + sum(discount[min(count, 3)] for count in after.values())
        return freed / self.total(history) if after else 1

    def probability(self, ngram):
        ngram = tuple(word if word in self.words or word == "<s>" else "<unk>" for word in ngram)
        p = 1 / len(self.words)
        for suffix in reversed(suffixes(ngram)):
            if after := self.successors.get(suffix[:-1]):
                discount, a = self.discounts[len(suffix) - 1], after.get(suffix[-1], 0)
                own = (a - discount[min(a, 3)]) / self.total(suffix[:-1])
                p = own + self.backoff(suffix[:-1]) * p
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


def gate(features, weights, probabilities, biases=1):
    trust = np.exp(np.array(features, float) @ weights) * biases
    return trust @ probabilities / trust.sum()


def history_features(baseline, history):
    """What the gates know of the words before a token."""
    features = [1]
    for length in (1, 2):
        own = history[-length:]
        after = baseline.successors.get(own) if len(own) == length else None
        if after:
            features += [1, np.log(baseline.backoff(own)), np.log1p(len(after))]
        else:
            features += [own == ("<unk>",), 0, 0]
    return [*features, np.log(1e-9 if history[-1] == "<s>" else baseline.probability(history[-1:]))]


def follow_topics(terms, scale, rates):
    """For each token's (joint, norm), (u · joint) / (u · norm) at each rate, and those u."""
    g = np.zeros((len(rates), len(scale)))
    for joint, norm in terms:
        u = g * scale + rates[:, :1]
        yield u @ joint / (u @ norm), u
        g = rates[:, 1:] * g + u * joint / (u @ joint)[:, None]


def shrinkage_experts(model, baseline, events):
    """For each of the `events`, its probability at each of the model's rates, and those u."""
    posteriors, shares = stores.posteriors(model), np.load(model / "topics/shares.npy")
    anchors = {(), *stores.marked(model, "is_anchored")}

    def joint(ngram):
        posterior = next(posteriors[g] for g in suffixes(ngram) if g in posteriors)
        return baseline.probability(ngram) * posterior

    anchored = [next(g for g in suffixes(event) if g[:-1] in anchors) for event in events]
    assert 5 < sum(a != e for a, e in zip(anchored, events, strict=True)) < len(events) - 2
    terms = [(joint(g), sum(joint((*g[:-1], word)) for word in baseline.words)) for g in anchored]
    followed = follow_topics(terms, 1 / shares, stores.gate(model)[0])
    for event, ngram, (by_rate, u) in zip(events, anchored, followed, strict=True):
        backoffs = np.prod([baseline.backoff(g[:-1]) for g in suffixes(event)[: -len(ngram)]])
        yield baseline.probability(event) + backoffs * (by_rate - baseline.probability(ngram)), u


def cache_counts(earlier, word, unigram):
    """c(h w), c(h) and the successors of h, by order and decay. An uncounted token is None."""
    events, histories, successors = np.zeros((4, 3)), np.zeros((4, 3)), np.zeros(4)
    for n, half in enumerate((3e-4, 1e-2, 1, 1)):
        history, seen = earlier[len(earlier) - n :], set()
        for t, other in enumerate(earlier):
            if t >= n and earlier[t - n : t] == history and None not in (*history, other):
                weight = 0 if (n, other) == (0, "</s>") else 1 / (1 + unigram(other) / half)
                count = weight * np.array([1, 1 - 1 / 400, 1 - 1 / 40]) ** (len(earlier) - t)
                histories[n] += count
                events[n] += count * (other == word)
                seen.add(other)
        successors[n] = len(seen)
    return events, histories, successors


def with_cache(tokens, unigram, weights, of_classes=None):
    """Each token is (word or None, history features, P_kn, the model's P).

    `of_classes` has more features and more experts for each.
    """
    record, earlier = np.zeros((4, 3)), []
    for t, (word, features, baseline, model) in enumerate(tokens):
        more, experts = of_classes[t] if of_classes else ([], [])
        events, histories, successors = cache_counts(earlier, word, unigram)
        on, shares = histories[:, :1] > 0, events / np.maximum(histories, 1e-300)
        sizes = np.log1p(np.c_[np.minimum(histories, 5000), np.minimum(successors, 1500)])
        features = [*features, *sizes.ravel(), *np.c_[record, on].ravel(), *more]
        biases = np.r_[1, np.minimum(histories, 1).ravel() * np.exp(-3), np.ones(len(experts))]
        yield gate(features, weights, np.r_[model, shares.ravel(), experts], biases)
        record += on * 0.02 * (shares / (shares + 4 * baseline) - record)
        earlier.append(word)
