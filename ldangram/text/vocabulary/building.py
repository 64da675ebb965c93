"""Write a vocabulary: from sorted runs of words, from the user's list, or from part of another."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, starmap
from pathlib import Path

import numpy as np

from ...engine import Engine
from ...errors import LdangramError, Unworkable
from ...jit import Array
from ...limits import MAX_WORD_BYTES
from ...store import DiskArray, Store, Summary
from ...store.rows import Span, cut
from ...store.schema import BUCKETS, WORD_RULES, Words
from ..input import check_inputs, open_text
from ..input.sniff import ARPA_HEADER
from ..options import TextOptions
from ..symbols import RESERVED_WORDS, UNKNOWN, UPPER_UNKNOWN
from ..tokenize import Tokenizer
from ..wordlist import WordList
from .lookup import Vocabulary
from .runs import RunWriter, StoredWords, WordRuns, WordWriter, merge_runs, sort_key

_LISTED = 1 << 48  # added to the count of a word that the user listed, to mark it
_WORDS_PER_RUN = 1 << 17
_MAX_WORDS = 2**31 - 1
_STEPS_OF_PROBABILITY = 1 << 24  # Probabilities are rounded, to keep their histogram small.
_MAX_PREAMBLE_LINES = 100  # before an ARPA file's header
SUBSET_BYTES_PER_WORD = 16  # of the old vocabulary, besides its own arrays
_WORDS_PER_LOOKUP = 1 << 16
# A lexicon and a model that have a smaller share of either's words in common do not belong
# together. A model of subwords must know nearly all, or they are words and not pieces.
_MIN_SHARE, _MIN_SHARE_OF_PIECES = 0.1, 0.9


def is_word(symbol: str) -> bool:
    """Whether an entry of a Kaldi symbol table is a word, unlike `<eps>` or `#0`."""
    return symbol != "<eps>" and not (symbol[0] == "#" and symbol[1:].isdigit())


class ListedWords:
    """The words that the user gives as `vocab`: a file with one on each line, or strings.

    In a `lexicon`, as for KenLM's filter, a line may have any number, so pronunciations do no harm.
    """

    def __init__(
        self,
        source: Path | Iterable[str],
        options: TextOptions,
        tokenizer: Tokenizer,
        lexicon: bool = False,
    ) -> None:
        self._tokenizer, self._options, self._is_lexicon = tokenizer, options, lexicon
        self._fields = re.compile(r"\S+", re.ASCII if tokenizer.ascii_spaces else 0).findall
        self._source: Path | list[str]
        if isinstance(source, Path):
            check_inputs([source])
            self._source = source if source.is_file() else list(self._file_words(source))  # a pipe
        else:
            self._source = list(source)
        digest = hashlib.sha256()
        for word in self.words():
            digest.update(word + b"\n")
        if digest.digest() == hashlib.sha256().digest():
            raise LdangramError("`vocab` has no words; check that it is the right file")
        self.digest = digest.hexdigest()[:32]

    def _file_words(self, path: Path) -> Iterator[str]:
        with open_text(path, self._options.encoding, self._options.encoding_errors) as file:
            lines, previous = file.lines(), ""
            for number, line in lines:
                word, *rest = self._fields(line) or [""]
                if len(rest) > 1 or not re.fullmatch(r"-?\d*+\.?\d*+", "".join(rest)):
                    if self._is_lexicon:
                        yield from (word, *rest)
                        continue
                    following = (text[:80] for _, text in islice(lines, _MAX_PREAMBLE_LINES))
                    if ARPA_HEADER.search("\n".join([previous, line, *following])):
                        raise LdangramError(
                            f"{path} is an ARPA language model; to take its words, "
                            "run ldangram import on it, and give the result as `vocab`"
                        )
                    raise LdangramError(
                        f"{path}, line {number}: expected one word, and perhaps a number; "
                        "to take the words of a text, run ldangram-vocab on it"
                    )
                previous = word or previous
                if word and (is_word(word) or not rest):
                    yield word

    def words(self) -> Iterator[bytes]:
        source = self._source
        for word in self._file_words(source) if isinstance(source, Path) else source:
            if not isinstance(word, str) or self._fields(word) != [word]:
                raise LdangramError(f"the vocabulary has {word!r:.80}, which is not one word")
            if len(data := self._tokenizer.word(word).encode(errors="replace")) > MAX_WORD_BYTES:
                raise LdangramError(f"a word of the vocabulary is over {MAX_WORD_BYTES:,} bytes")
            if word != UPPER_UNKNOWN:
                yield data

    def merged_with(self, engine: Engine, counted: WordRuns, folder: Path) -> WordRuns:
        """Merge with the one run `counted`, and add `_LISTED` to the count of each listed word."""
        folder.mkdir()
        runs, listed = RunWriter(folder), self.words()
        for span in counted.words.cut(counted.spans[0], engine.budget.task_memory):
            runs.add(counted.words.read(*span), counted.values.read(*span))
        while part := set(islice(listed, _WORDS_PER_RUN)):
            runs.sort_and_add(WordList.of(part), np.full(len(part), _LISTED))
        return merge_runs(engine, runs.finish(), True, folder)


@dataclass(frozen=True)
class VocabularyChoice:
    min_count: int = 1
    max_size: int | None = None
    store: Store | None = None  # take this store's vocabulary as it is
    listed: ListedWords | None = None  # or these words


def _reserved_ids(words: WordList) -> Array:
    """For sorted, distinct words: the id of each that is reserved, and -1 for the others."""
    queries = sorted(map(str.encode, RESERVED_WORDS), key=lambda word: sort_key(word, True))
    places = words.find_sorted(words.buckets(), WordList.of(queries))
    ids = np.full(words.size, -1)
    for word, place in zip(queries, places, strict=True):
        if place >= 0:
            ids[place] = RESERVED_WORDS.index(word.decode())
    return ids


def _candidates(
    engine: Engine, merged: WordRuns, min_count: int
) -> Iterator[tuple[WordList, Array]]:
    """Blocks of the words that are reserved or frequent enough, with their counts."""
    for span in merged.words.cut(merged.spans[0], engine.budget.task_memory):
        words, counts = merged.words.read(*span), merged.values.read(*span)
        kept = np.flatnonzero((counts >= min_count) | (_reserved_ids(words) >= 0))
        yield words.select(kept), counts[kept] % _LISTED


def _histogram(blocks: Iterator[tuple[WordList, Array]]) -> Counter[int]:
    """How many ordinary words have each count."""
    histogram: Counter[int] = Counter()
    for words, counts in blocks:
        values, repeats = np.unique(counts[_reserved_ids(words) < 0], return_counts=True)
        histogram.update(dict(zip(values.tolist(), repeats.tolist(), strict=True)))
    return histogram


class _IdAssigner:
    """Hands out ids by falling count. Words of one count get theirs in the order they come."""

    def __init__(self, histogram: Counter[int]) -> None:
        self._counts = np.array(sorted(histogram), np.int64)
        sizes = np.array([histogram[count] for count in self._counts], np.int64)
        self._next_id = len(RESERVED_WORDS) + sizes.sum() - np.cumsum(sizes)

    def __call__(self, counts: Array) -> Array:
        classes = np.searchsorted(self._counts, counts)
        order = np.argsort(classes, kind="stable")
        sizes = np.bincount(classes, minlength=len(self._counts))
        ids = np.empty(len(counts), np.int64)
        starts = np.cumsum(sizes) - sizes
        ids[order] = np.arange(len(counts)) + np.repeat(self._next_id - starts, sizes)
        self._next_id += sizes
        return ids


def _write_words(
    engine: Engine, blocks: Iterable[tuple[WordList, Array, Array]], folder: Path
) -> int:
    """Store blocks of sorted words, ids and counts, but for ids under 0. Returns how many."""
    words, ids, counts = WordWriter(folder), Words.ids.writer(folder), Words.counts.writer(folder)
    buckets = np.zeros(BUCKETS + 1, np.int64)
    for block, block_ids, block_counts in blocks:
        kept = np.flatnonzero(block_ids >= 0)
        words.append(block := block.select(kept))
        ids.append(block_ids[kept])
        counts.append(block_counts[kept])
        buckets += block.buckets()
    words.finish()
    counts.finish()
    DiskArray.save(Words.buckets.inside(folder), buckets)
    return len(_invert(engine, ids.finish(), Words.positions.inside(folder)))


def write_vocabulary(
    engine: Engine, runs: WordRuns, tokens: int | None, folder: Path, choice: VocabularyChoice
) -> Summary:
    """Merge `runs` of counted words, and store those that are kept, with ids by falling count.

    `tokens` is the text's length: those of dropped words count as `<unk>`. If it is None, the runs'
    values only rank the words, and every count is stored as 0.
    """
    min_count, listed = choice.min_count, choice.listed
    id_limit = min(len(RESERVED_WORDS) + (choice.max_size or _MAX_WORDS), _MAX_WORDS)
    with engine.scratch() as scratch:
        merged = merge_runs(engine, runs, True, scratch)
        if listed:
            merged, min_count = listed.merged_with(engine, merged, scratch / "listed"), _LISTED
        histogram = _histogram(_candidates(engine, merged, min_count))
        if not histogram and min_count > 1 and not listed:
            raise Unworkable(f"no word occurs {min_count} times; lower `min_count`")
        assign_ids = _IdAssigner(histogram)

        def numbered(block: WordList, counts: Array) -> tuple[WordList, Array, Array]:
            ids = _reserved_ids(block)
            ids[ids < 0] = assign_ids(counts[ids < 0])
            return block, np.where(ids < id_limit, ids, -1), counts * bool(tokens)

        blocks = starmap(numbered, _candidates(engine, merged, min_count))
        size = _write_words(engine, blocks, folder)
    counts, unknown = Words.counts.written(folder), Words.positions.written(folder)[UNKNOWN]
    dropped = (tokens or 0) - sum(int(block.sum()) for _, block in counts.blocks(_WORDS_PER_RUN))
    counts.write(unknown, np.array([counts[unknown] + dropped]))
    return {"size": size, "rules": WORD_RULES}


def _invert(engine: Engine, permutation: DiskArray, path: Path) -> DiskArray:
    inverse = DiskArray.create(path, np.int32, len(permutation))
    for start, stop in cut(len(permutation), engine.budget.rows(8)):
        part = np.empty(stop - start, np.int32)
        for first, values in permutation.blocks(engine.budget.rows(64)):
            inside = np.flatnonzero((values >= start) & (values < stop))
            part[values[inside] - start] = inside + first
        inverse.write(start, part)
    return inverse


class Likelihoods:
    """Gathers a vocabulary that is ranked by probabilities, for a model that has no counts."""

    def __init__(self, scratch: Path) -> None:
        self._runs = RunWriter(scratch)
        self.add(WordList.of(word.encode() for word in RESERVED_WORDS), np.zeros(UNKNOWN + 1))

    def add(self, words: WordList, probabilities: Array) -> None:
        self._runs.sort_and_add(words, np.ceil(probabilities * _STEPS_OF_PROBABILITY))

    def write_vocabulary(self, engine: Engine, folder: Path) -> Summary:
        return write_vocabulary(engine, self._runs.finish(), None, folder, VocabularyChoice(0))


def new_ids(store: Store, lexicon: ListedWords, has_subwords: bool) -> Array:
    """Each word's id among those that stay, or −1."""
    vocabulary, words, listed, known = Vocabulary(store), lexicon.words(), 0, 0
    stays = np.arange(len(vocabulary)) < len(RESERVED_WORDS)
    while part := set(islice(words, _WORDS_PER_LOOKUP)):  # A phone counts once, not on each line.
        part.difference_update(map(str.encode, RESERVED_WORDS))
        stays[ids := vocabulary.ids(WordList.of(part))] = True
        listed, known = listed + len(part), known + int((ids != UNKNOWN).sum())
    needed = _MIN_SHARE_OF_PIECES * listed if has_subwords else _MIN_SHARE * min(listed, len(stays))
    if known < max(needed, 1):
        advice = "list its pieces, and not words" if has_subwords else "check their case"
        raise Unworkable(f"the model has only {known:,} of the {listed:,} in `vocab`; {advice}")
    return np.where(stays, np.cumsum(stays, dtype=np.int32) - np.int32(1), np.int32(-1))


def write_subset(engine: Engine, store: Store, renumbered: DiskArray, folder: Path) -> Summary:
    """The stage `Words`, given the `new_ids`. The words that stay keep their order."""
    old, table = StoredWords.of_vocabulary(store), renumbered.read()
    ids, counts = Words.ids.open(store), Words.counts.open(store)
    spans = old.cut(Span(0, len(old)), engine.budget.task_memory)
    blocks = ((old.read(*span), table[ids.read(*span)], counts.read(*span)) for span in spans)
    return store.summary(Words) | {"size": _write_words(engine, blocks, folder)}
