import csv
import gzip
import json
import re
from collections import Counter
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from distributed import Client

import ldangram
from ldangram import LdangramError, Resources, TextOptions
from ldangram.jobs.filter import job

from .. import corpora
from ..engine.test_cluster import start_cluster
from .conftest import GOOD, JUNK, POOL, as_jsonl


def those(records, reasons, kept=True):
    return [record for record, why in zip(records, reasons, strict=True) if (why is None) == kept]


def test_json_lines_are_kept_byte_for_byte(run, reasons):
    lines = [f'{{ "text":{json.dumps(text)} , "x":1.50}}\r\n'.encode() for text in POOL]
    Path("pool.jsonl.gz").write_bytes(gzip.compress(b"".join([b"{broken\n", *lines])))
    options = TextOptions(skip_bad=True)
    summary = run("pool.jsonl.gz", "kept.jsonl.gz", dropped="dropped.jsonl", options=options)
    assert gzip.decompress(Path("kept.jsonl.gz").read_bytes()) == b"".join(those(lines, reasons))
    broken, *dropped = map(json.loads, Path("dropped.jsonl").read_text().splitlines())
    assert broken == {"line": "{broken", "drop_reason": "unreadable"}
    assert [(record["text"], record["drop_reason"]) for record in dropped] == [
        pair for pair in zip(POOL, reasons, strict=True) if pair[1]
    ]
    assert summary.kept == reasons.count(None) > 0
    assert summary.dropped == Counter(filter(None, [*reasons, "unreadable"]))


def test_plain_text_keeps_its_documents(run, reasons):
    Path("pool.txt").write_text("\n\n".join(POOL) + "\n")
    run("pool.txt", "kept.txt", dropped="dropped.jsonl")
    assert re.split("\n\n+", Path("kept.txt").read_text().strip()) == those(POOL, reasons)
    dropped = map(json.loads, Path("dropped.jsonl").read_text().splitlines())
    expected = [text.strip() for text in those(POOL, reasons, kept=False) if text]
    assert [record["text"].strip() for record in dropped] == expected


