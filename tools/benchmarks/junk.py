"""Passages of real text, and synthetic junk of the same lengths made from it."""

import random
import string
from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
from xopen import xopen

import ldangram
from ldangram.api.model import loaded_model
from ldangram.jit.kernels import Array
from ldangram.text.symbols import BEGIN, END, UNKNOWN

Text = list[list[str]]  # sentences of words

MIN_WORDS, MAX_WORDS = 150, 800
_PIECE_WORDS = 100
_KEYWORDS, _KEYWORD_SHARE = 5, 0.3
_CORRUPTED_SHARE = 0.18


def read_documents(path: Path) -> list[Text]:
    with xopen(path) as file:
        blocks = file.read().split("\n\n")
    return [[line.split() for line in block.splitlines() if line] for block in blocks if block]


def _enough(sentences: Iterator[list[str]], words: int) -> Text:
    text = []
    while words > 0 and (sentence := next(sentences, None)) is not None:
        text.append(sentence)
        words -= len(sentence)
    return text


class Maker:
    """Each method makes one passage."""

    def __init__(self, documents: list[Text], model: ldangram.Model, seed: int) -> None:
        self._documents = [text for text in documents if sum(map(len, text)) >= MIN_WORDS]
        self._model, self._random = model, random.Random(seed)
        self._scorer = loaded_model(model).scorer
        self._successors = cache(self._list_successors)

    def _length(self) -> int:
        return self._random.randint(MIN_WORDS, MAX_WORDS)

    def _passage(self, words: int, least: int) -> Text:
        while True:
            document = self._random.choice(self._documents)
            text = _enough(iter(document[self._random.randrange(len(document)) :]), words)
            if sum(map(len, text)) >= least:
                return text

    def good(self) -> Text:
        return self._passage(self._length(), MIN_WORDS)

    def _changed(self, share: float, change: Callable[[str], str]) -> Text:
        draw = self._random.random
        return [[change(word) if draw() < share else word for word in line] for line in self.good()]

    def shuffled_words(self) -> Text:
        return [self._random.sample(sentence, len(sentence)) for sentence in self.good()]

    def spliced_sentences(self) -> Text:
        return _enough(iter(lambda: self._passage(1, 1)[0], None), self._length())

    def spliced_pieces(self) -> Text:
        pieces = iter(lambda: self._passage(_PIECE_WORDS, _PIECE_WORDS), None)
        return _enough((sentence for piece in pieces for sentence in piece), self._length())

    def _list_successors(self, history: int) -> tuple[int, Array]:
        trie = self._scorer.parameters.trie
        offsets = trie.offsets.array
        first, last = offsets[history : history + 2] if history >= 0 else (0, offsets[0])
        return first, np.cumsum(trie.values.array[first:last], dtype=float)

    def _sampled_sentence(self) -> list[str]:
        """From the model's Kneser-Ney, which hands what its masses leave to the order below."""
        scorer, ids = self._scorer, [BEGIN]
        histories = scorer.recall(scorer.start()).histories
        while ids[-1] != END:
            for history in [*histories[histories >= 0][::-1].tolist(), -1]:
                first, sums = self._successors(history)
                if (place := sums.searchsorted(self._random.random())) < len(sums):
                    ids.append(int(scorer.parameters.trie.words.array[first + place]))
                    scorer.topic_probabilities(histories, np.array(ids[-1:], np.int32))
                    break
        return [self._model.words[word] for word in ids if word > UNKNOWN]

    def sampled_from_a_trigram(self) -> Text:
        return _enough(iter(self._sampled_sentence, None), self._length())

    def three_lines_repeated(self) -> Text:
        return _enough(cycle(self.good()[:3]), self._length())

    def keyword_spam(self) -> Text:
        words = [word for sentence in self.good() for word in sentence if len(word) > 4]
        keywords = self._random.choices(words, k=_KEYWORDS)
        return self._changed(_KEYWORD_SHARE, lambda _: self._random.choice(keywords))

    def random_letters(self) -> Text:
        letters = self._random.choices
        return self._changed(
            _CORRUPTED_SHARE, lambda word: "".join(letters(string.ascii_lowercase, k=len(word)))
        )


KINDS = (
    *("shuffled_words", "spliced_sentences", "spliced_pieces", "sampled_from_a_trigram"),
    *("three_lines_repeated", "keyword_spam", "random_letters"),
)
