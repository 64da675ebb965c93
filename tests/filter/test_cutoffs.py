import json
import math

import numpy as np
import pytest

import ldangram
from ldangram import Cutoffs, LdangramError
from ldangram.api.model import loaded_model
from ldangram.jobs.filter import signals
from ldangram.scoring import batches

from .. import corpora
from .conftest import JUNK


def naive_signals(model, document):
    def scored(**options):
        return next(iter(model.score_documents([document], open_vocabulary=True, **options)))

    plain, cached = scored(), scored(cache=True)
    unigrams = loaded_model(model).scorer.parameters.trie.unigrams
    first, rare, recurring = {}, 0, 0
    for position, word in enumerate(w for words in document for w in [*words, "</s>"]):
        rarity = signals.COMMON_WORD / unigrams[model.word_id(word)] if word in model else math.inf
        if rarity > 1:
            weight = min(math.log(rarity), signals.MAX_RARITY)
            gap = position - first.setdefault(word, position)
            rare += weight
            recurring += weight * (gap > min(signals.GAP_TOKENS, position // 2))
    return {
        "perplexity": plain.baseline_perplexity,
        "topic_gain": plain.topic_gain,
        "cache_gain": cached.cache_gain,
        "recurrence": recurring / (rare or 1),
    }


def test_signals_match_their_definitions(wanted, cutoffs, monkeypatch):
    documents = [*corpora.HELD_OUT, [["new", "sea0"], *corpora.GOOD[0] * 2, ["new"]]]
    expected = [naive_signals(wanted, document) for document in documents]
    assert expected[-1]["recurrence"] > 0
    monkeypatch.setattr(batches, "BUFFER_BYTES", 256)  # Documents then span batches.
    for verdict, naive in zip(ldangram.judge(wanted, documents, cutoffs), expected, strict=True):
        assert verdict.signals == pytest.approx(naive, rel=1e-5)


def test_the_start_of_a_document_measures_as_a_document(wanted):
    model = loaded_model(wanted)

    def measures(document, with_starts):
        scored = model.scored(model.reader([document], None), True, True, 1, False)
        return next(signals.measure(model, scored, with_starts))[1]

    sentence = ["sea0", "the", "sea99", "new", "sea1", "of", "sea99"]
    whole, start = measures([sentence] * 3, True), measures([sentence] * 2, False)
    assert whole.tokens[0, :4].tolist() == [24, 8, 16, 0]
    np.testing.assert_allclose(whole.values[0, 2], start.values[0, 0])


@pytest.mark.parametrize("share", [0.7, 0.9])
@pytest.mark.parametrize("sentences", [10, 30])
def test_about_the_stated_share_of_good_text_passes(wanted, share, sentences):
    cutoffs = ldangram.calibrate(wanted, corpora.GOOD, share)
    verdicts = ldangram.judge(wanted, corpora.planted(600, 4, sentences), cutoffs)
    assert np.mean([verdict.reason is None for verdict in verdicts]) == pytest.approx(
        share, abs=0.07
    )


def test_junk_is_dropped_for_its_own_reason(wanted, cutoffs):
    records = [{"text": text} for text in JUNK.values()]
    assert [verdict.reason for verdict in ldangram.judge(wanted, records, cutoffs)] == list(JUNK)
    spliced = [document[0] for document in corpora.GOOD[:60]]
    assert next(ldangram.judge(wanted, [spliced], cutoffs)).reason == "low_topic_gain"


def test_cutoffs_are_saved_for_their_own_model(cutoffs, models, tmp_path):
    path = tmp_path / "cutoffs.json"
    cutoffs.save(path)
    assert Cutoffs.load(path) == cutoffs
    with pytest.raises(LdangramError, match="another model"):
        next(ldangram.judge(ldangram.load(models["baseline"]), corpora.HELD_OUT, cutoffs))
    fields = json.loads(path.read_text())
    for damage, message in (({"version": 2}, "newer"), ({"limits": [1, 2]}, "no cutoffs")):
        path.write_text(json.dumps(fields | damage))
        with pytest.raises(LdangramError, match=message):
            Cutoffs.load(path)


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
