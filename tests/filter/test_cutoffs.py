import json
import math
from collections import Counter

import numpy as np
import pytest

import ldangram
from ldangram import Cutoffs, LdangramError
from ldangram.api.model import loaded_model
from ldangram.jobs.filter import calibrating, signals
from ldangram.jobs.filter.criteria import ByCutoffs
from ldangram.jobs.filter.cutoffs import REASONS, junk_scores
from ldangram.jobs.filter.trigrams import Counts, Trigrams, ngram_hashes
from ldangram.scoring import batches
from ldangram.text.symbols import END

from .. import corpora
from .conftest import JUNK, POOL, spam


def kept(model, documents, cutoffs):
    return np.mean([v.reason is None for v in ldangram.judge(model, documents, cutoffs)])


def naive_signals(model, document):
    words = [word for sentence in document for word in sentence]
    characters = len(document) + sum(len(w) if w in model else min(len(w), 5) for w in words)

    def costs(cache):
        how = {"cache": cache, "open_vocabulary": True, "detail": "words"}
        words = next(model.score_documents([document], **how)).words
        log10 = [(word.log10_probability, word.baseline_log10_probability) for word in words]
        return np.minimum(np.negative(log10), 7).mean(axis=0)

    (topics, baseline), (cached, _) = costs(False), costs(True)
    return {
        "perplexity": 10**baseline,
        "character_perplexity": 10 ** (baseline * (len(words) + len(document)) / characters),
        "topic_gain": 10 ** (baseline - topics),
        "cache_gain": 10 ** (topics - cached),
    }


def test_signals_match_their_definitions(wanted, cutoffs, contrasting, monkeypatch):
    documents = [*corpora.HELD_OUT, [["new", "sea0"], *corpora.GOOD[0] * 2, ["new" * 200]]]
    expected = [naive_signals(wanted, document) for document in documents]
    alone = [next(ldangram.judge(wanted, [document], contrasting)) for document in documents]
    monkeypatch.setattr(batches, "BUFFER_BYTES", 256)  # Documents then span batches.
    for verdict, naive in zip(ldangram.judge(wanted, documents, cutoffs), expected, strict=True):
        assert verdict.signals == pytest.approx(naive, rel=1e-5)
    for verdict, own in zip(ldangram.judge(wanted, documents, contrasting), alone, strict=True):
        assert verdict.signals == pytest.approx(own.signals, rel=1e-5)
        assert list(verdict.signals)[4:] == ["contrast", "junk_gain"]


def ngrams_of(document):
    """Each token's n-grams, from the shortest. A sentence starts after `END`."""
    history = (END,)
    for token in document:
        yield [(*history[len(history) - n :], token) for n in range(len(history) + 1)]
        history = (END,) if token == END else (history[-1], token)


def test_the_small_model_matches_a_naive_one():
    generator = np.random.default_rng(0)
    documents = [[*generator.integers(END, 7, 40).tolist(), END] for _ in range(9)]
    *sample, new = documents
    is_junk, new = np.arange(8) < 3, [9, *new]
    model = Counts(np.concatenate(sample), np.full(8, 41)).model(is_junk, ~is_junk)
    found = Trigrams.from_text(model.as_text()).predict(
        ngram_hashes(np.array(new)), np.full(42, 0.1)
    )

    each = [[ngram for ngrams in ngrams_of(own) for ngram in ngrams] for own in sample]
    counts = Counter(ngram for own in each[:3] for ngram in own)
    junk, good = (Counter(g for own in part for g in set(own)) for part in (each[:3], each[3:]))
    good = Counter({ngram: n for ngram, n in good.items() if n > 1 or junk[ngram]})
    share = junk.total() / (junk.total() + good.total() + 1)
    for ngrams, odds, probability in zip(ngrams_of(new), *found, strict=True):
        expected = 0.1
        for ngram in ngrams:
            after = [n for other, n in counts.items() if other[:-1] == ngram[:-1]]
            if len(ngram) == 1:
                expected = (counts[ngram] + (len(after) + 1) * 0.1) / (sum(after) + len(after) + 1)
            elif after:
                expected = (max(counts[ngram] - 0.8, 0) + 0.8 * len(after) * expected) / sum(after)
        ratios = [(junk[g] / share + 1) / (good[g] / (1 - share) + 1) for g in ngrams]
        assert (odds, probability) == pytest.approx((math.log10(math.prod(ratios)), expected), 1e-4)


