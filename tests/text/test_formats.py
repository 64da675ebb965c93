"""Made-up examples of the kinds of file that users have, each with its right value."""

import io
import json
import random
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import measuring
import pyarrow
import pyarrow.parquet
import pytest

import ldangram
from ldangram import LdangramError, TextOptions
from ldangram.text.input.reader import Reader

from .. import stores
from ..release import record
from .test_input import SGML, save

WIKI = """<doc id="3" url="?curid=3" title="Tea > coffee">\nTea\n\ntea &amp; milk\ncools\n</doc>
<doc id="4" title="Salt">\nSalt\n</doc>\n"""
WMT = """<refset setid="t">\n<DOC docid="n1" sysid="ref">\n<hl><seg id=1>tea cools</seg></hl>
<seg id="2"> it
does </seg>\n</DOC>\n<doc sysid="ref" docid="n2"><p><seg id="1">salt</seg></p></doc></refset>"""
KALDI = "talk_001 tea cools\ntalk_002\n\ntalk_003\tsalt\n"
TABLE = [("k1", 'tea, "hot"'), ("k2", "salt")]
TABLES = {
    "plain.csv": 'id,text\nk1,"tea, ""hot"""\nk2,salt\n',
    "excel.csv": '\ufeffsep=;\r\nid;text;\r\nk1;"tea, ""hot""";\r\n;;\r\nk2;salt;\r\n',
    "titled.csv": 'Drinks, 2024\n\n"id", "text"\n"k1", "tea, ""hot"""\n\n"k2", "salt"',
    "joined.csv": 'id,text\nk1,"tea, ""hot"""\n\ufeffid,text\nk2,salt\n',
    "voice.tsv": 'id\ttext\tvotes\nk1\ttea, "hot"\t"2\nk2\tsalt\t3\n',
    "pandas.tsv": 'id\ttext\nk1\t"tea, ""hot"""\nk2\tsalt\n',
    "quoted.tsv": '"id"\t"text"\n"k1"\t"tea, ""hot"""\n"k2"\t"salt"\n',
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(documents, tmp_path, name):
    assert documents(save(tmp_path / name, TABLES[name])) == [(k, f"{text}|") for k, text in TABLE]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('text\n"a\n\nb"\nc\n', {"format": "csv"}, [(1, "a| b|"), (2, "c|")]),
        (
            KALDI,
            {"format": "kaldi"},
            [("talk_001", "tea cools|"), ("talk_002", ""), ("talk_003", "salt|")],
        ),
        ('id\ttext\n1\t"a\tb\nc"\n', {"format": "csv"}, [("1", "a b| c|")]),
        ("text\na\0\nb\n", {"format": "csv", "skip_bad": True}, [(1, ""), (2, "b|")]),
        ('{"text": "a"}\n\0\0\n', {"format": "jsonl", "skip_bad": True}, [(1, "a|"), (2, "")]),
        (WIKI, {"format": "sgml"}, [("3", "Tea| tea & milk| cools|"), ("4", "Salt|")]),
        (WMT, {"format": "sgml"}, [("n1", "tea cools| it does|"), ("n2", "salt|")]),
        ("\n# A\n\na\n## B\n# C\n", {"document_start": "^# "}, [(1, "# A| a| ## B|"), (2, "# C|")]),
        ("e \x85 \xa0f\x1c\n", {"split": "ascii"}, [(1, "e \x85 \xa0f\x1c|")]),
        ("a\rb\nc\n", {"documents": "lines"}, [(1, "a b|"), (2, "c|")]),
        ("a\r\r\nb\r\r\n", {}, [(1, "a| b|")]),
        ("A\r\r\nB\r\r\n", {"tokenize": True}, [(1, "A| B|")]),
        (b"caf\xe9 b\n", {"encoding_errors": "replace"}, [(1, "caf\ufffd b|")]),
        ("a <UNK>\n", {}, [(1, "a <unk>|")]),
        ("a <UNK>.\n", {"tokenize": True}, [(1, "a <unk> .|")]),
        ("İz iz\n", {"lowercase": True}, [(1, "iz iz|")]),
    ],
)
def test_each_kind_has_its_right_value(documents, tmp_path, text, options, expected):
    assert documents(save(tmp_path / "text", text), **options) == expected


