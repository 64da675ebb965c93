"""Checksums that are combined from those of single writes."""

import zlib

import numpy as np
import pytest

from ldangram.store import ArrayWriter, DiskArray, contents, files, writes


@pytest.fixture
def stage(tmp_path):
    """A file in a stage, and what is noted of it."""
    folder = tmp_path / f"stage{writes.UNSEALED}"
    folder.mkdir()
    with writes.stage_journal(folder) as journal:
        path = folder / "values.npy"
        yield path, journal[path.relative_to(folder)]


def as_read(path):
    return path.stat().st_size, files.checksum(path)


@pytest.mark.parametrize("seed", range(10))
def test_any_writes_give_the_checksum_of_the_file(stage, seed, monkeypatch):
    monkeypatch.setattr(contents, "_JOINED_BYTES", 40)
    (path, noted), random = stage, np.random.default_rng(seed)
    array = DiskArray.create(path, np.uint8, 200)
    for _ in range(20):
        with writes.task_journal() as journal:
            if random.random() < 0.2:
                if random.random() < 0.5:
                    array.delete()
                array = DiskArray.create(path, np.uint8, random.integers(100, 300))
            for start in random.integers(len(array) // 10 - 3, size=3) * 10:
                array.write(start, random.integers(256, size=random.choice([0, 7, 10, 30])))
        writes.absorb(journal)
        assert noted.record(path) == as_read(path)


def test_holes_repeats_and_covered_writes_need_no_reading(stage, monkeypatch):
    monkeypatch.delattr(contents, "crc_of_range")
    path, noted = stage
    array = DiskArray.create(path, np.int32, 100)
    for start, stop, value in [(50, 60, 1), (10, 20, 2), (10, 20, 2), (45, 55, 3), (55, 70, 4)]:
        array.write(start, np.full(stop - start, value))
    assert noted.record(path) == as_read(path)


def test_a_task_that_runs_again_gives_the_same_checksum(stage, monkeypatch):
    monkeypatch.delattr(contents, "crc_of_range")
    path, noted = stage
    for _ in range(2):  # The first reply is lost.
        with writes.task_journal() as journal:
            writer = ArrayWriter(path, np.int64)
            writer.append(np.arange(5))
            writer.append(np.arange(7))
            writer.finish()
    writes.absorb(journal)
    assert noted.record(path) == as_read(path)


def test_a_file_that_was_written_another_way_is_read(stage):
    path, noted = stage
    np.save(path, np.arange(100))
    assert noted.record(path) == as_read(path)
    DiskArray.open(path).write(40, np.zeros(3))
    assert noted.record(path) == as_read(path)


def test_many_small_writes_leave_few_extents():
    noted, size = contents.Contents(), 10_000
    for place in np.random.default_rng(0).permutation(4000).tolist():
        noted.add(contents.Extent(place * size, (place + 1) * size, place))
    assert len(noted.extents) <= 2 * 4000 * size // contents._JOINED_BYTES + 1


def test_a_hole_may_be_longer_than_32_bits_can_count(tmp_path):
    """A CRC-32 repeats after 2³² - 1 bytes of zeros."""
    noted, size = contents.Contents(), 2**32 - 1 + 1000
    noted.add(contents.end_at(0))
    noted.add(contents.end_at(size))
    assert noted.record(tmp_path) == (size, f"{zlib.crc32(bytes(1000)):08x}")
