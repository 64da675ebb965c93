import csv
import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from .. import corpora

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
RECORDS = [
    {"url": f"page-{number}", "tokens": "theirs", "text": corpora.as_text([document])}
    for number, document in enumerate(corpora.GOOD[:9])
]


@pytest.fixture
def score(cli, models):
    Path("in.jsonl").write_text("".join(json.dumps(own) + "\n" for own in RECORDS))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), "in.parquet")
    return lambda *arguments: [
        json.loads(line) for line in cli("score", models["shrinkage"], *arguments).out.splitlines()
    ]


@pytest.mark.parametrize("source", ["in.jsonl", "in.parquet"])
def test_records_come_back_whole_with_their_scores(score, source):
    plain, whole = score(source), score(source, "--keep-fields")
    assert [{key: own[key] for key in RECORDS[0]} for own in whole] == RECORDS
    assert [own["ldangram_tokens"] for own in whole] == [own["tokens"] for own in plain]
    assert [own["perplexity"] for own in whole] == [own["perplexity"] for own in plain]


@pytest.mark.parametrize("source", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("more", [(), ("--keep-fields", "--cache", "--buckets", "thirds")])
def test_parquet_holds_what_is_printed(score, source, more):
    score(source, *more, "-o", "out.parquet")
    rows, printed = pyarrow.parquet.read_table("out.parquet").to_pylist(), score(source, *more)
    for row, line in zip(rows, printed, strict=True):
        assert row.pop("topic_weights") == pytest.approx(line.pop("topic_weights"), abs=1e-4)
        assert str(row.pop("id")) == str(line.pop("id"))
        assert {key: row[key] for key in line} == pytest.approx(line)


def test_buckets_go_by_perplexity(score):
    ranked = sorted(score("in.jsonl", "--buckets", "thirds"), key=lambda own: own["perplexity"])
    assert [own["bucket"] for own in ranked] == ["head"] * 3 + ["middle"] * 3 + ["tail"] * 3
    low, high = (ranked[rank]["perplexity"] + 1e-6 for rank in (0, 6))
    given = [own["bucket"] for own in score("in.jsonl", "--buckets", f"{low},{high}")]
    assert sorted(given) == ["head"] + ["middle"] * 6 + ["tail"] * 2


def read_table(name, delimiter=","):
    with (gzip.open if name.endswith(".gz") else open)(name, "rt", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv.gz", "\t")])
def test_a_table_holds_what_is_printed_and_can_be_read_again(score, name, delimiter):
    options = "--keep-fields", "--cache", "--buckets", "thirds"
    score("in.jsonl", *options, "-o", name)
    printed = score("in.jsonl", *options)
    for row, line in zip(read_table(name, delimiter), printed, strict=True):
        assert row.pop("error") == ""
        assert {k: v if isinstance(line[k], str) else json.loads(v) for k, v in row.items()} == line
    assert [own["perplexity"] for own in score(name, "--cache")] == [
        own["perplexity"] for own in printed
    ]


def test_a_table_guards_formulas_and_takes_late_fields(score):
    texts = ["=1+1", " @a", "-the", "+1 a", "-3.5", "a=b"]
    records = [*({"text": text} for text in texts), {"text": "a\rb", "=late": -1, "tokens": None}]
    Path("in.jsonl").write_text("".join(json.dumps(own) + "\n" for own in records))
    score("in.jsonl", "--keep-fields", "-o", "out.csv")
    rows = read_table("out.csv")
    assert [row["text"] for row in rows] == [
        "'=1+1",
        "' @a",
        "'-the",
        "'+1 a",
        "-3.5",
        "a=b",
        "a\rb",
    ]
    assert [row["'=late"] for row in rows] == [""] * 6 + ["-1"]
    assert (rows[0]["tokens"], rows[0]["ldangram_tokens"]) == ("", "2")
    assert all(float(row["log10_probability"]) < 0 for row in rows)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("out.xlsx", "cannot be written as .xlsx"),
        ("out.XML.gz", "cannot be written as .XML"),
        ("out.jsonl.zip", "cannot be written as .zip"),
        ("out.parquet.gz", "compresses itself"),
        ("out.jsonl.GZ", "lower case"),
        ("out.csv --detail words", "--detail is for JSON Lines"),
    ],
)
def test_an_output_that_would_not_be_what_it_says_is_refused(
    models, held_out, refused, output, message
):
    assert message in refused("score", models["baseline"], held_out, "-o", *output.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_parquet_holds_what_later_records_add(score, monkeypatch, suffix):
    monkeypatch.setattr("ldangram.jobs.score.parquet._BATCH_BYTES", 1)
    first = {"text": "a b", "share": 1, "meta": {"a": 1}, "note": None}
    later = {"text": "c d", "share": 0.75, "meta": {"a": 2, "b": "x"}, "note": "y", "late": True}
    for name, record in (("1", first), ("2", later)):
        Path(f"{name}.jsonl").write_text(json.dumps(record) + "\n")
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), f"{name}.parquet")
    score(f"1.{suffix}", f"2.{suffix}", "--keep-fields", "-o", "out.parquet")
    rows = pyarrow.parquet.read_table("out.parquet").select(list(later)).to_pylist()
    assert rows == [first | {"meta": {"a": 1, "b": None}, "late": None}, later]