@pytest.mark.parametrize(
    ("text", "option"), [(KALDI, "`format='kaldi'`"), (WIKI, "`format='sgml'`")]
)
def test_tags_and_ids_are_words_only_on_request(documents, tmp_path, text, option):
    path = save(tmp_path / "text", text)
    with pytest.raises(LdangramError, match=option):
        documents(path)
    assert documents(path, format="text")[0][1].startswith(text.split()[0])


def tar_of(text):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("a.txt")
        member.size = len(text)
        archive.addfile(member, io.BytesIO(text))
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tsv", "path\tsentence\nx\ty\n", r"found: path, sentence\); name it with `field`"),
        ("a.csv", "id,text\n1,a,b\n", "line 2: 3 cells, where the header has 2"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quote is out of place"),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n', "line 3: 1 cell, .*`format='csv'` if quotes"),
        ("a.tsv", "id;text\n1;a\n", "not separated by tabs; pass `format='csv'`"),
        ("a.txt", b"a\ncaf\xe9", "line 2.*`encoding_errors='replace'`"),
        ("a.lm", "made by x\n\n\\data\\\nngram 1=3\n", "is an ARPA language model"),
        ("a.tgz", tar_of(b"the sea"), "is a tar archive"),
    ],
    ids=range(8),
)
def test_a_message_says_what_a_file_is(documents, tmp_path, name, data, message):
    with pytest.raises(LdangramError, match=message):
        documents(save(tmp_path / name, data))


def test_a_model_remembers_ascii_spaces(tmp_path):
    options = TextOptions(split="ascii")
    model = ldangram.load(
        ldangram.train(["e \x85 f\xa0g"], tmp_path / "m", topics=1, options=options)
    )
    assert sorted(model.words[3:]) == ["e", "f\xa0g", "\x85"]
    assert [oov for _, _, oov in model.full_scores("\x85 f\xa0g")] == [False] * 3


def test_a_version_1_vocabulary_keeps_its_rules(tmp_path):
    old = shutil.copytree(
        Path(record.__file__).with_name("version-1") / "tokenized", tmp_path / "old"
    )
    for path in (old, ldangram.train(["a"], tmp_path / "new", topics=1, vocab=old)):
        (found,) = ldangram.load(path).score_documents(["İ <UNK>"], detail="words")
        assert [word.word for word in found.words] == ["i\u0307", "<", "unk", ">", "</s>"]


@pytest.mark.parametrize(
    "listed",
    [
        "<eps> 0\n!SIL 1\ntea 2\nthe 3\n<UNK> 4\n#0 5\n<s> 6\n</s> 7\n",
        "\ufefftea\r\n\r\n!SIL\r\nthe\r\ntea",
        ["the", "tea", "!SIL"],
    ],
)
def test_a_list_of_words_is_a_vocabulary_ranked_by_the_text(tmp_path, listed):
    vocab = listed if isinstance(listed, list) else save(tmp_path / "words.txt", listed)
    index = ldangram.index(["tea the salt the"], tmp_path / "index", vocab=vocab)
    assert stores.words(index) == ["<s>", "</s>", "<unk>", "the", "tea", "!SIL"]
    assert stores.corpus(index) == [[["tea", "the", "<unk>", "the"]]]


def test_a_text_is_not_taken_for_a_list_of_words(refused, training_text):
    assert "expected one word" in refused(
        "index", training_text, "-o", "i", "--vocab", training_text
    )


