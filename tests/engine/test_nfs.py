"""Files that several machines fill, and checksums that come from their writers."""

import os
import sys
from functools import partial

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError, Resources
from ldangram.engine.engine import Engine
from ldangram.engine.workspace import Workspace
from ldangram.store import ChunkedArray, DiskArray, Manifest, contents, writes
from ldangram.store.manifest import file_fault

from .. import stores
from .nfs import NfsCluster

ROWS = 10


@pytest.fixture
def nfs(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the stand-in needs Linux")
    return NfsCluster(monkeypatch)


def workspace_in(folder, client=None):
    engine = Engine.start(Resources(client=client, threads=2))
    manifest = Manifest("model", {}, run={"scratch": "scratch"})
    workspace = Workspace(folder, [folder / "store"], manifest, engine, folder / "store", False)
    workspace.clean()
    return workspace


def write_row(array, row):
    array.write(row, np.array([row + 1]))


def fill(engine, folder):
    array = DiskArray.create(folder / "rows.npy", np.int64, ROWS)
    engine.map("filling", partial(write_row, array), range(ROWS))


def read_rows(path, _):
    return DiskArray.open(path).read().tolist()


def rows_that_workers_see(folder, nfs):
    workspace = workspace_in(folder, nfs)
    workspace.stage("rows", partial(fill, workspace.engine))
    return workspace.engine.map("", partial(read_rows, workspace.path("rows/rows.npy")), range(2))


def test_machines_that_fill_one_page_keep_and_see_all_of_it(tmp_path, nfs):
    assert rows_that_workers_see(tmp_path, nfs) == [list(range(1, ROWS + 1))] * 2


def test_the_stand_in_serves_stale_pages_unless_they_are_dropped(tmp_path, nfs, monkeypatch):
    monkeypatch.setattr(writes, "drop_pages", lambda path: None)
    assert rows_that_workers_see(tmp_path, nfs)[0][:4] == [1, 0, 3, 0]


def test_a_stage_whose_writes_were_widened_is_refused(tmp_path, nfs, monkeypatch):
    monkeypatch.setattr(writes, "_may_be_nfs", lambda path: False)
    workspace = workspace_in(tmp_path, nfs)
    with pytest.raises(LdangramError, match=r"rows\.npy fails its checksum, so the file system"):
        workspace.stage("rows", partial(fill, workspace.engine))
    assert not workspace.manifest.stages
    assert not any(workspace.root().path.iterdir())


def test_training_gives_the_same_model(training_text, tmp_path, tiny_tasks, request):
    options = {"topics": 4, "passes": 2}
    alone = ldangram.train(training_text, tmp_path / "alone", **options)
    tiny_tasks(400_000)
    nfs = request.getfixturevalue("nfs")
    resources = Resources(client=nfs)
    spread = ldangram.train(training_text, tmp_path / "spread", **options, resources=resources)
    assert stores.contents(spread) == stores.contents(alone)
    assert nfs.widened == 0


def test_the_manifest_tells_of_a_write_that_went_wrong_on_threads(tmp_path, monkeypatch):
    pwrite, fifth = os.pwrite, np.int64(5).tobytes()

    def garble(descriptor, data, position):
        return pwrite(descriptor, b"8 wrong!" if data == fifth else data, position)

    monkeypatch.setattr(os, "pwrite", garble)
    workspace = workspace_in(tmp_path)
    workspace.stage("rows", partial(fill, workspace.engine))
    [(name, record)] = workspace.manifest.files.items()
    assert "fails its checksum" in file_fault(workspace.path(name), record)


def test_threads_neither_wait_for_the_disk_nor_read_a_stage_again(tmp_path, monkeypatch):
    monkeypatch.setattr(writes, "_may_be_nfs", lambda path: True)
    monkeypatch.delattr(os, "O_DSYNC")
    monkeypatch.delattr(contents, "crc_of_range")
    workspace = workspace_in(tmp_path)
    workspace.stage("rows", partial(fill, workspace.engine))
    assert file_fault(workspace.path("rows/rows.npy"), *workspace.manifest.files.values()) is None


def write_chunk(array, _):
    array.write(0, np.arange(ROWS))


def test_a_chunk_that_changes_after_its_task_is_refused(tmp_path, nfs):
    workspace = workspace_in(tmp_path, nfs)

    def build(folder):
        array = ChunkedArray.create(folder / "rows.zarr", np.int64, ROWS)
        workspace.engine.map("filling", partial(write_chunk, array), [0])
        chunk = array.path / "c" / "0"
        chunk.write_bytes(chunk.read_bytes()[::-1])

    with pytest.raises(LdangramError, match="c/0 fails its checksum"):
        workspace.stage("rows", build)
