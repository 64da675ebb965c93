"""The quick ways through a long text, each against the plain way."""

import random
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ldangram
from ldangram.text.symbols import DOCUMENT_BREAK, SENTENCE_BREAK, Buffer
from ldangram.text.tokenize import characters
from ldangram.text.tokenize.tokenizer import Tokenizer
from ldangram.text.vocabulary import lookup
from ldangram.text.wordlist import WordList

from .test_prose import PIECES

# Case or composition depends on what stands beside each of these.
NON_ASCII = [*"ΣσΑİ’\xad\u200b\u0301\u0307\u0338=K😀", "\u1100", "\u1161", "ΟΔΟΣ"]


def mixed_text(generator):
    pieces = [*PIECES, *NON_ASCII, "A Long Run Of Plain Words " * 4, "Unbroken" * 12]
    return "".join(generator.choices(pieces, k=generator.choice([0, 3, 40, 400])))


def test_characters_are_those_of_the_string():
    codes = [1, 0x41, 0x7F, 0x80, 0x7FF, 0x800, 0xD800, 0xFFFF, 0x10000, 0x10FFFF]
    text = "".join(map(chr, codes + random.Random(0).sample(range(0x110000), 200)))
    encoded = [character.encode(errors="surrogatepass") for character in text]
    found = characters.characters_of(np.frombuffer(b"".join(encoded), np.uint8))
    assert found.codes.tolist() == [data[0] for data in encoded]
    assert found.classes.tolist() == list(map(characters._classify, text))
    assert np.diff(found.starts).tolist() == list(map(len, encoded))


@pytest.mark.parametrize("seed", range(3))
def test_changing_non_ascii_words_is_changing_the_whole(seed):
    def compose(text):
        return unicodedata.normalize("NFC", text)

    generator = random.Random(seed)
    for text in (*(mixed_text(generator) for _ in range(200)), "e\u0301 " * 20_000):
        changed = characters.change_non_ascii_words(bytearray(text.encode()), compose)
        assert changed.decode() == compose(text)


@pytest.mark.parametrize("rules", [1, 3])
@pytest.mark.parametrize(("prose", "lowercase"), [(True, True), (True, False), (False, True)])
def test_a_buffer_is_tokenised_as_its_string_is(prose, lowercase, rules):
    def marked(text):
        return text.encode().replace(b"\n", SENTENCE_BREAK).replace(b"\0", DOCUMENT_BREAK)

    def spelled(split):
        return [split.words.word(mark) if mark >= 0 else mark for mark in split.marks]

    generator, tokenizer = random.Random(0), Tokenizer(prose, lowercase, rules=rules)
    for _ in range(100):
        text = "\0".join(mixed_text(generator) for _ in range(3))
        expected = tokenizer.splitter().split(Buffer.of(marked(tokenizer.lines(text))))
        found = tokenizer.splitter().split(tokenizer.spaced(Buffer.of(marked(text))))
        assert spelled(found) == spelled(expected)


@pytest.mark.parametrize("sets", [1, 1 << 10])
@pytest.mark.parametrize("filling", [1, 10**9])
def test_threads_find_the_words_that_a_dictionary_does(models, monkeypatch, sets, filling):
    monkeypatch.setattr(lookup, "_MAX_SETS", sets)
    monkeypatch.setattr(lookup, "_WORDS_WORTH_FILLING", filling)
    vocabulary = ldangram.load(models["baseline"]).words
    ids = {word.encode(): number for number, word in enumerate(vocabulary)}
    near = [other for word in ids for other in (word + b"x", word[:-1] or b"?", word[::-1])]
    queries = [random.Random(seed).choices([*ids, *near][:: seed + 1], k=9000) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(vocabulary.ids, map(WordList.of, [*queries, []]))
    assert [row.tolist() for row in found] == [[ids.get(w, 2) for w in q] for q in [*queries, []]]


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_a_hash_wraps_around_whatever_the_type_of_the_offsets(dtype):
    def naive(word):
        value = len(word)
        for byte in word:
            value = ((value ^ (value >> 31) ^ byte) * 0x2545F4914F6CDD1D + 2**63) % 2**64 - 2**63
        return (value >> 2) % 2**62

    words = [random.Random(seed).randbytes(1 + seed % 30) for seed in range(300)]
    text, offsets = WordList.of(words)
    assert WordList(text, offsets.astype(dtype)).hashes().tolist() == list(map(naive, words))