@pytest.mark.parametrize("preamble", ["", "\n", "made by some other tool\n\n"])
def test_an_arpa_file_is_imported_for_its_words(refused, cli, training_text, tmp_path, preamble):
    unigrams = "-99\t<s>\n-0.5\t</s>\n-0.5\t<unk>\n-0.4\tthe\n"
    arpa = tmp_path / "a.arpa"
    arpa.write_text(f"{preamble}\\data\\\nngram 1=4\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    index = ("index", training_text, "-o", tmp_path / "index", "--order", 1, "--vocab")
    assert "ldangram import on it, and give the result as --vocab" in refused(*index, arpa)
    cli("import", arpa, "-o", tmp_path / "imported")
    cli(*index, tmp_path / "imported")
    assert stores.words(tmp_path / "index") == ["<s>", "</s>", "<unk>", "the"]


def test_bad_records_keep_their_places(models, cli):
    lines = b'{"text": "the"}\n{broken\n{"id": "x", "text": null}\n{"text": "of"}\n'
    printed = cli("score", models["baseline"], "--format", "jsonl", "--skip-bad", stdin=lines).out
    found = [
        (s["id"], s["perplexity"] is None, "error" in s)
        for s in map(json.loads, printed.splitlines())
    ]
    assert found == [(1, False, False), (2, True, True), ("x", True, True), (4, False, False)]


@pytest.mark.parametrize("wrap", [list, pyarrow.array, lambda own: pyarrow.chunked_array([own])])
def test_none_in_a_batch(documents, wrap):
    assert documents(wrap(["a", None, "b"]), skip_bad=True) == [(1, "a|"), (2, ""), (3, "b|")]
    with pytest.raises(LdangramError, match="document 2 is not text"):
        documents(wrap(["a", None]))


def test_lists_of_tokens_are_warned_of(documents, caplog):
    assert documents([["the", "of", "a"]] * 2)[0] == (1, "the| of| a|")
    assert sum("list of words" in message for message in caplog.messages) == 1


def test_parquet_as_spark_leaves_it_and_with_a_damaged_page(documents, tmp_path):
    table, path = pyarrow.table({"text": ["tea cools"]}), tmp_path / "part-0.pq"
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pyarrow.parquet.write_table(table, path, write_page_checksum=True, **plain)
    pyarrow.parquet.write_metadata(table.schema, tmp_path / "_common_metadata")
    assert documents(tmp_path) == [(1, "tea cools|")]
    with pytest.raises(LdangramError, match="not a whole Parquet file"):
        documents(save(path, path.read_bytes().replace(b"cools", b"fools")))


@pytest.mark.parametrize(
    ("format", "sample"),
    [
        ("sgml", SGML + WIKI + WMT),
        ("kaldi", KALDI),
        ("csv", TABLES["titled.csv"]),
        ("tsv", TABLES["pandas.tsv"]),
        ("jsonl", '{"id": 1, "text": "a \\u00e9"}\n' * 3),
        ("auto", WIKI),
    ],
    ids=lambda value: value[:5],
)
def test_damage_gives_words_or_a_message(tmp_path, format, sample):
    generator, marks = random.Random(0), [*b'<>"/&#;,\t\r\n\\{}[\0\xff\xc3 =9']
    for trial in range(300):
        data = bytearray(sample.encode())
        for _ in range(generator.randint(1, 6)):
            at, count = generator.randrange(len(data)), generator.choice([0, 1, 1, 5000])
            data[at : at + generator.randint(0, 2)] = bytes([generator.choice(marks)]) * count
        options = TextOptions(format=format, tokenize=bool(trial % 2), skip_bad=trial % 3 > 0)
        reader = Reader(save(tmp_path / "damaged", bytes(data)), options)
        with suppress(LdangramError):
            buffers = list(reader.buffers(64))
            spaced = map(reader.tokenizer.spaced, buffers)
            breaks = sum((reader.tokenizer.splitter()(buffer) == -3).sum() for buffer in spaced)
            assert breaks == sum(len(buffer.labels) for buffer in buffers)


@pytest.mark.parametrize("unit", ["<P x ", '<doc "', "id=' ", "&#9", "9", " "])
def test_a_megabyte_of_unclosed_markup(tmp_path, unit):
    """In quadratic time, none of these would end within the limit on a test run."""
    run = unit * (1_000_000 // len(unit))
    path = save(tmp_path / "text", f"<DOC {run.replace('<', '')}><TEXT>&#{run} last</TEXT></DOC>")
    data = b"".join(
        buffer.data for buffer in Reader(path, TextOptions(format="sgml")).buffers(1 << 20)
    )
    assert b"last" in data


def test_a_huge_document_and_huge_records_keep_to_the_budget(models, tmp_path):
    line = "the sea0 of 山1 and " * 8
    save(tmp_path / "one.txt", f"{line}\n" * 10_000)
    save(
        tmp_path / "big.jsonl", (json.dumps({"text": line * 50_000}, ensure_ascii=False) + "\n") * 3
    )
    for arguments in (("one.txt", "--detail", "words"), ("big.jsonl", "--tokenize")):
        command = ("score", models["shrinkage"], tmp_path / arguments[0], *arguments[1:])
        assert measuring.ldangram(*command, "--memory", "360M").peak_mib <= 360
