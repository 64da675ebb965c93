import random
import re
import textwrap
import unicodedata

import pytest

import ldangram
from ldangram import Resources, TextOptions
from ldangram.text.input import formats
from ldangram.text.tokenize import tokenizer
from ldangram.text.tokenize.prose import split_prose

from .. import stores
from . import prose_rules

PIECES = [
    *"aAIbpP.....,;:!?-'\"@)(<>/_59٣…。»é́ſİ山\u200d\u0345\x1c\xa0\t\n",
    *["Mr", "MRS", "no", "Sept", "approx", "et", "al", "et al.", "www.", "http://", "https://"],
    *["<s>", "</s>", "<unk>", "<UNK>", "U.S.", "e.g", "...", "word", "Longer words follow here"],
    *[" "] * 14,
]


def by_the_rules(text, rules=3):
    return list(filter(None, prose_rules.sentences(text.split("\n"), rules)))


@pytest.mark.parametrize("seed", range(10))
def test_the_kernel_follows_the_rules(seed):
    generator = random.Random(seed)
    for _ in range(400):
        text = "".join(generator.choices(PIECES, k=generator.choice([3, 12, 60, 300])))
        text = unicodedata.normalize("NFC", text)
        assert split_prose(text, rules=1).split("\n")[:-1] == by_the_rules(text, 1), text
        text = text.replace("<UNK>", "")
        text = textwrap.fill(text, generator.randint(25, 60), replace_whitespace=False)
        assert split_prose(text, rules=3).split("\n")[:-1] == by_the_rules(text), text


PARAGRAPH = (
    "The ferry left Oban at nine, with Dr. Marsh and two crates of lemons aboard. By noon the "
    "wind had turned, and the Captain made for Tobermory. Nobody minded."
)
HINDI = "यह किताब बहुत पुरानी है और इसे मेरे दादा ने अपने गाँव के मेले में खरीदा था। " * 3


@pytest.mark.parametrize("width", [32, 45, 60, 72, 100])
@pytest.mark.parametrize("text", [PARAGRAPH, PARAGRAPH.lower(), HINDI])
def test_wrapped_text_reads_as_it_did_unwrapped(text, width):
    page = f"Home\nabout us\n\n{textwrap.fill(text, width)}\n\nContact"
    assert split_prose(page, rules=3) == f"Home\nabout us\n{split_prose(text, rules=3)}Contact\n"


@pytest.mark.parametrize(
    "lines",
    [
        ["Main menu", "move to sidebar", "hide", "Recent changes"],
        ["Ten ways to keep basil alive through winter", "Why the night train is back on the rails"]
        * 3,
        ["Harbour wall to be rebuilt after January storms", f"Work starts {'very ' * 20}soon ."],
        [
            "so we went down to the harbour that morning",
            "and there was nobody there at all you know",
        ],
        ["the ferry left the harbour at nine today .", "the wind had turned by noon , as ever ."],
    ],
)
def test_any_other_line_break_ends_a_sentence(lines):
    assert split_prose("\n".join(lines), rules=3).splitlines() == lines


@pytest.mark.parametrize("lowercase", [False, True])
def test_accents_give_one_result_however_they_were_saved(tmp_path, lowercase):
    text = "É. Zola a été à Orléans. İzmir ve Việt Nam, 한국 ёлка."
    options, results = TextOptions(tokenize=True, lowercase=lowercase), []
    for form in ("NFC", "NFD"):
        saved = unicodedata.normalize(form, text)
        given = {"topics": 1, "options": options, "vocab": saved.split()}
        model = ldangram.load(ldangram.train([saved], tmp_path / form, **given))
        scores = model.evaluate([saved], open_vocabulary=True), model.score(saved)
        results.append((list(model.words), scores, list(map(model.word_id, saved.split()))))
    assert results[0] == results[1] and "été" in results[0][0]


def test_plain_forms_and_the_longest_sentence():
    for text in ("don’t co\xadop a\u200bb e\u0301", "word " * 25_000):
        assert split_prose(text, rules=3).splitlines() == by_the_rules(text)


@pytest.mark.parametrize("unit", ["a.", "www.!", "http://", '. "', "1,", "<", " ", "\u0301"])
def test_a_megabyte_that_would_make_a_pattern_backtrack(unit):
    """In quadratic time, none of these would end within the limit on a test run."""
    text = unit * (1_000_000 // len(unit)) + "a"
    assert "".join(split_prose(text, rules=3).split()) == "".join(text.split())


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_long_text_is_cut_where_that_changes_nothing(
    tmp_path, monkeypatch, tiny_tasks, separator
):
    generator = random.Random(0)
    endings = [" is finished.", ", Dr.", " by A.", ' "so!"', " really?", " and", " it ."]
    text = separator.join(
        f"The {'long ' * generator.randrange(12)}line{generator.choice(endings)}"
        for _ in range(900)
    )
    if separator == "\n":
        text = "\n".join(map(textwrap.fill, re.split(r"(?<=finished\.)\n", text)))
    (tmp_path / "text").write_text(text)
    for module in (tokenizer, formats):
        monkeypatch.setattr(module, "LONGEST_PART", 4000)
    monkeypatch.setattr(tokenizer, "PART_CHARACTERS", 500)
    tiny_tasks()
    options = {"options": TextOptions(tokenize=True), "resources": Resources(threads=3), "order": 1}
    for name, source in (("file", tmp_path / "text"), ("record", [text])):
        index = ldangram.index(source, tmp_path / name, **options)
        assert stores.corpus(index) == [[re.split(" ", line) for line in by_the_rules(text)]]
