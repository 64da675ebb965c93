"""The sketch, the even sample, and telling training text from held-out text."""

import random
from itertools import chain

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError, TextOptions
from ldangram.methods.registry import open_model
from ldangram.scoring import batches
from ldangram.scoring.familiarity import MappedModel, was_trained_on
from ldangram.scoring.sampling import draw_sample

from .. import corpora

LONG = [list(chain(*corpora.TRAINING[first:48:4])) for first in range(4)]
MULTIPLIER = 0x2545F4914F6CDD1D


def signed(value):
    return (value + 2**63) % 2**64 - 2**63


def naive_sketch(corpus):
    """As data_specs/sketch.md defines it."""
    documents, windows = [], []
    for document in corpus:
        whole = window = 0
        for count, token in enumerate((w for words in document for w in [*words, "</s>"]), 1):
            value = len(token.encode())
            for byte in token.encode():
                value = signed((value ^ value >> 31 ^ byte) * MULTIPLIER)
            value = value % 2**64 >> 2
            whole, window = signed(whole * MULTIPLIER + value), signed(window * 4 + value)
            windows += [window] * (count % 300 == 0)
        documents.append(whole)
    return documents, windows


def sample_of(path, text, *limits, options=None):
    model = ldangram.load(path)
    return draw_sample(
        model._loaded.batches(model._loaded.reader(text, options)), *limits or [10**6]
    )


def share_flagged(path, text, options=None):
    model = MappedModel.of(open_model(path))
    return was_trained_on(model, sample_of(path, text, options=options)).mean()


def test_the_sketch_follows_its_definition_however_the_text_is_cut(
    tmp_path, tiny_tasks, monkeypatch
):
    corpus = [*LONG, *corpora.HELD_OUT]
    text, expected = corpora.write(tmp_path / "text", corpus), naive_sketch(corpus)
    assert len(expected[1]) > 8
    tiny_tasks()
    for smallest_part in (1 << 20, 2000):
        monkeypatch.setattr("ldangram.corpus.spool.MIN_PART", smallest_part)
        index = ldangram.index(text, tmp_path / "index", order=1, min_count=3, force=True)
        found = (np.load(index / f"sketch/{n}.npy").tolist() for n in ("documents", "windows"))
        assert tuple(found) == expected


def test_a_sample_is_even_and_does_not_depend_on_order_or_buffers(models, monkeypatch):
    path, text = models["baseline"], [*corpora.GOOD[:100], *LONG]
    whole = corpora.of_sample(sample_of(path, text, 10**6, None, 400))
    assert len(whole) > len(text) and sorted(chain(*whole)) == sorted(chain(*text))
    assert corpora.of_sample(sample_of(path, text, 10**6, 7, 400)) == whole[:7]
    monkeypatch.setattr(batches, "BUFFER_BYTES", 1500)
    sample = sample_of(path, text[::-1], 6000, None, 400)
    found = corpora.of_sample(sample)
    assert 5400 < len(sample.numbers) <= 6000 and found == whole[: len(found)]
    assert 0.3 < np.mean([document in text[:50] for document in found]) < 0.7


def test_training_text_is_told_after_every_kind_of_editing(cli, tmp_path):
    first, second, third = (
        LONG + corpora.TRAINING[48:90],
        corpora.TRAINING[90:130],
        corpora.GOOD[:9],
    )
    ldangram.train(ldangram.index(first, "index"), "first", topics=1)
    ldangram.train(second, "second", topics=1, min_count=2)
    ldangram.mix(["first", "second"], "mixed", weights=[0.5, 0.5])
    ldangram.train(third, "based", base="mixed", topics=1)
    ldangram.prune("based", "pruned", threshold=1e-3)
    packed = ldangram.pack("pruned", "packed")
    shortened = [document[3:] for document in LONG]
    assert share_flagged(packed, first + second + third + shortened) == 1
    quoting = [document + LONG[0][:45] for document in corpora.GOOD[10:40]]
    assert share_flagged(packed, corpora.GOOD[40:] + quoting) < 0.01


def test_ngrams_tell_where_there_is_no_sketch(cli, models, tmp_path):
    cli("export", "arpa", models["baseline"], "-o", "model.arpa")
    imported, lines = ldangram.import_arpa("model.arpa", "model"), TextOptions(documents="lines")
    assert share_flagged(imported, corpora.TRAINING) == 1
    assert (
        share_flagged(imported, corpora.GOOD) == share_flagged(imported, corpora.GOOD, lines) == 0
    )


