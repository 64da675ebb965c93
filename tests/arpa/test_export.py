import gzip

import numpy as np
import pytest

import ldangram
from ldangram.arpa import writing
from ldangram.methods.terms import Terms, find_terms, load_terms
from ldangram.ngrams.formatting import arpa_lines
from ldangram.ngrams.lookup import Found, find_ngrams
from ldangram.text.wordlist import WordList

from .. import corpora, reference, stores

SENTENCES = [" ".join(words) for document in corpora.HELD_OUT for words in document]


@pytest.fixture
def export(cli, tmp_path):
    kenlm = pytest.importorskip("kenlm")

    def export(model, *options, name="model.arpa"):
        cli("export", "arpa", model, "-o", name, "--force", *options)
        return kenlm.Model(str(tmp_path / name))

    return export


def mixture_score(model, u, sentence):
    """The model's log10 probability of a sentence, with its topic weights held at `u`."""
    scorer, ids = model._scorer, model._encoder.sentence(sentence, True).ids
    found, terms = Found.allocate(model.order, len(ids)), Terms.allocate(len(ids), model.topics)
    trie, tables = scorer.parameters.trie, scorer.parameters.tables
    find_ngrams(trie, ids, True, scorer.recall(scorer.start()).histories, found)
    find_terms(tables, found, len(ids), terms)
    total = np.log10(found.baseline).sum()
    for t in range(len(ids)):
        load_terms(tables, found, t, len(ids), terms)
        total += np.log10(
            terms.kept[t] + terms.tilted[t] * (terms.joint[:4] @ u) / (terms.norm[:4] @ u)
        )
    return total


@pytest.mark.parametrize("order", [2, 3, 6])
def test_with_one_topic_the_api_agrees_with_kenlm(export, tmp_path, order):
    ours = ldangram.load(
        ldangram.train(corpora.TRAINING, tmp_path / "model", topics=1, order=order)
    )
    theirs = export(ours.path)
    assert ours.order == theirs.order
    assert ours.score("the </s>", eos=False) == pytest.approx(
        theirs.score("the </s>", eos=False), abs=1e-5
    )
    for word in ("the", "山0", "absent", "<s>", "</s>", "<unk>"):
        assert (word in ours) == (word in theirs)
    for sentence in [*SENTENCES, "", "absent absent", "<unk> the", b"caf\xe9"]:
        assert ours.perplexity(sentence) == pytest.approx(theirs.perplexity(sentence), rel=1e-4)
        for ends in ((True, True), (True, False), (False, True), (False, False)):
            assert ours.score(sentence, *ends) == pytest.approx(
                theirs.score(sentence, *ends), abs=1e-4
            )
            expected = np.array(list(theirs.full_scores(sentence, *ends)))
            assert np.array(list(ours.full_scores(sentence, *ends))) == pytest.approx(
                expected, abs=1e-5
            )


@pytest.mark.parametrize("method", ["shrinkage", "kulhanek"])
def test_the_baseline_and_one_topic(models, export, method):
    model, baseline = ldangram.load(models[method]), ldangram.load(models["baseline"])
    assert list(map(export(model.path).score, SENTENCES)) == pytest.approx(
        list(map(baseline.score, SENTENCES)), abs=1e-4
    )
    expected = [mixture_score(model, np.eye(4)[2], sentence) for sentence in SENTENCES]
    assert list(map(export(model.path, "--topic", 2).score, SENTENCES)) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_mixture_adapted_to_a_text(models, export, tmp_path, tiny_tasks):
    model, domain = ldangram.load(models["shrinkage"]), corpora.TRAINING[2:40:4]
    text = corpora.write(tmp_path / "domain.txt", domain)
    scale, prior = 1 / np.load(model.path / "topics/shares.npy"), stores.gate(model.path)[0][0, 0]
    g = sum(
        np.array(d.topic_weights) * (d.tokens + (prior / scale).sum()) - prior / scale
        for d in model.score_documents(text)
    )
    tiny_tasks()
    adapted, plain = export(model.path, "--adapt-to", text, name="adapted.arpa"), export(model.path)
    expected = [mixture_score(model, g * scale + prior, sentence) for sentence in SENTENCES]
    assert list(map(adapted.score, SENTENCES)) == pytest.approx(expected, abs=1e-4)
    assert adapted.score("山0 the 山1") > plain.score("山0 the 山1")
    assert (tmp_path / "adapted.arpa").stat().st_size <= (tmp_path / "model.arpa").stat().st_size


