import bz2
import gzip
import io
import json
import lzma
import sys

import pyarrow
import pyarrow.parquet
import pytest
from xopen import xopen

import ldangram
from ldangram import LdangramError, TextOptions
from ldangram.limits import MAX_LINE_CHARACTERS, MAX_WORD_BYTES
from ldangram.text.tokenize.prose import split_prose

from .. import stores

CLEAN = "the café opens\nit shuts\n\nsecond one\n"
CORPUS = [[["the", "café", "opens"], ["it", "shuts"]], [["second", "one"]]]
RECORDS = [{"id": "x", "text": "the café opens\r\n\r\nit shuts"}, {"id": 7, "text": "second one\n"}]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SGML = """<DOC id="A" type="story" >
<HEADLINE>
Left out
</HEADLINE>
<TEXT>
<P>
the caf&#233;
opens
</P>
<P>
it shuts
</P>
</TEXT>
</DOC>
<DOC id="B" type="story" >
<TEXT>
second one
</TEXT>
</DOC>
"""
SAME = {
    "crlf.txt": CLEAN.replace("\n", "\r\n").encode(),
    "cr.txt": CLEAN.replace("\n", "\r").encode(),
    "bom.txt": CLEAN.encode("utf-8-sig"),
    "no final newline.txt": CLEAN[:-1].encode(),
    "spaces é.txt": CLEAN.replace(" ", "\t \xa0\u3000").replace("\n", "  \n").encode(),
    "blank.txt": ("\n\n" + CLEAN.replace("\n\n", "\n \n\t\n\n") + "\n\n").encode(),
    "wrapped.txt": "<s> the café opens </s>\n<s> it shuts </s>\n\n<s> second one </s>\n".encode(),
    "a.txt.gz": gzip.compress(CLEAN.encode()),
    "a.bz2": bz2.compress(CLEAN.encode()),
    "a.txt.xz": lzma.compress(CLEAN.encode()),
    "a.jsonl": JSON_LINES.encode(),
    "windows.jsonl.gz": gzip.compress(
        (JSON_LINES + "\n").replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "a.sgml.gz": gzip.compress(SGML.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        index = ldangram.index(
            text, tmp_path / "index", order=1, options=TextOptions(**options), force=True
        )
        return stores.corpus(index)

    return read


def save(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_result(read, tmp_path, name):
    assert read(save(tmp_path / name, SAME[name])) == CORPUS


def test_zstd_parquet_and_other_encodings(read, tmp_path):
    with xopen(tmp_path / "a.zst", "w") as file:
        file.write(CLEAN)
    table = pyarrow.table({"body": [record["text"] for record in RECORDS]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.zst") == read(tmp_path / "a.parquet", field="body") == CORPUS
    for encoding in ("utf-16", "cp1252"):
        assert read(save(tmp_path / "a.txt", CLEAN.encode(encoding)), encoding=encoding) == CORPUS


def test_standard_input(cli, tmp_path):
    summary = cli("index", "-", "-o", "index", stdin=gzip.compress(CLEAN.encode())).err
    assert stores.corpus(tmp_path / "index") == CORPUS
    assert "7 words in 2 documents, a vocabulary of 10" in summary


def test_python_documents(read):
    assert read(iter(CORPUS)) == read([record["text"] for record in RECORDS]) == CORPUS
    assert read(RECORDS) == CORPUS
    for text, message in (
        (["fine", 7], "document 2 is not text"),
        (io.StringIO(CLEAN), "pass a path"),
        (CLEAN, "taken for a path"),
        ([__file__, "mistyped.txt"], "pathlib.Path"),
    ):
        with pytest.raises(LdangramError, match=message):
            read(text)


def test_folders_and_what_a_document_is(read, tmp_path):
    (tmp_path / "texts/a").mkdir(parents=True)
    for name, text in (("b.txt", "last"), ("a/z.txt", CLEAN), (".hidden", "left out")):
        save(tmp_path / "texts" / name, text)
    sentences = [*CORPUS[0], *CORPUS[1]]
    assert read(tmp_path / "texts") == [*CORPUS, [["last"]]]
    assert read(tmp_path / "texts", documents="files") == [sentences, [["last"]]]
    assert read(tmp_path / "texts", documents="lines") == [
        [words] for words in [*sentences, ["last"]]
    ]


def test_stray_markers_are_skipped_and_warned_of_once(read, caplog):
    assert read(["a <s> b </s> c", "<s> d </s>"]) == [[["a", "b", "c"]], [["d"]]]
    assert caplog.messages == ["skipped 2 stray <s> or </s> inside lines"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "latin.txt",
            "fine\ncafé".encode("latin-1"),
            "line 2: bytes that are not utf-8.*`encoding`",
        ),
        ("wide.txt", CLEAN.encode("utf-16"), "line 1.*`encoding='utf-16'`"),
        ("binary.bin", b"\x7fELF\x02\x01\x01\0\0", "line 1.*binary file"),
        ("cut.txt.gz", gzip.compress(CLEAN.encode())[:-9], "truncated.*again"),
        ("cut.txt.xz", lzma.compress(CLEAN.encode())[:-20], "truncated.*again"),
        (
            "broken.jsonl",
            JSON_LINES + '{"text": "a',
            "line 3: not one JSON object.*`skip_bad=True`",
        ),
        ("other.jsonl", '{"body": "a"}', r"line 1: .*\(found: body\).*`field`"),
        ("null.jsonl", '{"text": null}', "line 1: .* is null.*`skip_bad=True`"),
        ("nul.jsonl", '{"text": "a\\u0000"}', "line 1: a NUL.*`skip_bad=True`"),
        ("array.json", json.dumps(RECORDS, indent=1), "line 1: one JSON array"),
        (
            "blob.jsonl",
            json.dumps({"text": "é" * 40_000}),
            "line 1: a word is longer.*`skip_bad=True`",
        ),
        ("spaced.txt", '\n[ { "text" : "a" } ]', "`format='jsonl'`"),
        ("unnamed.txt", JSON_LINES, "line 1.*`format='jsonl'`"),
        ("cut.sgml", SGML[:-8], "ends inside a <DOC>"),
        ("cut.parquet", b"PAR1", "not a whole Parquet file"),
        ("word.txt", "a\n" + "x" * (MAX_WORD_BYTES + 1) + " b", "line 2: a word is longer"),
        ("line.jsonl", "x " * MAX_LINE_CHARACTERS, "line 1: longer than"),
        ("empty.txt", "\n \n", "check that it is the right input"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 16 else "",
)
def test_bad_input_names_the_file_the_place_and_the_remedy(read, tmp_path, name, data, message):
    with pytest.raises(LdangramError, match=f"{name}.*{message}"):
        read(save(tmp_path / name, data))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_bad_records_can_be_skipped_and_counted(read, tmp_path, caplog):
    text = save(
        tmp_path / "a.jsonl", b'{"text": null}\n{"text": "\xff"}\n[\n' + JSON_LINES.encode()
    )
    assert read(text, skip_bad=True) == CORPUS
    assert caplog.messages == ["skipped 3 bad lines or rows"]


def test_no_input_on_a_terminal_does_not_wait(monkeypatch, read):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True, raising=False)
    with pytest.raises(LdangramError, match="no input"):
        read("-")


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        (
            'Dr. Lee paid $3.50. "Why?" she asked.',
            ["Dr. Lee paid $ 3.50 .", '" Why ? " she asked .'],
        ),
        ("J. Smith didn’t go (see U.S. law).", ["J . Smith didn't go ( see U.S. law ) ."]),
        (
            "A heading\nThe text runs on for long enough to be wrapped by\nAnn. Yes.",
            ["A heading", "The text runs on for long enough to be wrapped by Ann .", "Yes ."],
        ),
        ("यह किताब है। वह घर है।", ["यह किताब है ।", "वह घर है ।"]),
        ("It is No. 5 in Lee et al. (2019).", ["It is No. 5 in Lee et al. ( 2019 ) ."]),
        ("Привет, мир! Как дела?", ["Привет , мир !", "Как дела ?"]),
    ],
)
def test_prose(text, sentences):
    assert split_prose(text, rules=3).splitlines() == sentences


def test_a_model_remembers_how_its_text_was_tokenised(tmp_path):
    options = TextOptions(tokenize=True, lowercase=True)
    model = ldangram.load(
        ldangram.train(["The cat sat. The dog, too."], tmp_path / "m", topics=1, options=options)
    )
    assert model.score("THE CAT, too.") == model.score("the cat , too .")
    result = model.evaluate(["The DOG sat. The cat."])
    assert model.perplexity("The DOG sat. The cat.") == pytest.approx(result.perplexity)
    assert (result.sentences, result.tokens, result.oovs) == (2, 9, 0)


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_every_stream_of_an_archive_is_read_or_the_damage_is_named(read, tmp_path, suffix):
    path, streams = tmp_path / f"text{suffix}", []
    for text in ("one two\n", "three four\n"):
        with xopen(path, "w", threads=0) as file:
            file.write(text)
        streams.append(path.read_bytes())
    first, second = streams
    padding = bytes(70_000 if suffix == ".xz" else 0)
    assert read(save(path, first + padding + second)) == [[["one", "two"], ["three", "four"]]]
    for damaged in (b"?" + second[1:], second[:2] + b"???" + second[5:], second[:-3], second[:2]):
        with pytest.raises(LdangramError, match="truncated or damaged"):
            read(save(path, first + damaged))


def test_text_may_start_as_bzip2_does(read, tmp_path):
    assert read(save(tmp_path / "a.txt", "BZh is a word")) == [[["BZh", "is", "a", "word"]]]


def test_a_file_named_with_a_dash_in_the_current_folder_is_not_standard_input(
    tmp_path, monkeypatch
):
    (tmp_path / "text").mkdir()
    monkeypatch.chdir(tmp_path / "text")
    (tmp_path / "text" / "-").write_text("a b\n")
    assert {"a", "b"} < set(ldangram.load(ldangram.train(".", tmp_path / "model", topics=1)).words)
    assert ldangram.load(tmp_path / "model").evaluate("./-").tokens == 3
