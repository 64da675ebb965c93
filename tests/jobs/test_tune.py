import json
import shutil
from pathlib import Path

import fit_defaults
import numpy as np
import pytest

import ldangram
from ldangram.jobs.tune.fitting import Cases, fit_gate
from ldangram.scoring.sampling import draw_sample

from .. import corpora, stores
from ..release import record
from ..test_tools import invoke

TEXT = corpora.planted(60, seed=2)


def test_a_planted_gate_is_recovered():
    generator = np.random.default_rng(0)
    features = np.c_[np.ones(20_000), generator.normal(5, 2, 20_000)].astype(np.float32)
    truth = 1 / (1 + np.exp(4 - features[:, 1]))
    chosen = generator.random(len(truth)) < truth
    experts = np.c_[chosen, ~chosen].astype(np.float32)
    cases = Cases(features, experts, np.ones_like(experts))
    assert cases.shares(fit_gate(cases, np.zeros((2, 2))))[:, 0] == pytest.approx(truth, abs=0.03)


def test_tuning_helps_on_text_that_it_did_not_see_and_shares_the_files(model, tmp_path):
    before = stores.contents(model.path)
    result = ldangram.tune(model.path, TEXT, tmp_path / "tuned")
    tuned = ldangram.load(tmp_path / "tuned")
    sample = draw_sample(model._loaded.batches(model._loaded.reader(TEXT, None)), 10**6)
    fitted_documents = sample.ends.tolist().index(result.fitted_tokens) + 1
    rest = corpora.of_sample(sample)[fitted_documents:]
    old, new = (each.evaluate(rest, cache=True) for each in (model, tuned))
    assert (result.held_out_tokens, result.perplexity_before) == pytest.approx(
        (old.tokens, old.uncached_perplexity)
    )
    assert result.cache_perplexity_after == pytest.approx(new.perplexity)
    assert new.perplexity < old.perplexity == pytest.approx(result.cache_perplexity_before)
    assert {path.stat().st_nlink for path in tuned.path.rglob("*.npy")} == {1}
    assert ldangram.verify(tuned.path) == []
    assert stores.contents(model.path) == before


def test_the_command_on_a_version_1_model(cli, refused, tmp_path):
    shutil.copytree(Path(record.__file__).with_name("version-1") / "shrinkage", tmp_path / "old")
    (tmp_path / "text").write_text(record.synthetic_text(100, seed=7))
    printed = cli("tune", "old", "text", "-o", "new").out
    assert "before" in printed and cli("tune", "old", "text", "-o", "new").out == printed
    assert "--force" in refused("tune", "new", "text", "-o", "old")
    shutil.rmtree(tmp_path / "old")
    assert json.loads(cli("info", "new", "--json").out)["format_version"] == 3
    assert "is sound" in cli("verify", "new").out
    cli("report", "new", "-o", "page.html")


def test_too_little_text_and_training_text(cli, refused, models, held_out, training_text, tmp_path):
    assert "needs 2,000 or more" in refused("tune", models["baseline"], held_out, "-o", "new")
    assert not list(tmp_path.iterdir())
    assert "leaves too few" in refused("tune", models["baseline"], training_text, "-o", "new")


def test_a_fit_that_is_worse_is_not_kept_and_other_reading_is_another_job(
    cli, refused, models, tmp_path, monkeypatch
):
    def spoil(model, start, sample):
        return start._replace(cache=start.cache + np.eye(40, 13, 1) * 20)

    for name in ("fit", "refit_cache"):
        monkeypatch.setattr(f"ldangram.jobs.tune.job.{name}", spoil)
    command = "tune", models["baseline"], corpora.write(tmp_path / "text", TEXT), "-o", "new"
    cli(*command)
    assert np.array_equal(stores.gate(tmp_path / "new")[2], stores.gate(models["baseline"])[2])
    assert "held_out_documents was blocks" in refused(*command, "--documents", "lines")


def test_the_tool_writes_defaults_of_the_shipped_form(models, tmp_path, monkeypatch):
    monkeypatch.setattr(fit_defaults, "STEPS", 20)
    text, output = corpora.write(tmp_path / "text", TEXT[:20]), tmp_path / "defaults.json"
    invoke(fit_defaults.main, models["shrinkage"], models["classes"], "--text", text, "-o", output)
    fitted, (rates, topics, cache) = (
        json.loads(output.read_text()),
        stores.gate(models["shrinkage"]),
    )
    own = fitted["methods"]["shrinkage"]
    assert np.shape(own["rates"]["4"]) == rates.shape
    assert (np.shape(own["topics"]), np.shape(fitted["cache"])) == (topics.shape, cache.shape)
    (_, topics, cache), shipped = stores.gate(models["classes"]), fit_defaults.SHIPPED.read_text()
    own = fitted["classes"]["with topics"]
    assert [np.shape(gate) for gate in own] == [topics.shape, cache.shape[1:]]
    assert own != json.loads(shipped)["classes"]["with topics"]