@pytest.mark.parametrize("kind", ["baseline", "shrinkage", "kulhanek"])
@pytest.mark.parametrize("prune", ["0,1", "0,0,2", "0,3,9999"])
def test_a_pruned_model_still_sums_to_one(models, export, tmp_path, kind, prune):
    pruned = export(models[kind], "--topic", 0, "--prune", prune)
    limits = [*map(int, prune.split(",")), int(prune.split(",")[-1])]
    kept = {
        g
        for g, count in reference.count_ngrams(corpora.TRAINING, 3).items()
        if count > limits[len(g) - 1]
    }
    lines = (tmp_path / "model.arpa").read_text().splitlines()
    assert {tuple(line.split("\t")[1].split()) for line in lines if "\t" in line} == kept | {
        ("<s>",),
        ("<unk>",),
    }
    words = stores.words(models[kind])[1:]
    for history in ("", "the", "sea0", "the sea0", "山0 the", "sea40 of", "absent"):
        before = pruned.score(history, eos=False)
        total = sum(10 ** (pruned.score(f"{history} {word}", eos=False) - before) for word in words)
        assert total == pytest.approx(1, abs=2e-5)


def test_small_tasks_and_compression_give_the_same_file(models, cli, tmp_path, tiny_tasks):
    options = ("export", "arpa", models["shrinkage"], "--topic", 1, "--prune", "0,0,1")
    cli(*options, "-o", "whole.arpa")
    tiny_tasks()
    cli(*options, "-o", "cut.arpa.gz")
    assert (
        gzip.decompress((tmp_path / "cut.arpa.gz").read_bytes())
        == (tmp_path / "whole.arpa").read_bytes()
    )


def test_a_failed_export_leaves_nothing(models, refused, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing, "arpa_lines", full_disk)
    assert "make room" in refused("export", "arpa", models["baseline"], "-o", "model.arpa")
    assert not list(tmp_path.iterdir())


def test_numbers_keep_seven_digits():
    values = np.r_[-99, -10, -9.9999996, -9.99995, -1e-12, 0.25, -np.geomspace(1e-7, 98, 200)]
    text = arpa_lines(WordList.of([b"w\t"] * len(values)), values, values.astype(np.float32))
    fields = [line.split("\t") for line in text.decode().splitlines()]
    assert {len(number.lstrip("-")) for row in fields for number in row[::2]} == {8}
    assert [float(row[0]) for row in fields] == pytest.approx(values, abs=1e-6, rel=1e-6)


def test_every_word_has_a_backoff_and_no_end_of_sentence_does(models, cli, tmp_path):
    """MITLM aborts if `</s>` has one, and pyctcdecode passes over a word that has none."""
    cli("export", "arpa", models["baseline"], "-o", "model.arpa")
    for line in (tmp_path / "model.arpa").read_text().splitlines():
        if "\t" in line:
            _, ngram, *backoff = line.split("\t")
            assert bool(backoff) == (ngram.count(" ") < 2 and not ngram.endswith("</s>"))


def test_an_order_that_stock_kenlm_refuses_is_warned_of(cli, tmp_path):
    ldangram.train(corpora.TRAINING[:4], tmp_path / "model", topics=1, order=7)
    assert "-DKENLM_MAX_ORDER=7" in cli("export", "arpa", "model", "-o", "model.arpa").err


def test_no_counts_to_prune_by_prune_nothing(models, cli, tmp_path):
    whole = ldangram.export_arpa(models["baseline"], tmp_path / "whole.arpa").read_bytes()
    cli("export", "arpa", models["baseline"], "-o", "shell.arpa", "--prune", "")
    assert (tmp_path / "shell.arpa").read_bytes() == whole
    assert ldangram.export_arpa(models["baseline"], "python.arpa", prune=[]).read_bytes() == whole
