import numpy as np
import pytest

import ldangram
from ldangram.jobs.tune.fitting import mixture_weights
from ldangram.text.wordlist import WordList

from .. import backoff, corpora, stores

MODELS = [
    backoff.random_model(2, seed=1, words=backoff.WORDS[:6]),
    backoff.random_model(4, seed=2, words=backoff.WORDS[3:]),
    backoff.random_model(1, seed=3, words=["a", "z"]),
]
WEIGHTS = [0.5, 0.3, 0.2]


def shares_of_unknown(path, words):
    """For `<unk>`, and for each of `words` that the model lacks."""
    model = ldangram.load(path)
    lacking = [word for word in words if word not in model and word != "<unk>"]
    shares = 10 ** model._encoder.spelling.log10(WordList.of(w.encode() for w in lacking))
    return dict(zip(lacking, shares, strict=True)) | {"<unk>": 1 - shares.sum()}


def over_the_union(model, shares, ngram):
    known = backoff.vocabulary(model)
    *history, word = (word if word in known else "<unk>" for word in ngram)
    history = tuple(history[max(0, len(ngram) - max(map(len, model))) :])
    return shares.get(ngram[-1], 1) * backoff.probability(model, history, word)


def unigrams(path, probabilities):
    listed = {(word,): (np.log10(p), 0) for word, p in probabilities.items()}
    return backoff.write(path, listed | {("<s>",): (-99, 0)})


def test_each_ngram_of_the_union_has_the_weighted_sum(cli, tmp_path, tiny_tasks):
    paths = [backoff.write(tmp_path / f"{i}.arpa", model) for i, model in enumerate(MODELS)]
    assert ldangram.mix(paths, "mixed", weights=WEIGHTS) == pytest.approx(WEIGHTS)
    cli("verify", "mixed")
    cli("export", "arpa", "mixed", "-o", "mixed.arpa")
    found = stores.arpa(tmp_path / "mixed.arpa")
    assert found.keys() == set().union(*MODELS)
    shares = [shares_of_unknown(path, backoff.vocabulary(found)) for path in paths]
    for ngram in found.keys() - {("<s>",)}:
        each = [over_the_union(*pair, ngram) for pair in zip(MODELS, shares, strict=True)]
        assert found[ngram][0] == pytest.approx(np.log10(np.dot(WEIGHTS, each)), abs=1e-5)
    sums = backoff.sums(ldangram.load("mixed"), backoff.sentences(20))
    assert np.allclose(sums, 1, rtol=0, atol=1e-6)
    tiny_tasks(4000)
    ldangram.mix(paths, "again", weights=WEIGHTS)
    assert stores.contents(tmp_path / "again") == stores.contents(tmp_path / "mixed")


def test_a_new_word_stays_about_as_likely_and_a_weight_of_one_changes_nothing(cli, tmp_path):
    for name, first in (("sea", 0), ("cat", 1)):
        ldangram.train(corpora.TRAINING[first::4], name, topics=1, order=2 + first, min_count=2)

    def scores(name):
        text = [[["the", "sea0", "sea777", "of", "кот0", "seal"]]]
        (found,) = ldangram.load(name).score_documents(text, open_vocabulary=True, detail="words")
        return [word.log10_probability for word in found.words]

    ldangram.mix(["sea", "cat"], "same", weights=[1, 0])
    cli("verify", "same")
    assert scores("same") == scores("sea")
    ldangram.mix(["sea", "cat"], "near", weights=[0.999, 0.001])
    assert scores("near")[2] == pytest.approx(scores("sea")[2], abs=0.5)


def test_words_that_no_model_knows_do_not_set_the_weights(cli, refused, tmp_path):
    good = unigrams(tmp_path / "good.arpa", {"up": 0.5, "down": 0.2, "</s>": 0.3, "<unk>": 1e-6})
    vague = unigrams(tmp_path / "vague.arpa", {"up": 0.1, "down": 0.2, "</s>": 0.3, "<unk>": 0.4})
    text = ["up up sideways up\ndown aslant up"]
    assert ldangram.mix([good, vague], "mixed", tune_on=text) == [1, 0]
    (tmp_path / "text").write_text("sideways aslant")
    assert "no model knows" in refused("mix", good, vague, "--tune-on", "text", "-o", "x")


