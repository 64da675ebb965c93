"""An old model is converted in a scratch folder, which belongs to the process that loaded it."""

import gc
import multiprocessing
import tempfile
from pathlib import Path

import pytest

import ldangram


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_drops_an_old_model_leaves_its_parent_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    models = [ldangram.load(Path(__file__).parent / "version-2/shrinkage")]
    files = set(tmp_path.rglob("*"))

    def drop():
        models.clear()
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=drop)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert files and set(tmp_path.rglob("*")) == files
    drop()
    assert not list(tmp_path.iterdir())
