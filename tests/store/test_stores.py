import json
import shutil

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError
from ldangram.store import arrays
from ldangram.store import machine as mapping
from ldangram.store.arrays import ArrayWriter, DiskArray
from ldangram.store.files import whole_file


@pytest.fixture
def copy(models, tmp_path):
    return shutil.copytree(models["shrinkage"], tmp_path / "copy")


def test_numpy_reads_what_a_writer_appended(tmp_path):
    values = np.arange(30, dtype=np.int64).reshape(10, 3)
    writer = ArrayWriter(tmp_path / "a.npy", np.int64, 3)
    for part in (values[:4], values[:0], values[4:]):
        writer.append(part)
    array = writer.finish()
    assert np.array_equal(np.load(array.path), values)
    assert np.array_equal(DiskArray.open(array.path).view(2, 9).read(1, 3), values[3:5])


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(KeyboardInterrupt), whole_file(tmp_path / "out.txt") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_newer_format_is_refused(copy):
    fields = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(fields | {"version": 4}))
    with pytest.raises(LdangramError, match=r"format version 4.*upgrade"):
        ldangram.load(copy)


def test_loading_notices_a_truncated_or_missing_file(copy):
    posteriors = copy / "topics/posteriors.npy"
    posteriors.write_bytes(posteriors.read_bytes()[:-1])
    with pytest.raises(LdangramError, match=r"posteriors\.npy has"):
        ldangram.load(copy)
    posteriors.unlink()
    with pytest.raises(LdangramError, match=r"posteriors\.npy is missing"):
        ldangram.load(copy)


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([print], object))
    with pytest.raises(LdangramError, match="damaged header"):
        DiskArray.open(tmp_path / "a.npy")


def test_64_bit_rows_and_counts_give_the_same_scores(
    models, training_text, held_out, tmp_path, monkeypatch
):
    monkeypatch.setattr(arrays, "_INT32_LIMIT", 0)
    wide = ldangram.train(training_text, tmp_path / "wide", topics=4)
    assert np.load(wide / "baseline/histories.npy")["offsets"].dtype == np.int64
    assert ldangram.load(wide).evaluate(held_out) == ldangram.load(models["shrinkage"]).evaluate(
        held_out
    )


@pytest.mark.parametrize("huge", [False, True])
def test_a_large_array_maps_alike_after_it_leaves_the_cache(tmp_path, huge):
    values = np.arange(1 << 20)
    array = DiskArray.save(tmp_path / "values.npy", values)
    mapping.uncache(array.path)
    mapping.read_ahead(array.path, huge)
    assert np.array_equal(array.map(huge), values)
