"""`calibrate`: cutoffs from a sample of good text, and perhaps one of junk.

The signals depend on a document's length. Scoring never looks ahead, so the start of a good
document is a good shorter one, and the sample gives each signal's centre and spread at every
length. No document of a sample is measured by a junk model that has counted it.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...errors import LdangramError, log
from ...jit import Array
from ...scoring.batches import score_batches
from ...scoring.encoder import take_tokens
from ...scoring.familiarity import MappedModel, without_training_text
from ...scoring.kernel import BASELINE
from ...scoring.sampling import Documents, draw_sample
from ...store import threads_or_cores
from ...text.input import Reader
from ...text.options import TextInput, TextOptions
from ...text.symbols import END
from .cutoffs import BINS, Cutoffs, distances_from_good, junk_scores
from .signals import (
    CONTRAST,
    LEARNT_TOKENS,
    MAX_COST,
    SIGNALS,
    Positions,
    fingerprint_terms,
    junk_signals,
    model_signals,
    openings,
    per_character,
)
from .trigrams import Counts, Trigrams, ngram_hashes

KEEP_GOOD = 0.9
LENGTHS = 2 ** np.arange(3, 15)  # in tokens, at which the start of a document is measured

# Each rule's weights for the signals, and its share of the good text that may be dropped. The last
# two guard the far tails. They are steep, so that they hardly disturb the order of what is kept.
_RULES = (
    ((0.5, 0.5, 0, 0.3), 0.6),
    ((0, 0, -1.5, -1.5), 0.3),  # text on no subject
    ((0, 0, 0, 1), 0.1),  # repetition
)
_SHARES_BESIDE_JUNK = (0.85, 0.05, 0.05, 0.05)  # for the fitted rule, and then for those
_FITTED = [0, 1, 3, 4, 5]  # the signals that it weighs: topic gain only added noise
_PENALTY = 4.0  # on the squares of its weights
_FOLDS = 10

_DOCUMENTS = {"like": (50, 200), "unlike": (5, 20)}  # the fewest, and enough
_MAX_DOCUMENTS, _MAX_TOKENS = 20_000, 1 << 22
_MAX_COUNTED_TOKENS = 1 << 20  # of each sample, if they make a junk model
_MIN_AT_A_LENGTH = 25  # sample documents that must reach a length for it to be used
_MIN_TOKENS, _SHORT_SHARE = 32, 0.3  # Being short takes at most this share of what may be dropped.
_SHORT_TOKENS = 50
_MIN_SPREAD = np.array([0.02, 0.005, *[0.003] * 4])  # Very short texts all score alike.


def _read_sample(
    model: LoadedModel, reader: Reader, role: str, is_counted: bool, threads: int, progress: bool
) -> Documents:
    """A random sample of the text, less any that the model was trained on."""
    batches = model.batches(reader, threads, progress, warn=role == "like")
    if is_counted:  # Stretches of one document would give each other away, from different folds.
        text = draw_sample(openings(batches, LEARNT_TOKENS), _MAX_COUNTED_TOKENS, _MAX_DOCUMENTS)
        text.numbers[text.ends - 1] = END
    else:
        text = draw_sample(batches, _MAX_TOKENS, _MAX_DOCUMENTS, int(LENGTHS[-1]))
    mapped = MappedModel(model.stored, model.encoder, model.scorer.parameters.trie)
    return without_training_text([mapped], text, reader.name, min_documents=_DOCUMENTS[role][0])


def _check_size(text: Documents, role: str, name: str) -> None:
    fewest, enough = _DOCUMENTS[role]
    if (documents := len(text.ends)) < fewest:
        raise LdangramError(
            f"{name} has {documents} documents, and `{role}` needs {fewest}; "
            "add some, or check `documents`"
        )
    if documents < enough:
        log.warning(
            f"{documents} documents for `{role}` give rough cutoffs; {enough} would do better"
        )
    if role == "like" and (median := np.median(text.lengths)) < _SHORT_TOKENS:
        log.warning(
            f"the median document of {name} has {median:.0f} tokens, too few for the topics "
            "and the cache to tell much; check `documents`, which applies to `like` too"
        )


def _fingerprints(model: LoadedModel, text: Documents) -> Array:
    keys = model.encoder.tokens(text.words, True).keys.take(text.numbers)
    return text.sums(fingerprint_terms(ngram_hashes(keys), Positions()(text.ends, len(keys))))


def _without_shared(model: LoadedModel, good: Documents, junk: Documents) -> list[Documents]:
    """A document in both samples would score as the worst of junk, and loosen every limit."""
    of_good, of_junk = _fingerprints(model, good), _fingerprints(model, junk)
    in_junk, in_good = np.isin(of_good, of_junk), np.isin(of_junk, of_good)
    if 2 * in_good.sum() > len(in_good):
        raise LdangramError("most documents of `unlike` are in `like` too; give each to only one")
    if in_good.any():
        log.warning(f"`like` has {in_good.sum():,} of the documents of `unlike`; both go without")
    return [good.select(np.flatnonzero(~in_junk)), junk.select(np.flatnonzero(~in_good))]


def _model_junk(
    model: LoadedModel, text: Documents, is_junk: Array, baseline: Array
) -> tuple[Trigrams, Array, Array]:
    """The junk model, each token's `junk_signals`, and the documents' fingerprints."""
    tokens = take_tokens(model.encoder.tokens(text.words, True), text.numbers)
    fingerprints, folds = _fingerprints(model, text), np.empty(len(is_junk), np.int64)
    for kind, role in ((~is_junk, "like"), (is_junk, "unlike")):  # Copies stay in one fold.
        folds[kind] = np.unique(fingerprints[kind], return_inverse=True)[1] % _FOLDS
        if not folds[kind].any():
            raise LdangramError(f"the documents of `{role}` are all the same; add others")
    counts, values = Counts(tokens.keys, text.lengths), np.empty((2, len(baseline)), np.float32)
    for fold in np.unique(folds):
        junk = counts.model(is_junk & (folds != fold), ~is_junk & (folds != fold))
        places = np.flatnonzero(np.repeat(folds == fold, text.lengths))
        held = take_tokens(tokens, places)
        hashes = ngram_hashes(held.keys)
        values[:, places] = junk_signals(model, junk, hashes, held, baseline[places])
    return counts.model(is_junk, ~is_junk), values, fingerprints


def _means(values: Array, starts: Array, lengths: Array | int) -> Array:
    """(documents, signals): those of so many columns of `values` from each of `starts`."""
    bounds = np.column_stack((starts, starts + lengths)).ravel()
    bounds = bounds[bounds < values.shape[1]]
    sums = np.add.reduceat(values, bounds, axis=1, dtype=np.float64)[:, ::2]
    return per_character((sums / lengths).T)


def _curves(values: Array, starts: Array, lengths: Array) -> tuple[list[int], Array, Array]:
    """The lengths that enough documents reach, and each signal's centre and spread at those."""
    reached = [int(n) for n in LENGTHS if (lengths >= n).sum() >= _MIN_AT_A_LENGTH]
    texts = [_means(values, starts[lengths >= n], n) for n in reached]
    texts = texts or [_means(values, starts, lengths)]
    quantiles = [np.quantile(means, [0.16, 0.5, 0.84], axis=0) for means in texts]
    low, centres, high = np.moveaxis(np.array(quantiles), 0, -1)
    spreads = np.maximum((high - low) / 2, _MIN_SPREAD[: len(values), None])
    return reached or [int(LENGTHS[0])], centres, spreads


