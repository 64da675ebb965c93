"""Stores written by each release open, and programs written against it run.

These tests use only the public API and the command line, so that no refactoring need touch them.
"""

import json
import shutil
import zlib
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pytest

import ldangram

from . import record

HERE = Path(__file__).parent
VERSIONS = sorted(path.name for path in HERE.glob("version-*"))
# The models whose topics were learned by `shrinkage`.
SHRINKAGE = (
    "shrinkage",
    "tokenized",
    "subwords",
    "400-topics",
    "pruned",
    "on-a-base",
    "tuned",
    "packed.ldangram",
)


@cache
def recorded(version, name):
    return json.loads((HERE / version / f"{name}.json").read_text())


STORES = [
    (version, name) for version in VERSIONS for name in recorded(version, "surface")["stores"]
]
MODELS = [(version, name) for version in VERSIONS for name in recorded(version, "scores")]

each_version = pytest.mark.parametrize("version", VERSIONS)
with_cutoffs_and_weights = pytest.mark.parametrize("version", VERSIONS[1:])


def each(pairs, wanted=lambda name: True):
    return pytest.mark.parametrize(("version", "name"), [p for p in pairs if wanted(p[1])])


@pytest.fixture
def release(version, tmp_path):
    """A copy of what `record` wrote, in the folder where `cli` runs."""
    return shutil.copytree(HERE / version, tmp_path, dirs_exist_ok=True)


def contents(store):
    return {path: path.read_bytes() for path in (store, *store.rglob("*")) if path.is_file()}


def read_arpa(path):
    """Each n-gram's log10 probability and backoff."""
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines() if "\t" in line)
    return {row[1]: (float(row[0]), float([*row, 0][2])) for row in rows}


def copy_input_stamp(source, store):
    """Give `store` the manifest's `input.stamp` of `source`, as data_specs/ describes them."""
    theirs, fields = (json.loads((own / "manifest.json").read_text()) for own in (source, store))
    fields["input"]["stamp"] = theirs["input"]["stamp"]
    del fields["crc32"]
    fields["crc32"] = f"{zlib.crc32(json.dumps(fields, sort_keys=True).encode()):08x}"
    (store / "manifest.json").write_text(json.dumps(fields))


def assert_same_scores(release, version, name):
    found = record.scores(release, name)
    for kind, expected in recorded(version, "scores")[name].items():
        assert found[kind] == pytest.approx(expected, rel=1e-5, abs=1e-6), kind


@each(STORES)
def test_a_store_verifies_and_is_not_written_to(release, cli, name):
    before = contents(release / name)
    assert "is sound" in cli("verify", name).out
    assert "format version" in cli("info", name).out
    assert contents(release / name) == before


@each(
    STORES, ("vocabulary", "index", "one-topic", "shrinkage", "kulhanek", "tokenized").__contains__
)
def test_a_store_is_finished_for_the_command_that_made_it(release, version, cli, name):
    if (version, name) == ("version-1", "tokenized"):
        # Version 1 knows raw prose only by the file's stamp, which copying the file has changed.
        cli("vocab", "prose.txt", "-o", "stamped", "--tokenize", "--lowercase")
        copy_input_stamp(release / "stamped", release / name)
    before, command = contents(release / name), recorded(version, "surface")["stores"][name]
    assert "already finished" in cli(*command.split(), "-o", name).err
    assert contents(release / name) == before


@each(MODELS, lambda name: name not in SHRINKAGE)
def test_a_plain_or_kulhanek_model_scores_as_it_did(release, version, name):
    assert_same_scores(release, version, name)


@each(MODELS, SHRINKAGE.__contains__)
def test_the_baseline_of_a_shrinkage_model_scores_as_it_did(release, version, name):
    expected = recorded(version, "scores")[name]["baseline"]
    assert record.scores(release, name)["baseline"] == pytest.approx(expected, rel=1e-5, abs=1e-6)


@each(MODELS, SHRINKAGE.__contains__)
def test_the_topics_of_a_shrinkage_model_score_nearly_as_they_did(release, version, name):
    """Versions 1 and 2 normalised at every history, and not only at the anchored ones."""
    found, expected = record.scores(release, name), recorded(version, "scores")[name]
    assert np.mean(found["words"]) > np.mean(expected["words"]) - 0.003
    assert np.abs(np.subtract(found["words"], expected["words"])).mean() < 0.05


@each_version
def test_the_adapted_export_of_a_shrinkage_model_is_nearly_what_it_was(release, cli):
    cli("export", "arpa", "shrinkage", "-o", "arpa", "--adapt-to", "held-out.txt")
    found, expected = (read_arpa(release / name) for name in ("arpa", "adapted.arpa"))
    assert list(found) == list(expected)
    for ngram, (log10, _) in expected.items():
        assert found[ngram][0] == pytest.approx(log10, abs=0.5 if " " in ngram else 1e-5)


