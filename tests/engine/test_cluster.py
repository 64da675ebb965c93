"""With real worker processes on 127.0.0.1."""

import logging
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest
from distributed import Client, LocalCluster

import ldangram
from ldangram import LdangramError, Resources
from ldangram.corpus import spool as spooling
from ldangram.engine import cluster
from ldangram.engine.engine import Engine
from ldangram.lda import em

from .. import stores
from ..conftest import KINDS
from ..text.test_parts import parts_were_read


def start_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="module")
def client(models):
    with start_cluster(2) as workers, Client(workers, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("method", ["classes", "kulhanek"])
def test_two_workers_give_the_single_process_model(
    client, training_text, tmp_path, tiny_tasks, method
):
    options = KINDS[method] | {"passes": 3}
    alone = ldangram.train(training_text, tmp_path / "alone", **options)
    tiny_tasks(200_000)
    spread = ldangram.train(
        training_text, tmp_path / "spread", **options, resources=Resources(client=client)
    )
    assert stores.contents(spread) == stores.contents(alone)
    tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(tasks) == 2
    assert min(tasks.values()) > 10


def test_workers_read_a_file_in_parts(client, index, training_text, tmp_path, monkeypatch):
    monkeypatch.setattr(spooling, "MIN_PART", 2000)
    spread = ldangram.index(training_text, tmp_path / "spread", resources=Resources(client=client))
    assert parts_were_read(spread)
    assert stores.contents(spread) == stores.contents(index)


def test_work_is_cut_to_suit_the_workers_and_the_budget(client):
    engine = Engine.start(Resources(client=client, memory="1G"))
    assert [span.size for span in engine.spans(8_000_000, 8)] == [2_000_000] * 4
    assert engine.task_rows(10**10, 8) == engine.budget.rows(8)


def test_the_commands_take_an_address(client, index, training_text, tmp_path, cli):
    cli("index", training_text, "-o", "index", "--scheduler", client.scheduler.address)
    assert stores.contents(tmp_path / "index") == stores.contents(index)


def e_step_then_die(marker, step, shard):
    """The first worker to finish a later shard dies after writing its counts, before replying."""
    statistics = em.run_e_step(step, shard)
    if shard.plan.span.start > 0 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return statistics


@pytest.mark.parametrize("method", ["shrinkage", "kulhanek"])
def test_a_worker_killed_in_a_pass_changes_nothing(
    client, index, tmp_path, tiny_tasks, monkeypatch, method
):
    options = KINDS[method] | {"passes": 2}
    alone = ldangram.train(index, tmp_path / "alone", **options)
    client.wait_for_workers(2)
    tiny_tasks(200_000)
    monkeypatch.setattr(em, "run_e_step", partial(e_step_then_die, tmp_path / "died"))
    spread = ldangram.train(
        index, tmp_path / "spread", **options, resources=Resources(client=client)
    )
    assert (tmp_path / "died").exists()
    assert stores.contents(spread) == stores.contents(alone)


def set_version(version):
    ldangram.__version__ = version


def test_a_worker_with_another_version_is_named(client, index, tmp_path):
    client.wait_for_workers(2)
    odd = max(client.nthreads())
    client.run(set_version, "0.0.1", workers=[odd])
    try:
        with pytest.raises(LdangramError, match=f"{odd} has ldangram 0.0.1"):
            ldangram.train(index, tmp_path / "model", resources=Resources(client=client))
    finally:
        client.run(set_version, ldangram.__version__)


def test_every_task_checks_the_version(client, tmp_path):
    """As it must for a worker that joins after the first check."""
    executor = cluster.ClusterExecutor(client, 1)
    executor.check_shared(tmp_path)
    assert list(executor.map(abs, [-1])) == [1]
    client.run(set_version, "0.0.1")
    try:
        with pytest.raises(LdangramError, match=r"worker tcp://\S+ has ldangram 0\.0\.1"):
            list(executor.map(os.mkdir, [tmp_path / "ran"]))
    finally:
        client.run(set_version, ldangram.__version__)
    assert not (tmp_path / "ran").exists()


def test_a_worker_that_cannot_see_the_store_is_named(client, tmp_path):
    with pytest.raises(LdangramError, match=r"worker tcp://127\.0\.0\.1:\d+ cannot see"):
        cluster.ClusterExecutor(client, 1).check_shared(tmp_path / "absent")


def test_a_lost_scheduler_is_an_error_and_the_run_resumes_alone(models, index, tmp_path, cli):
    arguments = ["train", index, "-o", "shrinkage", "--topics", "4"]
    with start_cluster(1) as workers:
        command = [
            sys.executable,
            "-m",
            "ldangram",
            *arguments,
            "--verbose",
            "--scheduler",
            workers.scheduler_address,
        ]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        next(line for line in process.stderr if "pass-2:" in line)
        process.send_signal(signal.SIGSTOP)  # so that it cannot finish while the cluster closes
    process.send_signal(signal.SIGCONT)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("error: lost the Dask scheduler")
    assert "Traceback" not in errors
    assert "resuming" in cli(*arguments).err
    assert stores.contents(tmp_path / "shrinkage") == stores.contents(models["shrinkage"])


def test_an_address_where_nothing_listens(index, refused, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert "no Dask scheduler answers" in refused(
            "train", index, "-o", "model", "--scheduler", address
        )


def test_workers_sync_what_they_write_to_a_stage(client, training_text, tmp_path):
    def note_syncs():
        from ldangram.store import files

        files.synced, files.real_sync = [], files.sync
        files.sync = lambda path: files.synced.append(path.name) or files.real_sync(path)

    def noted():
        from ldangram.store import files

        files.sync = files.real_sync
        return files.synced

    client.wait_for_workers(2)
    client.run(note_syncs)
    ldangram.index(training_text, tmp_path / "index", resources=Resources(client=client))
    synced = {name for names in client.run(noted).values() for name in names}
    assert {"words.npy", "counts.npy", "suffixes.npy", "0"} <= synced  # "0" is a zarr chunk.
    assert "places.npy" not in synced


def test_a_paused_worker_is_named(client, monkeypatch, caplog):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume by itself
        dask_worker.status = type(dask_worker.status)[name]

    class Resume(logging.Handler):
        def emit(self, record):
            client.run(set_status, "running")

    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.1)
    monkeypatch.setattr(cluster.log, "handlers", [Resume()])
    client.run(set_status, "paused")
    assert list(cluster.ClusterExecutor(client, 1).map(abs, [-1])) == [1]
    assert "has paused the worker tcp://127.0.0.1" in caplog.text