def _fit_rule(distances: Array, is_junk: Array) -> Array:
    """Logistic regression, with the two samples counting alike and no weight below 0."""
    from scipy.optimize import minimize
    from scipy.special import expit

    signs = np.where(is_junk, 1, -1)
    columns = np.column_stack((distances[:, _FITTED].clip(-10, 10), np.ones(len(signs))))
    counted = np.where(is_junk, 1, is_junk.sum() / (~is_junk).sum())
    penalties = np.append(np.full(len(_FITTED), _PENALTY), 0)

    def loss(weights: Array) -> tuple[float, Array]:
        margins = signs * (columns @ weights)
        gradient = penalties * weights - (counted * signs * expit(-margins)) @ columns
        return counted @ np.logaddexp(0, -margins) + penalties @ weights**2 / 2, gradient

    bounds = [(1e-3, None)] * len(_FITTED) + [(None, None)]
    rule = np.zeros(len(SIGNALS))
    rule[_FITTED] = minimize(loss, np.ones(len(bounds)), jac=True, bounds=bounds).x[:-1]
    return rule / rule.sum()


def _limits(sums: Array, shares: Array, keep_good: float) -> Array:
    """Limits on (documents, rules) that together pass `keep_good`, and drop in `shares`."""
    ordered, count = np.sort(sums, axis=0), len(sums)
    # For each rule and document, how many documents are at least as far out.
    as_far = count - np.array(list(map(np.searchsorted, ordered.T, sums.T)))
    # Had the farthest been new text, it would have been past any limit that the others set.
    tails = np.where(as_far > 1, as_far - 0.5, 0).T / count
    total = np.quantile((tails / shares).min(axis=1), 1 - keep_good, method="weibull")
    # With Weibull's plotting position, a quantile's level is the share of new text below it.
    levels = 1 - (total * shares).clip(max=1)
    return np.diag(np.quantile(ordered, levels, axis=0, method="weibull"))


