import random
import re
import sys

import numpy as np
import pytest

from ldangram import TextOptions
from ldangram.corpus.tokens import OVERRUN_TOKENS, segment_ends
from ldangram.text.input import files
from ldangram.text.input.reader import Reader
from ldangram.text.symbols import DOCUMENT_MARK, END, NEWLINE_MARK, SENTENCE_MARK, Buffer
from ldangram.text.tokenize.splitter import Splitter
from ldangram.text.wordlist import WordList, bucket_of

SPACES = [c for c in map(chr, range(sys.maxunicode)) if c.isspace()]
# The code points beside each space share most of its bytes.
LETTERS = [*"abé山😀", *({chr(ord(c) + step) for c in SPACES for step in (-1, 1)} - set(SPACES))]
LETTERS.sort()


def split_words(path, size):
    found = []
    for buffer in Reader(path, TextOptions(format="text")).buffers(size):
        marks, words = Splitter().split(buffer)
        found += [words.word(mark).decode() for mark in marks if mark >= 0]
    return found


@pytest.mark.parametrize("seed", range(8))
def test_it_splits_as_str_split_does_wherever_a_boundary_falls(tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    text = "".join(generator.choices(LETTERS * 3 + SPACES, k=120))
    (tmp_path / "text").write_bytes(text.encode())
    for size in range(1, 60):
        monkeypatch.setattr(files, "BLOCK_CHARACTERS", generator.randint(1, 40))
        assert split_words(tmp_path / "text", size) == text.split()


@pytest.mark.parametrize("ascii_only", [False, True])
def test_words_of_every_length_around_a_chunk(ascii_only):
    generator, letters = random.Random(0), [*"a" * 30, *"b!\x7f\x01\x1cé\xa0"]
    text = "".join(
        "".join(generator.choices(letters, k=generator.randint(0, 26))) + generator.choice("  \t")
        for _ in range(5000)
    )
    expected = text.encode().split() if ascii_only else [word.encode() for word in text.split()]
    marks, words = Splitter(ascii_only).split(Buffer.of(text.strip(" \t").encode()))
    assert list(map(words.word, marks)) == expected
    assert len(set(marks.tolist())) == len(set(expected))


def test_many_long_words_that_differ_in_one_byte(tmp_path):
    words = [f"{'x' * (number % 12)}{number}" for number in range(20_000)] * 2
    (tmp_path / "text").write_text(" ".join(words))
    assert split_words(tmp_path / "text", 1 << 20) == words


@pytest.mark.parametrize("seed", range(3))
def test_a_splitter_keeps_its_numbers_as_it_grows(seed):
    generator, splitter = random.Random(seed), Splitter()
    breaks = {b"\n": NEWLINE_MARK, b"\xfe": SENTENCE_MARK, b"\xff": DOCUMENT_MARK}
    numbers = {b"<s>": 0, b"</s>": 1, b"<unk>": 2, b"<UNK>": 3}
    separators = [b" "] * 20 + [*breaks, "\u2003".encode(), "\xa0".encode()]
    for size in (0, 3, 4000, 1, 9000):
        # Words that differ only in length, in NULs or in their middles, and some that span blocks.
        lengths = generator.choices([1, 1, 2, 7, 8, 9, 11, 12, 16, 17, 25], k=size)
        words = [bytes(generator.choices(b"aaaab\0", k=length)) for length in lengths]
        words += [b"a" * 2500] * min(size, 2)
        text = b"".join(generator.choice(separators) + word for word in words)
        expected = [
            breaks.get(item) or numbers.setdefault(item, len(numbers))
            for item in re.findall(rb"[ab\0]+|[\n\xfe\xff]", text)
        ]
        assert splitter(Buffer.of(text)).tolist() == expected
    assert list(map(splitter.words.word, range(splitter.words.size))) == list(numbers)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r\r\n"])
def test_utf8_that_is_passed_on_reads_as_if_it_were_decoded(tmp_path, monkeypatch, line_end):
    generator, path = random.Random(0), tmp_path / "text"
    text = "\n" + "".join(generator.choices([*"aé山😀 \u3000\n" * 4, "\ufeff"], k=300))
    path.write_bytes(text.replace("\n", line_end).encode())
    for size in range(1, 12):
        monkeypatch.setattr(files, "BLOCK_CHARACTERS", size)
        for errors in ("strict", "replace"):
            with files.open_text(path, "utf-8", errors) as file:
                lines, blocks = zip(*file.blocks(ascii_spaces=False), strict=True)
            assert b"".join(blocks).decode() == text.replace("\ufeff", "")
            assert all(block.decode()[-1].isspace() for block in blocks[:-1])
            assert list(lines) == [1 + b"".join(blocks[:n]).count(10) for n in range(len(lines))]


@pytest.mark.parametrize("hashed", [True, False])
def test_sorting_words(hashed):
    generator = random.Random(0)
    words = [
        bytes(generator.choices(b"aAb\x01\xe9", k=generator.randint(1, 9))) for _ in range(999)
    ]
    ordered = [words[i] for i in WordList.of(words).order(hashed)]
    assert ordered == sorted(words, key=lambda word: (hashed * bucket_of(word), word))


@pytest.mark.parametrize("sizes", [(2000, 30), (30, 2000), (500, 500), (1, 1)])
def test_finding_sorted_words(sizes):
    generator = random.Random(sizes[0])
    known, wanted = (
        sorted(
            {bytes(generator.choices(b"aAb", k=generator.randint(1, 7))) for _ in range(size)},
            key=lambda word: (bucket_of(word), word),
        )
        for size in sizes
    )
    stored = WordList.of(known)
    found = stored.find_sorted(stored.buckets(), WordList.of(wanted))
    assert found.tolist() == [known.index(word) if word in known else -1 for word in wanted]


def test_segments_end_at_a_sentence_or_else_at_the_overrun():
    tokens = np.full(1000, 7, np.int32)
    tokens[[5, 11, 14, 999]] = END
    longest = 10 + OVERRUN_TOKENS
    ends = segment_ends(tokens, np.array([15, 1000]), 0, 10)
    assert ends.tolist() == [12, 15, 15 + longest, 15 + 2 * longest, 15 + 3 * longest, 1000]


@pytest.mark.parametrize("seed", range(5))
def test_segments_are_those_of_a_scan_of_every_token(seed):
    generator = np.random.default_rng(seed)
    tokens = np.where(generator.random(5000) < 0.004, END, 7).astype(np.int32)
    documents = np.unique(generator.integers(1, 6000, 12))
    length, expected = int(generator.integers(1, 200)), [-int(generator.integers(OVERRUN_TOKENS))]
    for stop in range(1, len(tokens) + 1):
        size = stop - expected[-1]
        is_full = (size >= length and tokens[stop - 1] == END) or size == length + OVERRUN_TOKENS
        expected += [stop] * bool(is_full or stop in documents)
    assert segment_ends(tokens, documents, expected[0], length).tolist() == expected[1:]