@each(STORES)
def test_an_upgraded_store_verifies_and_gives_what_the_old_one_does(release, cli, name):
    before = contents(release / name)
    for _ in range(2):
        cli("upgrade", name, "-o", "new")
    assert contents(release / name) == before
    assert "is sound" in cli("verify", "new").out
    old, new = (ldangram.info(release / store) for store in (name, "new"))
    assert new["format_version"] == 3 > old["format_version"]
    assert all(new[key] == old[key] for key in ("settings", "text", "vocabulary"))
    assert new.get("passes") == old.get("passes") and new.get("rows") == old.get("rows")
    if old["kind"] == "model":
        text = release / record.held_out_for(name)
        found, expected = (
            ldangram.load(release / m).evaluate(text, cache=True) for m in ("new", name)
        )
        assert found == expected
    assert not list(release.glob("ldangram-scratch*"))


@each_version
def test_a_damaged_old_model_is_refused_and_not_converted(release, refused):
    path = release / "shrinkage/ngrams/offsets.npy"
    path.write_bytes(path.read_bytes()[:-40] + b"\x7f" * 40)
    for command in ("perplexity shrinkage held-out.txt", "upgrade shrinkage -o new"):
        assert "offsets.npy fails its checksum" in refused(*command.split())


@each_version
def test_exported_counts_are_what_they_were(release, cli):
    cli("export", "counts", "index", "-o", "counts")
    assert (release / "counts").read_bytes() == (release / "index.counts").read_bytes()


@each(MODELS, ("one-topic", "shrinkage", "kulhanek", "tokenized").__contains__)
def test_a_trained_model_exports_a_topic_and_reports(release, cli, name):
    cli("export", "arpa", name, "-o", "arpa", "--topic", 0)
    cli("export", "counts", name, "-o", "counts", "--topic", 0)
    cli("report", name, record.held_out_for(name), "-o", "page.html")
    counted = {line.split("\t")[0] for line in (release / "counts").read_text("utf-8").splitlines()}
    assert "the of" in counted
    assert set(read_arpa(release / "arpa")) == counted | {"<unk>"}


@each_version
def test_stores_train_further(release, version):
    expected = recorded(version, "scores")["one-topic"]["words"]
    sources = [("index", None), ("train.txt", "vocabulary"), ("train.txt", "shrinkage")]
    for number, (source, vocab) in enumerate(sources):
        vocab = vocab and release / vocab
        ldangram.train(release / source, release / f"new-{number}", topics=2, passes=2, vocab=vocab)
        found = record.scores(release, f"new-{number}")["baseline"]
        assert found == pytest.approx(expected, abs=1e-5)


@each(MODELS)
def test_the_cache_and_the_open_vocabulary_work_on_a_model(release, name):
    document = ldangram.load(release / name).document(cache=True, open_vocabulary=True)
    first, second = (document.score("the sea0 of zyzzyva") for _ in range(2))
    assert second > first + 5
    rounding = 0.05 if name.startswith("packed") else 1e-5
    assert document.next_word_probabilities("of").sum() == pytest.approx(1, abs=rounding)


@with_cutoffs_and_weights
def test_saved_cutoffs_judge_as_they_did(release, version):
    # The last document has strange words, and a high perplexity now comes before repetition.
    expected = [*recorded(version, "decisions")["verdicts"][:-1], "high_perplexity"]
    assert record.verdicts(release) == expected
    (release / "shrinkage").rename(release / "old")
    ldangram.upgrade(release / "old", release / "shrinkage")
    assert record.verdicts(release) == expected


@with_cutoffs_and_weights
def test_saved_weights_rescore_as_they_did(release, version, cli):
    command = [*record.RESCORE.split(), "--weights", "weights.json"]
    expected = recorded(version, "decisions")
    assert record.totals(cli(*command).out) == pytest.approx(expected["totals"], rel=1e-4, abs=1e-4)
    assert cli(*command, "--best").out == expected["best"]


@each_version
def test_every_python_call_still_binds(version):
    for name, before in recorded(version, "surface")["python"].items():
        owner, _, member = name.partition(".")
        assert owner in ldangram.__all__
        assert not member or member in record.members(getattr(ldangram, owner)), name
        if before is None:
            continue
        now = record.parameters(reduce(getattr, name.split("."), ldangram))
        for place, (keyword, positional, default) in enumerate(before):
            found = now[place] if positional else next(p for p in now if p[0] == keyword)
            assert keyword in (None, found[0]) and found[1] >= positional, (name, keyword)
            assert default in (None, found[2]), (name, keyword)
        assert sum(p[2] is None for p in now) <= sum(p[2] is None for p in before), name


@each_version
def test_every_command_line_still_parses(version):
    surface, promised = record.command_surface(), recorded(version, "surface")
    assert set(promised["scripts"]) <= set(record.scripts())
    for command, flags in promised["commands"].items():
        for flag, before in flags.items():
            now = surface[command][flag]
            assert set(before["choices"]) <= set(now["choices"]), (command, flag)
            assert now | {"choices": ()} == before | {"choices": ()}, (command, flag)
        assert not [f for f, now in surface[command].items() if now["required"] and f not in flags]


@each_version
def test_every_json_key_is_still_there(release, version, cli):
    for command, keys in recorded(version, "surface")["json"].items():
        printed = json.loads(cli(*command.split()).out.splitlines()[0])
        assert set(keys) <= record.key_paths(printed), command