def test_a_table_keeps_its_header_and_dialect(run, reasons):
    def read(name):
        with Path(name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.reader(file, delimiter=";"))

    rows = [[str(number), text] for number, text in enumerate(POOL)]
    with Path("pool.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["n", "text"], *rows])
    run("pool.csv", "kept.csv", dropped="dropped.csv")
    assert read("kept.csv") == [["n", "text"], *those(rows, reasons)]
    assert read("dropped.csv") == [
        ["n", "text", "drop_reason"],
        *([*row, why] for row, why in zip(rows, reasons, strict=True) if why),
    ]


def test_parquet_keeps_its_columns(run, reasons):
    rows = [{"text": text, "more": {"n": [number]}} for number, text in enumerate(POOL)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "pool.parquet", row_group_size=2)
    run("pool.parquet", "kept.parquet", dropped="dropped.parquet")
    assert pyarrow.parquet.read_table("kept.parquet").to_pylist() == those(rows, reasons)
    dropped = pyarrow.parquet.read_table("dropped.parquet")
    assert dropped["drop_reason"].to_pylist() == list(filter(None, reasons))


@pytest.fixture
def shards(run, reasons):
    """A folder `pool`. The fixture is a check that the folder `kept` is right."""
    names = "a.jsonl", "b.jsonl", "more/c.jsonl"
    Path("pool/more").mkdir(parents=True)
    for name in names:
        Path("pool", name).write_text(as_jsonl(POOL))
    kept = "".join(those(as_jsonl(POOL).splitlines(keepends=True), reasons))
    return lambda: [Path("kept", name).read_text() for name in names] == [kept] * 3


def test_a_stopped_run_leaves_no_output_and_resumes(run, shards, monkeypatch):
    score_file, started = job._score_file, []

    def stopping(filtering, number):
        started.append(number)
        if len(started) == 2:
            raise KeyboardInterrupt
        score_file(filtering, number)

    monkeypatch.setattr(job, "_score_file", stopping)
    with pytest.raises(KeyboardInterrupt):
        run("pool", "kept")
    assert not Path("kept").exists()
    with pytest.raises(LdangramError, match="cannot resume"):
        run("pool", "kept", dropped="dropped")
    run("pool", "kept")
    assert started == [0, 1, 1, 2]
    assert shards()
    assert sorted(path.name for path in Path().iterdir()) == ["kept", "pool"]


def test_workers_give_the_same_shards(run, shards):
    with start_cluster(1) as workers, Client(workers, set_as_default=False) as client:
        run("pool", "kept", resources=Resources(client=client))
    assert shards()


def test_nothing_of_the_user_s_is_replaced(run, shards):
    run("pool", "kept")
    with pytest.raises(LdangramError, match="force=True"):
        run("pool/more", "kept")
    run("pool", "kept", force=True)
    Path("kept/notes").touch()
    for pool, output in (("pool", "kept"), ("pool", "pool"), ("pool/a.jsonl", "pool/a.jsonl")):
        with pytest.raises(LdangramError):
            run(pool, output, force=True)
    assert shards()
    assert Path("pool/a.jsonl").read_text() == as_jsonl(POOL)


def test_a_domain_is_selected_across_shards(run, wanted):
    sea = ldangram.load(ldangram.train(corpora.TRAINING[::4], "sea", topics=1))
    Path("pool").mkdir()
    for half in (0, 1):
        corpora.write(Path("pool", str(half)), corpora.GOOD[40 * half :][:40])
    summary = ldangram.filter_corpus(sea, "pool", "kept", against=wanted, keep=0.25)
    assert (summary.kept, summary.dropped) == (20, {"out_of_domain": 60})
    kept = Path("kept/0").read_text() + Path("kept/1").read_text()
    assert kept.split() == corpora.as_text(corpora.GOOD[:80:4]).split()
    Path("same.jsonl").write_text(as_jsonl(GOOD[:1] * 10))
    ldangram.filter_corpus(sea, "same.jsonl", "ties.jsonl", against=wanted, keep=0.3)
    assert Path("ties.jsonl").read_text() == as_jsonl(GOOD[:1] * 3)


def test_the_command_saves_cutoffs_and_reads_a_pipe(cli, wanted, reasons):
    corpora.write(Path("good.txt"), corpora.GOOD)
    Path("pool.jsonl").write_text(as_jsonl(POOL))
    start = "filter", wanted.path
    first = cli(*start, "pool.jsonl", "-o", "a", "--like", "good.txt", "--save-cutoffs", "cut")
    assert "dropped: high_cache_gain" in first.out
    again = "-", "--format", "jsonl", "-o", "b", "--cutoffs", "cut", "--json"
    second = cli(*start, *again, stdin=as_jsonl(POOL).encode())
    assert json.loads(second.out)["kept"] == reasons.count(None)
    assert Path("a").read_bytes() == Path("b").read_bytes()


def test_text_stays_text_in_the_report(run):
    Path("pool.jsonl").write_text(as_jsonl([f"<img src=x> \u202e{JUNK['high_perplexity']}", *GOOD]))
    run("pool.jsonl", "kept.jsonl", report="report.html")
    page = Path("report.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert not any(raw in page for raw in ("<img", "<script>", "\u202e"))
    assert page.count('class="cutoff"') == 4


def test_the_report_shows_what_each_cutoff_decided(run):
    Path("pool.jsonl").write_text(as_jsonl(POOL))
    run("pool.jsonl", "kept.jsonl", report="report.html")
    _, perplexity, _, cache_gain, _ = Path("report.html").read_text().split("<h2>")
    gibberish, spam = JUNK["high_perplexity"][:30], JUNK["high_cache_gain"][:30]
    assert [text in perplexity for text in (gibberish, spam)] == [True, False]
    assert [text in cache_gain for text in (gibberish, spam)] == [False, True]


@pytest.mark.parametrize(
    ("pool", "arguments", "message"),
    [
        ("pool.jsonl", {"output": "kept.csv"}, "would hold jsonl"),
        ("pool.parquet", {"dropped": "dropped.jsonl"}, "would hold parquet"),
        ("pool.txt", {"dropped": "dropped.csv"}, "would hold jsonl"),
        ("pool.parquet", {"output": "kept.parquet.gz"}, "compresses itself"),
        ("pool.txt", {"output": "-"}, "standard output"),
        ("pool.txt", {"keep_good": 0.5}, "`keep_good` needs `like`"),
        ("pool.txt", {"keep": 0.5}, "takes `keep_good`"),
    ],
)
def test_what_would_not_be_honoured_is_refused(run, pool, arguments, message):
    Path(pool).touch()
    with pytest.raises(LdangramError, match=message):
        run(pool, **{"output": "kept"} | arguments)
    assert list(Path().iterdir()) == [Path(pool)]


def test_the_dropped_can_be_filtered_again(run):
    record = {"text": JUNK["high_perplexity"], "drop_reason": "old"}
    Path("a.jsonl").write_text(json.dumps(record))
    Path("a.csv").write_text("text,drop_reason\n" + ",".join(record.values()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), "a.parquet")
    for suffix in ("jsonl", "csv", "parquet"):
        run(f"a.{suffix}", f"kept.{suffix}", dropped=f"b.{suffix}")
    assert [
        json.loads(Path("b.jsonl").read_text()),
        *csv.DictReader(Path("b.csv").read_text().splitlines()),
        *pyarrow.parquet.read_table("b.parquet").to_pylist(),
    ] == [record | {"ldangram_drop_reason": "high_perplexity"}] * 3


@pytest.mark.parametrize(("name", "mark"), [("csv", ","), ("tsv", "\t")])
def test_the_reason_of_a_ragged_row_is_in_its_column(run, name, mark):
    junk = JUNK["high_perplexity"]
    rows = ["n|text", f"1|{junk}|", "|", "n|text", f"2|{junk}| |", "3", f"4|{junk}|more|"]
    Path(f"pool.{name}").write_text("\n".join(rows).replace("|", mark))
    options = TextOptions(skip_bad=True)
    run(f"pool.{name}", f"kept.{name}", dropped=f"dropped.{name}", options=options)
    assert list(csv.reader(Path(f"dropped.{name}").read_text().splitlines(), delimiter=mark)) == [
        ["n", "text", "drop_reason"],
        ["1", junk, "high_perplexity"],
        ["2", junk, "high_perplexity"],
        ["3", "", "unreadable"],
        ["4", junk, "unreadable", "more"],
    ]
