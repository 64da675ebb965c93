import numpy as np
import pytest

import ldangram

from .. import backoff, corpora, stores

SENTENCES = corpora.HELD_OUT[0][:4]


def test_topics_on_a_texts_own_kneser_ney_are_those_of_plain_training(
    models, training_text, tmp_path, tiny_tasks
):
    tiny_tasks()
    on_top = ldangram.train(training_text, tmp_path / "model", topics=4, base=models["baseline"])
    found, expected = stores.contents(on_top), stores.contents(models["shrinkage"])
    files = [name for name in expected if "/" in name and not name.startswith("sketch")]
    assert all(found[name] == expected[name] for name in files)


def test_few_documents_give_topics_on_a_pruned_arpa_file(cli, refused, models, held_out, tmp_path):
    cli("export", "arpa", models["baseline"], "--prune", "0,1,2", "-o", "base.arpa.gz")
    corpora.write(tmp_path / "few.txt", corpora.planted(40, seed=5))
    for _ in range(2):
        ran = cli("train", "few.txt", "--base", "base.arpa.gz", "--topics", 4, "-o", "model")
    assert "already finished" in ran.err
    assert "other settings" in refused("train", "few.txt", "--topics", 4, "-o", "model")
    model = ldangram.load("model")
    result, plain = model.evaluate(held_out), ldangram.load("base.arpa.gz").evaluate(held_out)
    assert result.baseline_perplexity == pytest.approx(plain.perplexity, rel=1e-5)
    assert result.perplexity < 0.87 * plain.perplexity  # Some seeds merge two subjects.
    assert np.allclose(backoff.sums(model, SENTENCES), 1, rtol=0, atol=1e-5)
    assert all(topic.words for topic in model.list_topics())
    cli("verify", "model")
    cli("export", "arpa", "model", "--topic", 1, "-o", "topic.arpa")
    assert np.allclose(backoff.sums(ldangram.load("topic.arpa"), SENTENCES), 1, rtol=0, atol=1e-4)
    assert "lacks its text's counts" in refused("export", "counts", "model", "-o", "counts")
    assert not list(tmp_path.glob("ldangram-scratch*"))


@pytest.mark.parametrize("order", [1, 3])
def test_a_base_that_does_not_sum_to_one_is_normalised(tmp_path, caplog, order):
    base = {ngram: (log10 - 0.05, bo) for ngram, (log10, bo) in backoff.random_model(order).items()}
    path, texts = backoff.write(tmp_path / "base.arpa", base), backoff.sentences(200)
    assert max(backoff.sums(ldangram.load(path), texts[:5])) < 0.95
    model = ldangram.train([texts[:100], texts[100:]], tmp_path / "model", topics=2, base=path)
    assert "from 1; normalising" in caplog.text
    assert np.allclose(backoff.sums(ldangram.load(model), texts[:5]), 1, rtol=0, atol=1e-5)


def test_what_a_base_fixes_is_refused(refused, models, training_text, index):
    train = "train", "--base", models["baseline"], "-o", "model"
    assert "leave out --order" in refused(*train, training_text, "--order", 2)
    assert "needs the method shrinkage" in refused(*train, training_text, "--method", "kulhanek")
    assert "--base needs the text" in refused(*train, index)
