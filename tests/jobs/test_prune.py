import math

import numpy as np
import pytest

import ldangram
from ldangram.ngrams.model import StoredModel
from ldangram.store.schema import Classes

from .. import backoff, corpora, stores


def relative_entropy(model, ngram):
    """Of the whole distribution after the n-gram's history, with it and without it."""
    history, words = ngram[:-1], [word for word in backoff.vocabulary(model) if word != "<s>"]
    before = np.array([backoff.probability(model, history, word) for word in words])
    shorter = np.array([backoff.probability(model, history[1:], word) for word in words])
    kept = np.array([(*history, word) in model and word != ngram[-1] for word in words])
    after = np.where(kept, before, shorter * before[~kept].sum() / shorter[~kept].sum())
    first = backoff.probability(model, (), "</s>" if history[0] == "<s>" else history[0])
    rest = (backoff.probability(model, history[:t], history[t]) for t in range(1, len(history)))
    return first * math.prod(rest) * np.sum(before * np.log(before / after))


@pytest.mark.parametrize("threshold", [3e-4, 3e-3, 0.9])
def test_what_stays_is_worth_the_threshold_or_is_needed(cli, tmp_path, tiny_tasks, threshold):
    model = backoff.random_model(4)
    worthy = [g for g in model if len(g) == 1 or relative_entropy(model, g) > math.log1p(threshold)]
    needed = {g[i:j] for g in worthy for j in range(len(g) + 1) for i in range(j)}
    tiny_tasks(8000)
    ldangram.prune(backoff.write(tmp_path / "model.arpa", model), "pruned", threshold=threshold)
    cli("verify", "pruned")
    cli("export", "arpa", "pruned", "-o", "pruned.arpa")
    found = stores.arpa(tmp_path / "pruned.arpa")
    assert found.keys() == needed != model.keys()
    assert [found[g][0] for g in found] == pytest.approx([model[g][0] for g in found], abs=1e-5)
    sums = backoff.sums(ldangram.load("pruned"), backoff.sentences(20))
    assert np.allclose(sums, 1, rtol=0, atol=1e-6)


def test_a_model_keeps_its_topics_and_sums_to_one(cli, models, held_out, tmp_path):
    whole = stores.posteriors(models["shrinkage"])
    wanted = len(whole) // 4
    cli("prune", models["shrinkage"], "--ngrams", wanted, "-o", "pruned")
    cli("verify", "pruned")
    posteriors = stores.posteriors(tmp_path / "pruned")
    assert 0.98 * wanted < len(posteriors) <= wanted
    assert all(np.array_equal(posterior, whole[ngram]) for ngram, posterior in posteriors.items())
    model = ldangram.load("pruned")
    assert np.allclose(backoff.sums(model, corpora.HELD_OUT[0][:4]), 1, rtol=0, atol=1e-5)
    result = model.evaluate(held_out)
    assert result.perplexity < 0.9 * result.baseline_perplexity
    assert model.list_topics()[0].words == ldangram.load(models["shrinkage"]).list_topics()[0].words


def test_sums_are_left_alone_if_nothing_goes_and_normalising_is_reported(cli, tmp_path):
    model = {ngram: (log10 - 0.1, bo) for ngram, (log10, bo) in backoff.random_model(2).items()}
    path, texts = backoff.write(tmp_path / "model.arpa", model), backoff.sentences(10)
    assert "normalising" not in cli("prune", path, "--ngrams", len(model), "-o", "all").err
    found = backoff.scores(ldangram.load("all"), texts)
    assert found == pytest.approx(backoff.expected_scores(model, texts), abs=1e-5)
    cli("verify", "all")
    ran = cli("prune", path, "--ngrams", len(model) - 5, "-o", "fewer", "--quiet")
    assert "up to 0.21 from 1; normalising" in ran.err


def test_bad_requests_are_refused(refused, models):
    assert "either --threshold or --ngrams" in refused("prune", models["baseline"], "-o", "x")
    assert "which all stay" in refused("prune", models["baseline"], "-o", "x", "--ngrams", 9)
    assert "shrinkage" in refused("prune", models["kulhanek"], "-o", "x", "--threshold", 1e-5)


@pytest.mark.parametrize("kind", ["baseline", "classes"])
@pytest.mark.parametrize("step", [2, 150])
def test_a_lexicon_keeps_just_its_ngrams_and_their_scores(models, cli, tmp_path, kind, step):
    whole = ldangram.load(models[kind])
    words = list(whole.words[3::step]) + list(whole.words[4:20]) * (step == 2)
    lines = [f"{word}\tP1 P2" for word in [*words, "never-seen"]]  # with pronunciations
    (tmp_path / "lexicon").write_text("\n".join(lines), "utf-8")
    cli("prune", whole.path, "--vocab", "lexicon", "-o", "cut")
    allowed, cut = {*words, *whole.words[:3]}, ldangram.load(tmp_path / "cut")
    assert stores.model_ngrams(cut.path) == [
        ngram for ngram in stores.model_ngrams(whole.path) if allowed.issuperset(ngram)
    ]
    assert ldangram.verify(cut.path) == []
    text = [[[w for w in own if w in allowed] or ["x"] for own in d] for d in corpora.HELD_OUT]
    packed = ldangram.load(ldangram.pack(cut.path, tmp_path / "packed"))
    before, after, rounded = (model.evaluate(text) for model in (whole, cut, packed))
    assert after.baseline_perplexity == pytest.approx(before.baseline_perplexity, rel=1e-5)
    assert rounded.perplexity == pytest.approx(after.perplexity, rel=0.01)
    if step == 2:  # The gates see fewer successors, and Z is a mean over fewer words.
        assert after.perplexity == pytest.approx(before.perplexity, rel=0.05)
    assert cut.document().next_word_probabilities("the").sum() < 1


def test_a_lexicon_in_another_case_is_refused(models, tmp_path):
    with pytest.raises(ldangram.LdangramError, match=r"only 0 of the 2 .* their case"):
        ldangram.prune(models["baseline"], tmp_path / "cut", vocab=["<s>", "</s>", "THE", "SEA0"])
    assert not list(tmp_path.iterdir())


def test_a_known_phone_on_every_line_does_not_hide_the_wrong_case(models, refused, tmp_path):
    (tmp_path / "lexicon").write_text("".join(f"SEA{n} S E the\n" for n in range(40)))
    assert "only 1 of the 43" in refused(
        "prune", models["baseline"], "--vocab", "lexicon", "-o", "x"
    )


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_a_lexicon_in_another_encoding_gets_advice_that_works(models, refused, tmp_path, encoding):
    (tmp_path / "lexicon").write_text("the\ncafé\n", encoding)
    message = refused("prune", models["baseline"], "--vocab", "lexicon", "-o", "x")
    assert "as UTF-8" in message and "--encoding" not in message


def test_pruning_after_a_lexicon_normalises_the_classes_with_the_words(models, tmp_path):
    whole = ldangram.load(models["classes"])
    classes = Classes.of_words.open(StoredModel.open(whole.path)).read()
    # A class that had no word left would keep its share, unused.
    words = [whole.words[first] for first in np.unique(classes, return_index=True)[1]]
    cut = ldangram.prune(models["classes"], tmp_path / "cut", vocab=words)
    pruned = ldangram.prune(cut, tmp_path / "pruned", threshold=1e-5)
    assert ldangram.verify(pruned) == []
    document = ldangram.load(pruned).document()
    for history in ([], words[4:5], words[5:7]):
        assert document.next_word_probabilities(history).sum() == pytest.approx(1, abs=1e-4)