def _fit(model: str, keep_good: float, values: Array, lengths: Array, is_junk: Array) -> Cutoffs:
    """Cutoffs with no junk model, from each token's signals in documents of these `lengths`."""
    starts, is_good = np.cumsum(lengths) - lengths, ~is_junk
    at, centres, spreads = _curves(values, starts[is_good], lengths[is_good])
    known: Any = {"lengths": at, "centres": centres.tolist(), "spreads": spreads.tolist()}
    known |= {"min_tokens": 1, "rules": [], "limits": [], "sample": [], "fingerprints": []}
    cutoffs = Cutoffs(model=model, keep_good=keep_good, max_cost=MAX_COST, junk_model=None, **known)
    means = _means(values, starts, lengths)
    distances = distances_from_good(cutoffs, lengths, means)
    rules, shares = (np.array(column, float) for column in zip(*_RULES, strict=True))
    if is_junk.any():
        guards = np.pad(rules, ((0, 0), (0, len(SIGNALS) - CONTRAST)))
        rules = np.vstack((_fit_rule(distances, is_junk), guards))
        shares = np.array(_SHARES_BESIDE_JUNK)
    short = np.quantile(lengths[is_good], _SHORT_SHARE * (1 - keep_good), method="lower")
    min_tokens = min(_MIN_TOKENS, int(short))
    is_judged = is_good & (lengths >= min_tokens)
    keep = min(1, keep_good * is_good.sum() / is_judged.sum())
    # No limit is past the sample's farthest document, and so each rule drops a little.
    if is_good.sum() < (needed := round(len(rules) / (1 - keep_good))):
        log.warning(
            f"`keep_good={keep_good}` needs {needed:,} documents for `like`; "
            f"with {is_good.sum():,}, less good text will pass"
        )
    limits = _limits(distances[is_judged] @ rules.T, shares, keep).tolist()
    cutoffs = replace(cutoffs, min_tokens=min_tokens, rules=rules.tolist(), limits=limits)
    scores, _ = junk_scores(cutoffs, lengths[is_good], means[is_good])
    return replace(cutoffs, sample=np.histogram(scores.clip(*BINS[[0, -1]]), BINS)[0].tolist())


def calibrate(
    model: Model,
    good: TextInput,
    keep_good: float = KEEP_GOOD,
    *,
    unlike: TextInput | None = None,
    options: TextOptions | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Cutoffs:
    """Find cutoffs that tell text like `good` from junk.

    Args:
        model: A model of the wanted kind of text.
        good: At least 50 good documents that are new to the model, ideally from the text to judge.
        keep_good: About what share of text like `good` is to pass.
        unlike: Junk from that text. Fifty documents make the cutoffs far better.
        options: How to read `good` and `unlike`.
        threads: The default is every core.
        progress: Whether to show progress on stderr.

    Returns:
        Cutoffs for `judge` and `filter_corpus`. They hold all that was learnt from `unlike`.

    Raises:
        LdangramError: If a sample has too few held-out documents, or `keep_good` is no share.
    """
    loaded, threads = loaded_model(model), threads_or_cores(threads)
    if not 0 < keep_good < 1:
        raise LdangramError("`keep_good` must be a share between 0 and 1, such as 0.9")
    texts = {"like": good} if unlike is None else {"like": good, "unlike": unlike}
    readers = {role: loaded.reader(text, options) for role, text in texts.items()}
    how = unlike is not None, threads, progress
    samples = [_read_sample(loaded, reader, role, *how) for role, reader in readers.items()]
    samples = samples if unlike is None else _without_shared(loaded, *samples)
    for sample, (role, reader) in zip(samples, readers.items(), strict=True):
        _check_size(sample, role, reader.name)
    text = Documents.join(samples)
    is_junk = np.arange(len(text.ends)) >= len(samples[0].ends)
    scored = score_batches(loaded.scorer, text.batches(loaded.encoder, True), True, threads, False)
    parts = ((s.log10[BASELINE], model_signals(batch, s.log10, MAX_COST)) for batch, s in scored)
    rows = np.hstack([np.vstack(part, dtype=np.float32) for part in parts])
    fit = partial(_fit, loaded.identity, float(keep_good), lengths=text.lengths, is_junk=is_junk)
    if unlike is None:
        return fit(rows[1:])
    junk, more, seen = _model_junk(loaded, text, is_junk, rows[0])
    cutoffs, fingerprints = fit(np.vstack((rows[1:], more))), np.unique(seen).astype(np.int64)
    return replace(cutoffs, junk_model=junk.as_text(), fingerprints=fingerprints.tolist())