def test_the_start_of_a_document_measures_as_a_document():
    costs_and_characters = np.stack((np.arange(10.0), np.full(10, 2)))
    means = calibrating._means(costs_and_characters, np.array([0, 4, 8]), 2)
    assert means.tolist() == [[0.5, 0.25], [4.5, 2.25], [8.5, 4.25]]


def test_the_pieces_of_a_character_s_bytes_count_as_one(tmp_path):
    corpus = [[["▁sea", "<0xD0>", "<0xBA>", "<0000>"]]]
    model = loaded_model(ldangram.train(corpus, tmp_path / "model", topics=1))
    batch = next(model.batches(model.reader(corpus, None)))
    assert signals._characters(batch).tolist() == [4, 1, 0, 6, 1]


@pytest.mark.parametrize("share", [0.7, 0.9])
@pytest.mark.parametrize("unlike", [None, spam(50, 5)], ids=["alone", "unlike"])
def test_about_the_stated_share_of_good_text_passes(wanted, share, unlike):
    cutoffs = ldangram.calibrate(wanted, corpora.GOOD, share, unlike=unlike)
    assert kept(wanted, corpora.planted(600, 4, 30), cutoffs) == pytest.approx(share, abs=0.06)


def test_a_sample_of_junk_teaches_what_the_model_cannot_tell(wanted):
    good = [document for n, document in enumerate(corpora.GOOD) if n % 4]
    sample, junk = (corpora.planted(200, seed, sentences=30)[::4] for seed in (5, 6))
    assert kept(wanted, junk, ldangram.calibrate(wanted, good)) > 0.5
    cutoffs = ldangram.calibrate(wanted, good, unlike=sample)
    reasons = Counter(verdict.reason for verdict in ldangram.judge(wanted, junk, cutoffs))
    assert not reasons[None] and reasons["like_junk"] > 40
    assert not kept(wanted, [{"text": text} for text in JUNK.values()], cutoffs)


def test_junk_is_dropped_for_its_own_reason(wanted, cutoffs):
    verdicts = list(ldangram.judge(wanted, [{"text": text} for text in POOL], cutoffs))
    assert [verdict.reason for verdict in verdicts[3 : 3 + len(JUNK)]] == list(JUNK)
    assert all((v.junk_score > 0) == (v.reason is not None) for v in verdicts)
    spliced = [document[0] for document in corpora.GOOD[:60]]
    assert next(ldangram.judge(wanted, [spliced], cutoffs)).reason == "low_topic_gain"


def test_foreign_text_is_not_called_repetition(wanted, cutoffs):
    foreign = [[[word[::-1] + "x" for word in words] for words in d] for d in corpora.GOOD[:20]]
    verdicts = [v for v in ldangram.judge(wanted, foreign, cutoffs) if v.reason != "too_short"]
    assert max(verdict.signals["cache_gain"] for verdict in verdicts) > 10
    assert {verdict.reason for verdict in verdicts} == {"high_perplexity"}


def test_cheap_tokens_do_not_make_up_for_dear_characters(cutoffs):
    centres, spreads = np.array(cutoffs.centres)[:, -1], np.array(cutoffs.spreads)[:, -1]
    values = centres + spreads * [-12, 12, 0, 0]
    _, reasons = junk_scores(cutoffs, np.array(cutoffs.lengths[-1:]), values[None])
    assert REASONS[reasons[0]] == "high_perplexity"


def test_text_that_is_all_but_certain_is_dropped(wanted, cutoffs):
    line = " ".join(corpora.TRAINING[0][0]) + "\n"
    verdict = next(ldangram.judge(wanted, [{"text": line * 5000}], cutoffs))
    assert verdict.reason == "high_cache_gain"
    values = np.log10([[1.8, 1.8, 1.7, 1]])  # as when the model has seen such a run
    scores, reasons = junk_scores(cutoffs, np.array([2000]), values)
    assert scores[0] > 0 and REASONS[reasons[0]] == "low_perplexity"


