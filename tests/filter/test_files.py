import csv
import gzip
import io
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from distributed import Client

import ldangram
from ldangram import LdangramError, Resources, TextOptions
from ldangram.jobs.filter import job
from ldangram.scoring import batches

from .. import corpora
from ..engine.test_cluster import start_cluster
from .conftest import GOOD, JUNK, POOL, as_jsonl, spam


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
    assert read("dropped.csv")[0][3:] == ["junk_score", "signals"]
    assert [row[:3] for row in read("dropped.csv")] == [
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


def test_a_shard_named_with_a_dash_is_not_standard_input(run, shards, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    Path("pool/-").write_text(as_jsonl(POOL))
    run("pool", "kept", options=TextOptions(format="jsonl"))
    assert shards()
    assert Path("kept/-").read_text() == Path("kept/a.jsonl").read_text()


def test_nor_is_one_in_the_current_folder(run, shards, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    Path("pool/-").write_text(as_jsonl(POOL))
    monkeypatch.chdir("pool")
    run(".", "../kept", options=TextOptions(format="jsonl"))
    assert Path("../kept/-").read_text() == Path("../kept/a.jsonl").read_text() != ""


def test_a_dash_is_a_file_only_with_a_folder_before_it(cli, wanted, cutoffs, reasons):
    cutoffs.save("cut")
    start = "filter", wanted.path, "--format", "jsonl", "--cutoffs", "cut"
    Path("-").write_text(as_jsonl(POOL))
    cli(*start, "./-", "-o", "named")
    Path("-").unlink()
    Path("-").mkdir()
    cli(*start, "-", "-o", "piped", stdin=as_jsonl(POOL).encode())
    kept = "".join(those(as_jsonl(POOL).splitlines(keepends=True), reasons))
    assert Path("named").read_text() == Path("piped").read_text() == kept


def test_two_files_cannot_drop_to_one(run):
    Path("pool").mkdir()
    Path("pool/p").write_text("\n\n".join(POOL))
    Path("pool/p.jsonl").write_text(as_jsonl(POOL))
    with pytest.raises(LdangramError, match=r"both drop to dropped/p\.jsonl"):
        run("pool", "kept", dropped="dropped")
    assert run("pool", "kept").kept


def test_a_table_that_is_read_as_another_format_keeps_its_suffix(run, reasons):
    with Path("pool.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([("n", "text"), *enumerate(POOL)])
    done = run("pool.tsv", "kept.tsv", dropped="dropped.tsv", options=TextOptions(format="csv"))
    assert done.kept == reasons.count(None)
    with pytest.raises(LdangramError, match="would hold csv"):
        run("pool.tsv", "kept.jsonl", options=TextOptions(format="csv"))


def test_a_stopped_run_leaves_no_output_and_resumes(run, shards, monkeypatch):
    score_file, started = job._score_files, []

    def stopping(filtering, group):
        started.append(group.start)
        if len(started) == 2:
            raise KeyboardInterrupt
        score_file(filtering, group)

    monkeypatch.setattr(job, "_score_files", stopping)
    monkeypatch.setattr(job, "_SMALL_FILE_BYTES", 0)
    with pytest.raises(KeyboardInterrupt):
        run("pool", "kept")
    assert not Path("kept").exists()
    with pytest.raises(LdangramError, match="cannot resume"):
        run("pool", "kept", dropped="dropped")
    run("pool", "kept")
    assert started == [0, 1, 1, 2]
    assert shards()
    assert sorted(path.name for path in Path().iterdir()) == ["kept", "pool"]


def test_small_files_are_scored_together_and_keep_their_own_records(run, reasons, monkeypatch):
    Path("pool").mkdir()
    for number, text in enumerate(POOL):
        Path(f"pool/{number:02}").write_text(text)
    monkeypatch.setattr(job, "_GROUP_BYTES", sum(map(len, POOL)) // 2)
    assert 1 < len(job._groups(sorted(Path("pool").iterdir()))) < 5
    run("pool", "kept")
    kept = [path.read_text() for path in sorted(Path("kept").iterdir())]
    assert kept == ["" if reason else text for text, reason in zip(POOL, reasons, strict=True)]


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
    ldangram.filter_corpus(sea, "same.jsonl", "none", against=wanted, keep=0.01, dropped="rest")
    lines = Path("rest").read_text().splitlines()
    assert [json.loads(line)["junk_score"] for line in lines] == [0] * 10


def test_a_domain_needs_no_second_model_and_favours_no_document(cli, monkeypatch):
    ldangram.train(corpora.TRAINING[::4], "sea", topics=1)
    pool = [document for document in corpora.GOOD[:120] if len(document) > 8]
    on_sea = [document for document in pool if "sea" in document[0][-1]]
    corpora.write(Path("pool.txt"), pool)
    cli("filter", "sea", "pool.txt", "--against", "--keep", len(on_sea) / len(pool), "-o", "kept")
    assert Path("kept").read_text() == corpora.as_text(on_sea)

    # A general model that had counted these would much prefer them.
    strange = [[[f"sea{n + step}" for n in range(40, 70)]] * 3 for step in (0, 30)]
    corpora.write(Path("more.txt"), [*pool, *strange])
    monkeypatch.setattr(batches, "BUFFER_BYTES", 256)
    cli("filter", "sea", "more.txt", "--keep", "0.001", "-o", "none", "--dropped", "all.jsonl")
    for line in Path("all.jsonl").read_text().splitlines()[-2:]:
        assert json.loads(line)["signals"]["difference"] < 0.2


def test_either_model_of_a_domain_may_be_an_arpa_file(cli, refused):
    cased = TextOptions(lowercase=True)
    for name, corpus in (("sea", corpora.TRAINING[::4]), ("all", corpora.TRAINING)):
        ldangram.export_arpa(ldangram.train(corpus, name, topics=1, options=cased), f"{name}.arpa")
    Path("pool.txt").write_text(corpora.as_text(corpora.GOOD[:40]).replace("sea", "SEA"))
    for domain, general in (("sea", "all.arpa"), ("sea.arpa", "all")):
        cli(
            "filter", domain, "pool.txt", "--against", general, "--keep", 0.25, "-o", "k", "--force"
        )
        assert Path("k").read_text().lower() == corpora.as_text(corpora.GOOD[:40:4])
    ldangram.export_arpa(ldangram.train("pool.txt", "upper", topics=1), "upper.arpa")
    rest = "--against", "upper.arpa", "--keep", 0.25, "-o", "other"
    assert "could never occur with --lowercase" in refused("filter", "sea", "pool.txt", *rest)


def test_a_domain_is_the_same_from_many_small_files(run, wanted):
    Path("pool").mkdir()
    for number, document in enumerate(corpora.GOOD[:70]):
        corpora.write(Path("pool", f"{number:02}"), [document])
    corpora.write(Path("whole"), corpora.GOOD[:70])
    for pool, output in ((sorted(Path("pool").iterdir()), "a.txt"), ("whole", "b.txt")):
        ldangram.filter_corpus(wanted, pool, output, keep=0.3)
    assert Path("a.txt").read_text().split() == Path("b.txt").read_text().split()


def test_labels_tell_how_well_it_did(cli, refused, wanted, contrasting):
    good, junk = corpora.planted(40, 8, 30), spam(30, 9)
    marked = [(d, True) for d in good] + [(d, "0") for d in junk]
    marked += [(corpora.GOOD[0], 1), (corpora.HELD_OUT[0], None)]
    records = [{"text": corpora.as_text([d]), "meta": {"ok": mark}} for d, mark in marked]
    Path("pool.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    contrasting.save("cut")
    start = "filter", wanted.path, "pool.jsonl", "--cutoffs", "cut", "-o", "kept", "--labels"
    assert "no record has" in refused(*start, "ok")
    assert "line 1" in refused(*start, "text")
    printed = cli(*start, "meta.ok", "--json", "--report", "page.html").out
    scores = np.array([v.junk_score for v in ldangram.judge(wanted, good + junk, contrasting)])
    assert json.loads(printed)["labels"] == pytest.approx(
        {
            "auc": np.mean(scores[:40, None] < scores[40:]),
            "good": 40,
            "junk": 30,
            "good_kept": np.mean(scores[:40] <= 0),
            "junk_kept": np.mean(scores[40:] <= 0),
            "left_out": 1,
        },
        abs=1e-3,
    )
    assert "<polyline" in Path("page.html").read_text()
    assert "labels: AUC" in cli(*start, "meta.ok", "--force").out


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_score_gives_the_verdicts_too(cli, wanted, contrasting, suffix, monkeypatch):
    Path("pool.jsonl").write_text(as_jsonl(POOL))
    contrasting.save("cut")
    monkeypatch.setattr(batches, "BUFFER_BYTES", 256)
    plain = map(json.loads, cli("score", wanted.path, "pool.jsonl").out.splitlines())
    cli("score", wanted.path, "pool.jsonl", "--cutoffs", "cut", "-o", path := Path(f"a.{suffix}"))
    if suffix == "parquet":
        rows = pyarrow.parquet.read_table(path).drop_columns("error").to_pylist()
    else:
        rows = map(json.loads, path.read_text().splitlines())
    assert list(rows) == [
        row | {"drop_reason": v.reason, "junk_score": v.junk_score, "signals": v.signals}
        for row, v in zip(plain, ldangram.judge(wanted, "pool.jsonl", contrasting), strict=True)
    ]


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
    assert page.count('class="cutoff"') == 1


def test_the_report_shows_examples_of_each_reason(run):
    Path("pool.jsonl").write_text(as_jsonl(POOL))
    run("pool.jsonl", "kept.jsonl", report="report.html")
    *_, perplexity, cache_gain, _ = Path("report.html").read_text().split("<h2>")
    gibberish, repeated = JUNK["high_perplexity"][:30], JUNK["high_cache_gain"][:30]
    assert [text in perplexity for text in (gibberish, repeated)] == [True, False]
    assert [text in cache_gain for text in (gibberish, repeated)] == [False, True]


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
        ("pool.txt", {"unlike": ["a b"]}, "`unlike` needs `like`"),
        ("pool.txt", {"labels": "good"}, "names a field"),
    ],
)
def test_what_would_not_be_honoured_is_refused(run, pool, arguments, message):
    Path(pool).touch()
    with pytest.raises(LdangramError, match=message):
        run(pool, **{"output": "kept"} | arguments)
    assert list(Path().iterdir()) == [Path(pool)]


def test_the_dropped_can_be_filtered_again(run, wanted, cutoffs):
    record = {"text": JUNK["high_perplexity"], "drop_reason": "old"}
    Path("a.jsonl").write_text(json.dumps(record))
    Path("a.csv").write_text("text,drop_reason\n" + ",".join(record.values()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), "a.parquet")
    for suffix in ("jsonl", "csv", "parquet"):
        run(f"a.{suffix}", f"kept.{suffix}", dropped=f"b.{suffix}")
    rows = [
        json.loads(Path("b.jsonl").read_text()),
        *csv.DictReader(Path("b.csv").read_text().splitlines()),
        *pyarrow.parquet.read_table("b.parquet").to_pylist(),
    ]
    rows[1] |= {name: json.loads(rows[1][name]) for name in ("junk_score", "signals")}
    verdict = next(ldangram.judge(wanted, [record], cutoffs))
    added = {"junk_score": verdict.junk_score, "signals": verdict.signals}
    assert rows == [record | {"ldangram_drop_reason": "high_perplexity"} | added] * 3


@pytest.mark.parametrize(("name", "mark"), [("csv", ","), ("tsv", "\t")])
def test_the_reason_of_a_ragged_row_is_in_its_column(run, name, mark):
    junk = JUNK["high_perplexity"]
    rows = ["n|text", f"1|{junk}|", "|", "n|text", f"2|{junk}| |", "3", f"4|{junk}|more|"]
    Path(f"pool.{name}").write_text("\n".join(rows).replace("|", mark))
    options = TextOptions(skip_bad=True)
    run(f"pool.{name}", f"kept.{name}", dropped=f"dropped.{name}", options=options)
    dropped = csv.reader(Path(f"dropped.{name}").read_text().splitlines(), delimiter=mark)
    assert [row[:3] + row[5:] for row in dropped] == [
        ["n", "text", "drop_reason"],
        ["1", junk, "high_perplexity"],
        ["2", junk, "high_perplexity"],
        ["3", "", "unreadable"],
        ["4", junk, "unreadable", "more"],
    ]
