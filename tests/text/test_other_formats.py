"""Made-up WET files, subtitles and treebanks, each with its right value."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from ldangram import LdangramError

from .test_input import save


def warc(kind, content, number=0):
    data = content if isinstance(content, bytes) else content.encode()
    header = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://example.org/{number}\r\n"
        f"WARC-Record-ID: <urn:{number}>\r\nContent-Length: {len(data)}\r\n\r\n"
    )
    return header.encode() + data + b"\r\n\r\n"


INFO = warc("warcinfo", "format: WET\r\n")
WET = INFO + warc("conversion", "the pot is hot\n\npour\0the thé\n", 1) + warc("conversion", "", 2)
PAGES = [("<urn:1>", "the pot is hot| pour the thé|"), ("<urn:2>", "")]
SRT = """\ufeff
1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>the pot
is hot</i>

2
00:00:02,600 --> 00:00:02,900

3
00:00:03,000 --> 00:00:04,000 X1:10
- <font color="red">pour</font> it
- in
1984"""
VTT = """WEBVTT - tea
Language: en

STYLE
::cue { color: red }

NOTE made up

first
00:01.000 --> 00:02.500 align:start
<v Ann>the pot
is hot</v>

00:03.000 --> 00:04.000
tea &amp; &amp;lt;milk
"""
ROLLING = """WEBVTT

00:00:01.000 --> 00:00:02.000
\x20
the<00:00:01.500><c> pot</c>

00:00:02.000 --> 00:00:02.010
the pot
\x20

00:00:02.010 --> 00:00:03.000
the pot
is<00:00:02.500><c> hot</c>
"""


def rows(*tokens):
    return "".join("\t".join([*token.split(), *"_" * 8]) + "\n" for token in tokens) + "\n"


CONLLU = (
    "# newdoc id = a\n# text = Sal del mar!\n"
    + rows("1 Sal", "2-3 del", "2 de", "3 el", "4 mar", "4.1 es", "5 !")
    + rows("1 #", "2 _")
    + "# newdoc\n"
    + rows("1 Bees", "2 hum").rstrip()
)
TREES = [("a", "Sal del mar !| # _|"), (2, "Bees hum|")]


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.warc.wet", WET, PAGES),
        ("a.wet.gz", gzip.compress(WET), PAGES),
        ("unix.wet", WET.replace(b"\r", b""), PAGES),
        ("a.wet", warc("conversion", "a\n\nWARC/1.0\r\n"), [("<urn:0>", "a| WARC/1.0|")]),
        ("a.srt", SRT, [("a.srt", "the pot is hot| pour it| in 1984|")]),
        ("a.srt", SRT.replace("\n", "\r\n"), [("a.srt", "the pot is hot| pour it| in 1984|")]),
        ("a.vtt", VTT, [("a.vtt", "the pot is hot| tea & &lt;milk|")]),
        ("a.vtt", ROLLING, [("a.vtt", "the pot| is hot|")]),
        ("a.conllu", CONLLU, TREES),
    ],
    ids=range(9),
)
def test_each_has_its_right_value(documents, tmp_path, monkeypatch, name, data, expected):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    assert documents(name) == expected


def test_raw_text_keeps_the_cues_and_takes_a_treebanks_own_text(documents, tmp_path):
    [(_, cues)] = documents(save(tmp_path / "a.srt", SRT), tokenize=True)
    assert cues == "the pot is hot| pour it| in 1984|"
    path = save(tmp_path / "a.conllu", "# text = don't\n" + rows("1 do", "2 n't"))
    assert documents(path, tokenize=True) + documents(path) == [(1, "don't|"), (1, "do n't|")]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.warc", INFO + warc("response", "<p>tea</p>"), "raw WARC.*extract the text first"),
        ("pages", INFO + warc("response", "<p>tea</p>"), "raw WARC"),
        ("pages", INFO + warc("response", b"\xff\0"), "raw WARC"),
        ("pages", INFO + warc("conversion", "tea"), "`format='wet'`"),
        ("talk", SRT, "`format='subtitles'`"),
        ("talk", VTT, "`format='subtitles'`"),
        ("trees", CONLLU, "`format='conllu'`"),
        ("a.wet", WET.replace(b"\n", b""), "line 1: no WARC record"),
        ("a.wet", WET[: WET.index(b"pour")], "line 10: .* cut short"),
        ("a.wet", WET.replace(b"is hot", b"is very very hot"), "line 10: .* Content-Length"),
        ("a.wet", WET.replace(b"pour", b"p\xf4ur"), "line 18: bytes that are not utf-8"),
        ("a.srt", "tea\n", "neither WEBVTT nor a numbered cue"),
        ("a.srt", SRT.replace("03,000", "03"), "times cannot be read"),
        ("a.conllu", "\ntea cools\n", "line 2: a sentence is not CoNLL-U"),
    ],
    ids=range(14),
)
def test_a_message_names_the_cause(documents, tmp_path, name, data, message):
    with pytest.raises(LdangramError, match=message):
        documents(save(tmp_path / name, data))


KEEP_FIELDS = """
import sys, ldangram
for output in ("out.jsonl", "out.parquet"):
    ldangram.export_scores(sys.argv[1], "in.parquet", output, keep_fields=True)
"""


def test_nanoseconds_are_kept_without_pandas(models, tmp_path):
    stamp = pyarrow.timestamp("ns", "+01:00")
    kinds = {"at": stamp, "clock": pyarrow.time64("ns"), "took": pyarrow.duration("ns")}
    nested = pyarrow.struct({"all": pyarrow.list_(stamp), "by": pyarrow.map_("string", stamp)})
    schema = pyarrow.schema({"text": "string", **kinds, "meta": nested})
    records = [
        {"text": "the", **dict.fromkeys(kinds, count), "meta": {"all": [count], "by": {"a": count}}}
        for count in (1_000_000_007, 2_000, None)
    ]
    table = pyarrow.Table.from_pylist(records, schema)
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    (tmp_path / "pandas.py").write_text("raise ImportError")
    command = [sys.executable, "-c", KEEP_FIELDS, models["baseline"]]
    subprocess.run(command, cwd=tmp_path, check=True)
    read = pyarrow.parquet.read_table  # In pyarrow 16, this itself drops a map's time zone.
    assert read(tmp_path / "out.parquet", columns=schema.names) == read(tmp_path / "in.parquet")
    fine, coarse, _ = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert fine["at"] == fine["meta"]["all"][0] == "1970-01-01 01:00:01.000000007+01:00"
    assert (fine["clock"], fine["took"]) == ("00:00:01.000000007", "0:00:01.000000007")
    assert coarse["at"] == "1970-01-01 01:00:00.000002+01:00"
