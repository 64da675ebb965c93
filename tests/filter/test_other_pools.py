import gzip
import json
from pathlib import Path

import pyarrow.parquet
from warcio import ArchiveIterator

from ..text.test_input import save
from ..text.test_other_formats import INFO, rows, warc
from .conftest import POOL


def test_kept_pages_are_valid_wet(run, reasons):
    pages = [warc("conversion", text, number) for number, text in enumerate(POOL)]
    Path("pool.wet.gz").write_bytes(b"".join(map(gzip.compress, [INFO, *pages])))
    run("pool.wet.gz", "kept.wet.gz", dropped="dropped.jsonl")
    kept = [page for page, reason in zip(pages, reasons, strict=True) if not reason]
    assert gzip.decompress(Path("kept.wet.gz").read_bytes()) == b"".join([INFO, *kept])
    with Path("kept.wet.gz").open("rb") as file:
        assert len(list(ArchiveIterator(file))) == 1 + len(kept) > 1
    dropped = map(json.loads, Path("dropped.jsonl").read_text().splitlines())
    assert [(page["url"], page["text"], page["drop_reason"]) for page in dropped] == [
        (f"http://example.org/{n}", POOL[n], reason) for n, reason in enumerate(reasons) if reason
    ]


def test_a_treebanks_documents_are_filtered_whole(run, reasons):
    def tree(line):
        return rows(*(f"{n} {word}" for n, word in enumerate(line.split(), 1)))

    judged = [(text, reason) for text, reason in zip(POOL, reasons, strict=True) if text]
    texts = ["# newdoc\n" + "".join(map(tree, text.splitlines())) for text, _ in judged]
    assert run(save(Path("pool.conllu"), "".join(texts)), "kept.conllu").kept
    kept = [text for text, (_, reason) in zip(texts, judged, strict=True) if not reason]
    assert Path("kept.conllu").read_text() == "".join(kept)


def test_parquet_with_views_and_a_colon_in_its_name(run, reasons):
    view = pyarrow.string_view()
    schema = pyarrow.schema({"text": view, "meta": pyarrow.struct({"title": view})})
    records = [{"text": text, "meta": {"title": text[:20]}} for text in POOL]
    table = pyarrow.Table.from_pylist(records, schema)
    pyarrow.parquet.write_table(table, Path("at-10:30.parquet").absolute())
    run("at-10:30.parquet", "kept:1.parquet", dropped="dropped.parquet")
    kept = pyarrow.parquet.ParquetFile(Path("kept:1.parquet").absolute()).read()
    assert kept.schema == schema
    assert kept.to_pylist() == [r for r, reason in zip(records, reasons, strict=True) if not reason]
    dropped = pyarrow.parquet.read_table("dropped.parquet")["text"].to_pylist()
    assert dropped == [text for text, reason in zip(POOL, reasons, strict=True) if reason]