def test_parquet_takes_names_for_ids_after_numbers(score):
    Path("in.jsonl").write_text('{"text": "a"}\n{"text": "b", "id": "second"}\n')
    score("in.jsonl", "-o", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet")["id"].to_pylist() == ["1", "second"]


@pytest.mark.parametrize(
    "values",
    [
        (1, "one"),
        (2**60 + 1, 0.5),
        ([1], {"a": 1}),
        (True, 2),
        (0.5, True),
        ([0.5, True], []),
        ([{"a": 0.5}], [{"a": True}]),
        ("cut \ud83d", ""),
    ],
)
@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_parquet_refuses_what_no_type_holds(refused, models, monkeypatch, values, batch_bytes):
    monkeypatch.setattr("ldangram.jobs.score.parquet._BATCH_BYTES", batch_bytes)
    Path("in.jsonl").write_text("".join(json.dumps({"text": "a", "x": x}) + "\n" for x in values))
    line = refused("score", models["shrinkage"], "in.jsonl", "--keep-fields", "-o", "o.parquet")
    assert "do not fit one table" in line
    assert not Path("o.parquet").exists()


def table_of(name, value, kind):
    schema = pyarrow.schema([("text", pyarrow.string()), pyarrow.field("x", kind, nullable=False)])
    table = pyarrow.Table.from_pylist([{"text": "a", "x": value}], schema)
    pyarrow.parquet.write_table(table, name)
    return name


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (1, pyarrow.int8()),
        ([("a", 1)], pyarrow.map_(pyarrow.string(), pyarrow.int32())),
        ("a", pyarrow.dictionary(pyarrow.int32(), pyarrow.string())),
    ],
)
def test_parquets_types_stay_beside_other_records(score, value, kind):
    score("in.jsonl", table_of("a.parquet", value, kind), "--keep-fields", "-o", "out.parquet")
    column = pyarrow.parquet.read_table("out.parquet")["x"]
    assert column.type == kind
    assert column.to_pylist() == [None] * len(RECORDS) + [value]


@pytest.mark.parametrize(
    ("value", "first", "second"),
    [
        ("a", pyarrow.dictionary(pyarrow.int8(), pyarrow.string()), pyarrow.string()),
        ("a", pyarrow.string_view(), pyarrow.string()),
        (NOON, pyarrow.timestamp("ms", "+09:00"), pyarrow.timestamp("us", "UTC")),
    ],
)
def test_shards_may_hold_the_same_values_in_other_ways(score, value, first, second):
    names = table_of("a.parquet", value, first), table_of("b.parquet", value, second)
    score(*names, "--keep-fields", "-o", "out.parquet")
    column = pyarrow.parquet.read_table("out.parquet")["x"]
    assert (column.type, column.to_pylist()) == (second, [value, value])