def test_a_model_that_has_every_ngram_accuses_no_new_text(tmp_path):
    choose = random.Random(0).choices
    letters = [[choose("abcdefgh", k=40) for _ in range(9)] for _ in range(60)]
    model = ldangram.train(letters[:50], tmp_path / "model", topics=1, order=2)
    assert (share_flagged(model, letters[:50]), share_flagged(model, letters[50:])) == (1, 0)


def test_jobs_leave_training_text_out_or_refuse(models, tmp_path, caplog):
    pruned = ldangram.prune(models["baseline"], tmp_path / "pruned", threshold=1e-3)
    model, good = ldangram.load(pruned), corpora.GOOD[:60]
    assert ldangram.calibrate(model, corpora.TRAINING + good) == ldangram.calibrate(model, good)
    assert "trained on 160 of the 220 documents" in caplog.text
    with pytest.raises(LdangramError, match="leaves too few"):
        ldangram.calibrate(model, corpora.TRAINING + good[:8])
    with pytest.raises(LdangramError, match="leaves too few"):
        ldangram.mix([pruned, pruned], tmp_path / "mixed", tune_on=corpora.TRAINING)


def random_lines(count, seed, lengths=(4, 8)):
    """Synthetic sentences, of which hardly any recur."""
    generator, words = random.Random(seed), [f"w{rank}" for rank in range(500)]
    weights = [1 / rank for rank in range(1, 501)]
    return [generator.choices(words, weights, k=generator.randint(*lengths)) for _ in range(count)]


def grouped(lines, size=1):
    return [lines[first : first + size] for first in range(0, len(lines), size)]


@pytest.mark.parametrize("copies", [1, 2])
def test_short_training_documents_are_told_by_their_share(tmp_path, copies):
    seen, new = grouped(random_lines(600, 0)), grouped(random_lines(300, 1))
    model = ldangram.train(seen * copies, tmp_path / "model", topics=1)
    pruned = ldangram.prune(model, tmp_path / "pruned", threshold=1e-3)
    assert share_flagged(pruned, seen) == share_flagged(pruned, seen[:50]) == 1
    assert share_flagged(pruned, seen[:300] + new) == pytest.approx(0.5, abs=0.01)
    assert share_flagged(pruned, new) == share_flagged(model, new) == 0
    with pytest.raises(LdangramError, match="leaves too few"):
        ldangram.calibrate(ldangram.load(pruned), seen)


@pytest.mark.parametrize("lengths", [(4, 8), (10, 10)])
def test_training_text_that_is_split_another_way_is_told(tmp_path, lengths):
    seen, new = random_lines(600, 0, lengths), random_lines(300, 1, lengths)
    model = ldangram.train(grouped(seen, 5), tmp_path / "model", topics=1)
    assert share_flagged(model, grouped(seen)) == share_flagged(model, grouped(seen[:50])) == 1
    assert share_flagged(model, grouped(seen[:300] + new)) == pytest.approx(0.5, abs=0.01)
    assert share_flagged(model, grouped(new)) == 0


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize(("kinds", "skew"), [(30, 0), (300, 0), (1500, 0), (5000, 1)])
def test_new_text_of_short_lines_that_recur_is_not_accused(tmp_path, kinds, skew, size):
    weights = [rank**-skew for rank in range(1, kinds + 1)]
    lines = random.Random(0).choices(random_lines(kinds, 0), weights, k=2000)
    model = ldangram.train(grouped(lines[:1500], size), tmp_path / "model", topics=1)
    assert share_flagged(model, grouped(lines[1500:])) == 0
    assert share_flagged(model, grouped(lines[-60:])) == 0


@pytest.mark.parametrize("order", [2, 3, 5])
def test_new_words_are_not_accused_by_a_model_of_letters(tmp_path, order):
    generator = random.Random(0)
    spellings = [generator.choices("etaoinsh", k=generator.randint(2, 14)) for _ in range(3000)]
    words = generator.choices(spellings, [1 / rank for rank in range(1, 3001)], k=3000)
    model = ldangram.train(grouped(words[:2000]), tmp_path / "model", topics=1, order=order)
    assert share_flagged(model, grouped(words[2000:])) == 0
    assert share_flagged(model, grouped(words[:1000])) == 1