def test_weights_come_from_all_of_the_text_as_it_is_read(cli, refused, tmp_path, monkeypatch):
    monkeypatch.setattr("ldangram.jobs.mix._MAX_PROBABILITIES", 4000)
    models = [unigrams(tmp_path / f"{w}.arpa", {w: 0.5, "</s>": 0.5}) for w in ("up", "down")]
    (tmp_path / "ups").write_text("up\n\n" * 6000)
    (tmp_path / "downs").write_text("down\n\n" * 2000)
    files = [tmp_path / "ups", tmp_path / "downs"]
    weights = ldangram.mix(models, "one", tune_on=files)
    assert weights == pytest.approx([0.75, 0.25], abs=0.04)
    assert ldangram.mix(models, "other", tune_on=files[::-1]) == weights
    again = "mix", *models, "--tune-on", "ups", "--tune-on", "downs", "-o", "one"
    assert "already finished" in cli(*again).err
    assert "held_out_field was text" in refused(*again, "--field", "body")


@pytest.mark.parametrize(("option", "word"), [("--lowercase", "SEA"), ("--tokenize", "sea,")])
def test_a_tokenizer_is_not_imposed_on_words_that_it_cannot_give(
    cli, refused, tmp_path, held_out, option, word
):
    cli("train", held_out, "--topics", 1, option, "-o", "own")
    unsuited = unigrams(tmp_path / "unsuited.arpa", {word: 0.3, "of": 0.4, "</s>": 0.3})
    suited = unigrams(tmp_path / "suited.arpa", {word: 0.01, "of": 0.49, "</s>": 0.3})
    complaint = f"such as {word!r}, could never occur with {option}"
    assert complaint in refused("mix", "own", unsuited, "--weights", "0.5,0.5", "-o", "x")
    assert complaint in refused("import", unsuited, option, "-o", "x")
    cli("import", suited, option, "-o", "imported")
    ran = cli("mix", "own", suited, "--weights", "0.5,0.5", "-o", "mixed")
    assert "suited.arpa are up to 0.2 from 1; normalising" in ran.err


def test_em_finds_the_weights_that_made_a_sample():
    generator = np.random.default_rng(0)
    models = generator.dirichlet(np.full(30, 0.3), 3)
    sample = generator.choice(30, 50_000, p=np.dot(WEIGHTS, models))
    assert mixture_weights(models[:, sample], 500) == pytest.approx(WEIGHTS, abs=0.01)


def test_fitted_weights_follow_the_text_and_topics_go_on_top(cli, refused, tmp_path, training_text):
    for name, first in (("even", 0), ("odd", 1)):
        ldangram.train(corpora.TRAINING[first::2], name, topics=1, order=2 + first)
    text = corpora.write(tmp_path / "text", corpora.GOOD[0:60:2] + corpora.GOOD[1:20:2])
    printed = cli("mix", "even", "odd", "--tune-on", text, "-o", "mixed").out.split()
    assert printed[::2] == ["even", "odd"] and 0.65 < float(printed[1]) < 0.85
    ldangram.mix(["even", "odd"], "halves", weights=[0.5, 0.5])
    fitted, halves = (ldangram.load(name).evaluate(text).perplexity for name in ("mixed", "halves"))
    assert fitted < halves
    on_top = ldangram.train(training_text, "topics", topics=4, base="mixed")
    assert ldangram.load(on_top).evaluate(text).perplexity < 0.9 * fitted
    assert "either --weights or --tune-on" in refused("mix", "even", "odd", "-o", "x")
    assert "needs 2 numbers" in refused("mix", "even", "odd", "-o", "x", "--weights", "1")
    assert "sum to 1" in refused("mix", "even", "odd", "-o", "x", "--weights", "1,1")
    assert "also used" in refused("mix", "even", "odd", "-o", "odd", "--weights", "1,0", "--force")
