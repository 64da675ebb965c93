import random
import re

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


def by_the_rules(text):
    return list(filter(None, prose_rules.sentences(text.split("\n"))))


@pytest.mark.parametrize("seed", range(10))
def test_the_kernel_follows_the_rules(seed):
    generator = random.Random(seed)
    for _ in range(400):
        text = "".join(generator.choices(PIECES, k=generator.choice([3, 12, 60, 300])))
        text = prose_rules.unicodedata.normalize("NFC", text)
        assert split_prose(text, upper_unknown=False).split("\n")[:-1] == by_the_rules(text), text


def test_plain_forms_and_the_longest_sentence():
    for text in ("don’t co\xadop a\u200bb e\u0301", "word " * 25_000):
        assert split_prose(text, upper_unknown=False).splitlines() == by_the_rules(text)


@pytest.mark.parametrize("unit", ["a.", "www.!", "http://", '. "', "1,", "<", " ", "\u0301"])
def test_a_megabyte_that_would_make_a_pattern_backtrack(unit):
    """In quadratic time, none of these would end within the limit on a test run."""
    text = unit * (1_000_000 // len(unit)) + "a"
    assert "".join(split_prose(text, upper_unknown=True).split()) == "".join(text.split())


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
    (tmp_path / "text").write_text(text)
    for module in (tokenizer, formats):
        monkeypatch.setattr(module, "LONGEST_PART", 2000)
    monkeypatch.setattr(tokenizer, "PART_CHARACTERS", 500)
    tiny_tasks()
    options = {"options": TextOptions(tokenize=True), "resources": Resources(threads=3), "order": 1}
    for name, source in (("file", tmp_path / "text"), ("record", [text])):
        index = ldangram.index(source, tmp_path / name, **options)
        assert stores.corpus(index) == [[re.split(" ", line) for line in by_the_rules(text)]]
