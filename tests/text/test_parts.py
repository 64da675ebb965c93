import gzip
import json
import random

import numpy as np
import pytest

import ldangram
from ldangram.corpus import spool as spooling

from .. import corpora, stores

CORPUS = corpora.TRAINING[:60]
TEXT = corpora.as_text(CORPUS)
RECORDS = "".join(json.dumps({"text": corpora.as_text([d]).strip()}) + "\n" for d in CORPUS)


def untidy(text):
    generator, forms = random.Random(0), ["\n", "\n", "\n", " \r\n", "\n\n\n", " <s>\n", "\n\xa0\n"]
    return "".join(line + generator.choice(forms) for line in text.split("\n"))


INPUTS = {
    "one file": ({"a.txt": untidy(TEXT)}, {}),
    "lines": ({"a.txt": untidy(TEXT).rstrip()}, {"documents": "lines"}),
    "prose": ({"a.txt": TEXT}, {"tokenize": True}),
    "records": ({"a.jsonl": RECORDS + "bad\n" + RECORDS + "[]\n"}, {"skip_bad": True}),
    "many files": (
        {
            f"{n:02}.txt{'.gz' * (n % 2)}": corpora.as_text([d]) * (n != 7)
            for n, d in enumerate(CORPUS)
        },
        {"documents": "files"},
    ),
}


def write(folder, files):
    folder.mkdir()
    for name, text in files.items():
        data = text.encode(errors="surrogateescape")
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder


def parts_were_read(store):
    return "reading" in stores.manifest(store)["run"]["stages"][0]["task_seconds"]


@pytest.mark.parametrize("kind", INPUTS)
def test_reading_in_parts_gives_the_same_store_and_warnings(tmp_path, monkeypatch, caplog, kind):
    text, options = (
        write(tmp_path / "text", INPUTS[kind][0]),
        ldangram.TextOptions(**INPUTS[kind][1]),
    )
    whole, warnings = ldangram.index(text, tmp_path / "whole", options=options), caplog.messages
    caplog.clear()
    monkeypatch.setattr(spooling, "MIN_PART", 100)
    in_parts = ldangram.index(text, tmp_path / "parts", options=options)
    assert parts_were_read(in_parts) and not parts_were_read(whole)
    assert stores.contents(in_parts) == stores.contents(whole)
    assert stores.manifest(in_parts)["input"] == stores.manifest(whole)["input"]
    assert caplog.messages == warnings


@pytest.mark.parametrize("smallest_part", [2000, 1 << 20])
def test_many_runs_of_words_give_the_same_store(tmp_path, monkeypatch, smallest_part):
    text = write(tmp_path / "text", {"a.txt": untidy(TEXT)})
    whole = ldangram.index(text, tmp_path / "whole", order=1)
    monkeypatch.setattr(spooling, "MIN_PART", smallest_part)
    monkeypatch.setattr(spooling, "_MAX_BUFFER", 500)
    monkeypatch.setattr(spooling, "_BYTES_PER_WORD", 1 << 21)
    monkeypatch.setattr("ldangram.store.chunked.CHUNK_VALUES", 700)
    in_runs = ldangram.index(text, tmp_path / "runs", order=1)
    found, expected = (
        {name: facts for name, facts in stores.contents(store).items() if "zarr" not in str(name)}
        for store in (in_runs, whole)
    )
    assert found == expected
    assert np.array_equal(*(stores.chunked(s / "corpus/tokens.zarr") for s in (in_runs, whole)))


@pytest.mark.parametrize(
    ("name", "text", "bad"), [("a.txt", TEXT, "\udcff"), ("a.jsonl", RECORDS, "[")], ids=range(2)
)
def test_the_first_fault_is_named_with_its_line(tmp_path, monkeypatch, name, text, bad):
    monkeypatch.setattr(spooling, "MIN_PART", 100)
    folder = write(tmp_path / "text", {name: f"{text}{bad}\n{text}{bad}\n"})
    with pytest.raises(ldangram.LdangramError, match=f"{name}, line {text.count(chr(10)) + 1}:"):
        ldangram.index(folder, tmp_path / "index")