def test_what_is_too_short_depends_on_the_sample(wanted):
    scraps = ["Page Not Found", "</p>", "Start\nShop\nHelp\nSign in", "the sea0 of sea1"]
    long = [a + b + c for a, b, c in zip(*(corpora.GOOD[n::3] for n in range(3)), strict=True)]
    verdicts = ldangram.judge(wanted, scraps, ldangram.calibrate(wanted, long))
    assert {verdict.reason for verdict in verdicts} == {"too_short"}
    sentences = [document[:1] for document in corpora.GOOD]
    assert kept(wanted, sentences, ldangram.calibrate(wanted, sentences)) > 0.85


def test_cutoffs_are_saved_for_their_own_model(wanted, contrasting, models, tmp_path):
    path = tmp_path / "cutoffs.json"
    contrasting.save(path)
    loaded = Cutoffs.load(path)
    assert loaded == contrasting
    first, second = (list(ldangram.judge(wanted, spam(3, 7), c)) for c in (contrasting, loaded))
    assert first == second
    with pytest.raises(LdangramError, match="another model"):
        next(ldangram.judge(ldangram.load(models["baseline"]), corpora.HELD_OUT, loaded))
    fields = json.loads(path.read_text())
    for name, damage in (
        ("version", 3),
        ("limits", [1, 2]),
        ("junk_model", None),
        ("junk_model", fields["junk_model"][:400]),
        ("min_tokens", "many"),
        ("max_cost", "7"),
    ):
        path.write_text(json.dumps(fields | {name: damage}))
        with pytest.raises(LdangramError, match="newer" if name == "version" else "no cutoffs"):
            Cutoffs.load(path)


@pytest.mark.parametrize(
    ("junk", "message"),
    [(spam(3, 0), "needs 5"), (spam(1, 0) * 9, "all the same"), (corpora.GOOD[:20], "in `like`")],
)
def test_useless_junk_is_refused(wanted, junk, message):
    with pytest.raises(LdangramError, match=message):
        ldangram.calibrate(wanted, corpora.GOOD, unlike=junk)


def test_documents_in_both_samples_are_left_out(wanted, caplog):
    both = ldangram.calibrate(wanted, corpora.GOOD, unlike=[*spam(50, 5), *corpora.GOOD[:20]])
    assert "20 of the documents" in caplog.text
    assert both == ldangram.calibrate(wanted, corpora.GOOD[20:], unlike=spam(50, 5))


def test_a_long_document_of_a_sample_is_one_and_is_recognised(wanted, tmp_path, monkeypatch):
    long = [[words for text in spam(60, seed) for words in text] for seed in (7, 8)]
    assert min(sum(map(len, text)) for text in long) > 2 * signals.LEARNT_TOKENS
    with pytest.raises(LdangramError, match="has 2 documents"):
        ldangram.calibrate(wanted, corpora.GOOD, unlike=long)
    cutoffs = ldangram.calibrate(wanted, corpora.GOOD, unlike=[*spam(20, 5), *long])
    monkeypatch.setattr(batches, "BUFFER_BYTES", 4096)
    model = loaded_model(wanted)
    found = ByCutoffs(model, cutoffs).assess(model.reader([*spam(1, 9), *long], None), 1, False)
    assert np.concatenate([part.are_samples for part in found]).tolist() == [False, True, True]


@pytest.mark.parametrize("shares", [calibrating._SHARES_BESIDE_JUNK, (0.6, 0.3, 0.1)])
def test_limits_from_a_small_sample_are_unbiased(shares):
    samples = np.random.default_rng(0).random((300, 60, len(shares)))
    passing = [calibrating._limits(sums, np.array(shares), 0.9).prod() for sums in samples]
    assert np.mean(passing) == pytest.approx(0.9, abs=0.015)


def test_a_share_beyond_the_sample_s_reach_gets_a_warning(wanted, caplog):
    ldangram.calibrate(wanted, corpora.GOOD, 0.999)
    assert "needs 3,000 documents" in caplog.text


@pytest.mark.parametrize(
    ("sample", "message"), [(corpora.HELD_OUT, "has 8 documents"), (corpora.TRAINING, "trained on")]
)
def test_a_useless_sample_is_refused(wanted, sample, message):
    with pytest.raises(LdangramError, match=message):
        ldangram.calibrate(wanted, sample)


def test_a_sample_of_single_sentences_gets_a_warning(wanted, caplog):
    ldangram.calibrate(wanted, corpora.GOOD)
    assert not caplog.text
    ldangram.calibrate(wanted, [document[:1] for document in corpora.GOOD])
    assert "check `documents`" in caplog.text
