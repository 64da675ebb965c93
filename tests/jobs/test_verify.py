import random
import shutil

import numpy as np
import pytest

import ldangram
from ldangram.store.files import checksum
from ldangram.store.manifest import Manifest


@pytest.fixture
def copy(models, index, tmp_path):
    return lambda kind: shutil.copytree((models | {"index": index})[kind], tmp_path / kind)


@pytest.mark.parametrize("kind", ["index", "shrinkage", "kulhanek"])
def test_a_flipped_bit_or_a_lost_file_is_caught_in_every_file(copy, kind, tiny_tasks):
    tiny_tasks()
    store, generator = copy(kind), random.Random(0)
    assert ldangram.verify(store) == []
    for path in [path for path in store.glob("*/**/*") if path.is_file()]:
        sound = path.read_bytes()
        flipped = bytearray(sound)
        flipped[generator.randrange(len(sound))] ^= 1 << generator.randrange(8)
        path.write_bytes(flipped)
        assert ldangram.verify(store) == [f"{path} fails its checksum"]
        path.unlink()
        assert ldangram.verify(store) == [f"{path} is missing"]
        path.write_bytes(sound)


def test_a_changed_manifest_is_caught(copy, cli, refused):
    store = copy("shrinkage")
    assert "is sound" in cli("verify", store).out
    manifest = store / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"topics": 4', '"topics": 5'))
    assert "damaged" in refused("verify", store)


@pytest.mark.parametrize(
    ("kind", "name", "value", "rule"),
    [
        ("index", "vocabulary/positions.npy", 0, "inverse"),
        ("index", "vocabulary/text.npy", 1, "hash order"),
        ("index", "order-2/offsets.npy", 0, "ascends"),
        ("index", "order-3/suffixes.npy", 10**6, "lie from"),
        ("index", "order-2/words.npy", 1, "successors ascend"),
        ("shrinkage", "baseline/histories.npy:backoffs", 0.001, "sum to 1"),
        ("shrinkage", "baseline/entries.npy:words", 10**6, "lie from"),
        ("shrinkage", "baseline/unigrams.npy", 0.001, "agrees with the entries"),
        ("shrinkage", "hints/lines.npy", 7, "fits the rows"),
        ("shrinkage", "topics/posteriors.npy", 9, "sums to 1"),
        ("shrinkage", "topics/has_posterior.npy", 0, "breaks the rules"),
        ("shrinkage", "topics/normalisers.npy", 0, "lie from"),
        ("kulhanek", "topics/masses.npy", np.nan, "lie from"),
    ],
)
def test_a_broken_rule_is_caught_behind_a_good_checksum(copy, kind, name, value, rule):
    store = copy(kind)
    name, _, column = name.partition(":")
    array = np.load(store / name)
    (array[column] if column else array)[20:40] = value
    np.save(store / name, array)
    manifest = Manifest.read(store)
    manifest.files[name]["crc32"] = checksum(store / name)
    manifest.save(store)
    (fault,) = ldangram.verify(store)
    assert rule in fault
