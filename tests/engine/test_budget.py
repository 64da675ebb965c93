import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import measuring
import numpy as np
import pytest

import ldangram
from ldangram import LdangramError, Resources
from ldangram.engine.budget import MIB, RESERVED_BYTES, Budget, parse_size
from ldangram.store import machine

from .. import corpora, stores
from ..conftest import KINDS, no_arrays_in_cycles


def test_sizes():
    sizes = {"512M": 2**29, "2g": 2**31, "1.5GiB": 3 * 2**29, 77: 77}
    assert {size: parse_size(size) for size in sizes} == sizes
    with pytest.raises(LdangramError, match="not a size"):
        parse_size("lots")


@pytest.mark.parametrize("task_needs", [0, 100 * MIB, 5000 * MIB])
def test_a_refusal_names_a_budget_that_works(task_needs):
    with pytest.raises(LdangramError) as refusal:
        Budget.divide("100M", task_needs)
    divided = Budget.divide(re.search(r"memory='(\w+)'", str(refusal.value))[1], task_needs)
    assert divided.task_memory >= task_needs
    assert (
        RESERVED_BYTES
        < RESERVED_BYTES + divided.max_tasks * divided.task_memory
        <= divided.total_bytes
    )


def test_the_default_respects_a_container(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2**30}\n")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    assert Budget.divide(None).total_bytes < 2**30


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers all allocation only there")
def test_a_table_twice_the_budget_trains_under_an_enforced_limit(models, tmp_path):
    limit, topics, words = 300 * MIB, 1000, 160_002
    assert 4 * topics * words > 2 * limit
    enforced = limit + 200 * MIB  # It also counts thread stacks and arenas that are never touched.
    text = tmp_path / "words.txt"
    text.write_text("\n".join(f"w{i} w{i + 1} the w{i + 2}" for i in range(0, words, 3)))
    options = [
        "--topics",
        topics,
        "--order",
        1,
        "--passes",
        1,
        "--inner-iterations",
        1,
        "--threads",
        2,
    ]
    options += ["--memory", limit, "--profile", tmp_path / "profile.json"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "ldangram",
            "train",
            text,
            "-o",
            tmp_path / "model",
            *map(str, options),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (enforced, enforced)),
        check=True,
    )
    stages = json.loads((tmp_path / "profile.json").read_text())["stages"]
    assert max(stage["peak_rss"] for stage in stages) <= limit
    assert stages[-1]["peak_anonymous"] < 160 * MIB  # No thread keeps what its tasks have freed.
    assert ldangram.load(
        tmp_path / "model"
    ).document().next_word_probabilities().sum() == pytest.approx(1)
    (tmp_path / "model/topics/posteriors.npy").unlink()  # pytest keeps its folders for a while


def test_a_hundred_runs_merge_with_few_open_files(tmp_path, tiny_tasks):
    corpus = corpora.planted(400, sentences=8)
    tiny_tasks(9000)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = 30 + len(list(Path("/dev/fd").iterdir()))
    resource.setrlimit(resource.RLIMIT_NOFILE, (spare, hard))
    try:
        index = ldangram.index(corpus, tmp_path / "index", order=2, resources=Resources(threads=2))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    tokens = sum(len(words) + 1 for document in corpus for words in document)
    assert np.load(index / "order-2/counts.npy").sum() == tokens


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_threads_respect_a_quota(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert machine.available_cores() == cores


def test_order_3_and_its_exports_keep_to_the_budget(models, held_out, tmp_path, cli):
    ids = np.random.default_rng(0).zipf(1.1, (100_000, 20)) % 50_000
    text, model, limit = tmp_path / "text", tmp_path / "model", 384
    np.savetxt(text, ids, "w%d")
    exports = [("arpa",), ("arpa", "--adapt-to", held_out), ("counts", "--topic", 0)]
    for kind, *options in exports:  # The compiler's memory is no part of the budget.
        cli("export", kind, models["shrinkage"], "-o", "out", "--force", *options)
    commands = [("train", text, "-o", model, "--topics", 4, "--passes", 2, "--classes", 32)]
    commands += [("export", kind, model, "-o", "out", "--force", *rest) for kind, *rest in exports]
    for command in commands:
        assert measuring.ldangram(*command, "--memory", f"{limit}M").peak_mib <= limit, command
    assert sum(stores.manifest(model)["stages"]["ngrams"]["sizes"]) > 2_500_000


@pytest.mark.parametrize("kind", ["classes", "kulhanek"])
def test_no_array_waits_for_the_garbage_collector(models, training_text, tmp_path, kind):
    """One in a cycle of references would still be there when later stages fill the budget."""
    with no_arrays_in_cycles():
        ldangram.train(training_text, tmp_path / "model", **KINDS[kind] | {"passes": 2})
