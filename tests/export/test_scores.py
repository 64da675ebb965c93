import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from .. import corpora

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
