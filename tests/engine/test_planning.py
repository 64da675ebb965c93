import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError
from ldangram.engine import budget
from ldangram.engine.budget import RESERVED_BYTES, Budget, bookkeeping_bytes
from ldangram.engine.shuffle import Plan, Shuffle
from ldangram.ngrams import keys, sorting
from ldangram.store.arrays import DiskArray
from ldangram.store.manifest import Manifest
from ldangram.store.rows import Span

from .. import stores

SCRATCH = Path("/a/shared/file/system/project/model.partial/scratch/tasks/0123456789ab")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_shards_records_take_no_more_than_is_planned():
    def array(name, start):
        return DiskArray(SCRATCH / f"{name}-{start}.npy", np.dtype("i4"), 3_000_000)

    def sort():
        spans = [Span(start, start + 3_000_000) for start in range(0, 3_000_000 * 2000, 3_000_000)]
        runs = [
            keys._Run(
                Plan(span, array("distinct", span.start), array("local", span.start)),
                [array(f"column-{number}", span.start) for number in range(2)],
                np.empty(0),
            )
            for span in spans
        ]
        names = [
            str(a.path) for run in runs for a in (*run.plan[1:], *run.columns)
        ]  # as when opened
        ranges = [sorting._Merged(span.start, span.size, span.stop) for span in spans]
        return names, ranges, Shuffle.of([run.plan for run in runs])

    assert peak_bytes(sort) <= 2000 * budget.BYTES_PER_SHARD


def test_a_files_record_takes_no_more_than_is_planned():
    def save():
        names = [f"ngrams/counts-3.zarr/c/{number}" for number in range(2000)]
        files = {name: {"bytes": 100_000 + len(name), "crc32": f"{id(name):08x}"} for name in names}
        return Manifest("model", {}, files=files).dumps()

    assert peak_bytes(save) <= 2000 * budget.BYTES_PER_FILE


@pytest.mark.parametrize("threads", [2, 64])
@pytest.mark.parametrize("topics", [1, 20, 400])
@pytest.mark.parametrize(
    ("tokens", "memory"), [(5e9, "512M"), (1e10, "2G"), (1e11, "2G"), (1e11, "16G")]
)
def test_the_plan_for_a_large_corpus_keeps_to_the_budget(tokens, memory, topics, threads):
    tokens = int(tokens)
    try:
        plan = Budget.divide(memory, threads=threads).for_corpus(tokens, topics, threads)
    except LdangramError as refusal:
        assert topics == 400
        enough = re.search(r"memory='(\w+)'", str(refusal))[1]
        plan = Budget.divide(enough).for_corpus(tokens, topics, threads)
    records = bookkeeping_bytes(tokens, topics, plan.task_memory) - budget._RESERVED_FOR_RECORDS
    assert (
        plan.max_tasks
        and RESERVED_BYTES + records + plan.max_tasks * plan.task_memory <= plan.total_bytes
    )
    shards = tokens // plan.rows(44)
    assert tokens / sorting.sample_step(tokens, shards, plan.rows(64)) <= sorting.MAX_SAMPLES


def test_there_is_a_task_for_each_thread_that_the_memory_allows():
    assert Budget.divide("16G", threads=64).max_tasks == 64
    assert Budget.divide("2G", threads=64).max_tasks == 14
    assert Budget.divide("2G").for_corpus(44_000_000, 20, 2) == Budget.divide("2G")


@pytest.mark.parametrize("threads", [1, 2, 3, 8, 14])
def test_a_large_corpus_shares_the_whole_budget_among_its_threads(threads):
    small = Budget.divide("2G", threads=threads)
    large = small.for_corpus(2_200_000_000, 20, threads)
    given_up = threads >= small.max_tasks  # to make room for the bookkeeping
    assert large.max_tasks >= threads - given_up
    assert threads * large.task_memory >= 0.95 * small.max_tasks * small.task_memory


def test_a_range_that_the_samples_misjudge_is_cut_again(models, tmp_path, tiny_tasks, monkeypatch):
    whole = ldangram.prune(models["baseline"], tmp_path / "whole", threshold=1e-6)
    tiny_tasks()
    monkeypatch.setattr(sorting, "MAX_SAMPLES", 2)
    merged, group = [], sorting.group
    monkeypatch.setattr(sorting, "group", lambda keys: merged.append(len(keys)) or group(keys))
    cut = ldangram.prune(models["baseline"], tmp_path / "cut", threshold=1e-6)
    assert stores.contents(cut) == stores.contents(whole)
    assert max(merged) <= 30_000 // 64
