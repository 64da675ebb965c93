"""Count every order's n-grams with one sort.

The corpus is read in a few rounds, each for a range of keys, which bounds both the disk that the
records take and the work that a stopped run loses. A round is a checkpoint. In it, `scatter`
deals records to buckets, `scan` counts them, and the tasks' files are joined. The rounds' files are
then read end to end as each order's table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engine import Workspace, concatenate, stream_rows
from ..jit import Array
from ..limits import MAX_ORDER
from ..numeric import tally
from ..store import DiskArray, Summary, integer_type
from ..store.marks import Marks
from ..store.rows import Computed, Joined, Rows, Span, constant, cut, shifted
from ..store.schema import Text, Words
from ..text.symbols import END
from .index import Counts, Index, TopicCounts
from .keys import TranslatedKeys, locate
from .scan import BYTES_PER_RECORD, Part, Scan, scan
from .scatter import LAST_KEY, RecordLayout, RecordSource, Spill, edges_from, sample_keys, scatter
from .tables import NgramTable

_BUCKETS, _ROUND, _COUNTED, _IN_BASE = "buckets", "counting-{}", "counted", "counted-in-base"
DRAWN = "draws.npy"
SPILL_BYTES = 8  # of disk for each token of the corpus, that the first round's records may take
_SHRINKING = 0.8  # Each round is smaller than the one before, since the counts take ever more disk.
_MIN_SPILL_BYTES, _MAX_ROUNDS = 64 << 20, 8
# A load is the records that a task reads at once. More than 1/128 would only cost fresh pages.
_LOADS = 128
_MIN_LOAD = 1 << 18


class Drawn(NamedTuple):
    """The topics that were drawn for each token, and which n-grams to count them for."""

    checkpoint: str  # which has them in the file `DRAWN`
    topics: int
    min_segments: int

    @property
    def columns(self) -> int:
        """The int32s that a token's draws take."""
        return 1 if self.topics <= 256 else 2


def _round_shares(tokens: int, layout: RecordLayout) -> list[float]:
    """Where each round ends, as a share of the records."""
    first = max(SPILL_BYTES, _MIN_SPILL_BYTES / tokens) / (4 * layout.width)
    ends = list(accumulate(first * _SHRINKING**number for number in range(_MAX_ROUNDS)))
    ends = ends[: 1 + sum(end < 0.9 for end in ends)]
    return [end / ends[-1] for end in ends]


def _end_to_end(parts: Sequence[Part], n: int, name: str) -> list[Rows]:
    """The parts of one column. Offsets are shifted, since each part's count from its first row."""
    if name != "offsets":
        return [part[n, name] for part in parts]
    shifts = accumulate((len(part[n, "words"]) for part in parts), initial=0)
    return [shifted(part[n, name], shift) for part, shift in zip(parts, shifts, strict=False)]


def _even_spans(spill: Spill, tasks: int) -> list[Span]:
    ends = np.cumsum(spill.sizes)
    cuts = ends.searchsorted(ends[-1] * np.arange(1, tasks) / tasks) + 1
    return list(map(Span._make, pairwise(sorted({0, *cuts.tolist(), len(ends)}))))


def _count_left_neighbours(words: Rows, rows: int, out: DiskArray, span: Span) -> None:
    """Write the left counts of a span of words: how many bigrams end with each."""
    counts = np.zeros(span.size + 1, np.int64)
    for part in cut(len(words), rows):
        tally((words.read(*part) - span.start).clip(-1, span.size), counts)
    out.write(span.start, counts[:-1])


def _continued(counts: Array, last_words: Array) -> Array:
    """How many tokens follow each n-gram in its sentence."""
    return counts * (last_words != END)


@dataclass(frozen=True)
class NgramCounter:
    """Counts a corpus's n-grams into checkpoints with `run`, and then gives them out.

    Arrays are opened when asked for: a resumed run may have freed those it is done with.
    """

    workspace: Workspace
    corpus: Index
    has_segments: bool = False
    drawn: Drawn | None = None
    base: Sequence[NgramTable] = ()  # to count only its n-grams
    classes: int = 0  # how many there are, if the corpus has them in place of words
    pruned_from: int = MAX_ORDER + 1  # the order from which n-grams that occur once are left out

    def _name(self, stage: str) -> str:
        return f"class-{stage}" if self.classes else stage

    @property
    def _vocabulary_size(self) -> int:
        return self.classes or self.workspace.summary(Words)["size"]

    @property
    def _layout(self) -> RecordLayout:
        columns = self.drawn.columns if self.drawn else 0
        return RecordLayout(self.corpus.order, self.has_segments or columns > 0, columns)

    @property
    def _orders(self) -> range:
        return range(2, self.corpus.order + 1)

    @property
    def _tokens(self) -> int:
        return self.workspace.summary(Text)["tokens"]

    @property
    def _rounds(self) -> list[str]:
        rounds = self.workspace.manifest.stages.get(self._name(_BUCKETS), {}).get("rounds", [])
        return [self._name(_ROUND.format(number)) for number in range(1, len(rounds))]

    def _scan(self, folder: Path) -> Scan:
        layout, drawn = self._layout, self.drawn
        fitting = self.workspace.engine.budget.rows(8 * layout.width + BYTES_PER_RECORD)
        capacity = min(fitting, self._tokens)
        return Scan(
            layout,
            self._vocabulary_size,
            integer_type(self._tokens),
            drawn.topics if drawn else 0,
            drawn.min_segments if drawn else 0,
            self.pruned_from,
            min(capacity, max(_MIN_LOAD, self._tokens // _LOADS)),
            capacity,
            folder,
        )

    def _open(self, stage: str, name: str, n: int) -> DiskArray:
        return self.workspace.saved(stage, f"{name}-{n}.npy")

    def _files(self, *names: str) -> list[str]:
        """Those columns of every round and order."""
        return [f"{s}/{name}-{n}.npy" for s, name, n in product(self._rounds, names, self._orders)]

    def _choose_buckets(self, folder: Path) -> Summary:
        sample, step = sample_keys(self.workspace.engine, self.corpus.tokens)
        edges = edges_from(sample, step, 0, LAST_KEY)
        DiskArray.save(folder / "edges-2.npy", edges)
        lasts = (np.array(_round_shares(self._tokens, self._layout)[:-1]) * len(sample)).astype(int)
        ends = edges.searchsorted(sample[lasts]).tolist() if len(sample) else []
        return {"rounds": sorted({0, *ends, len(edges) - 1})}

    def _count_round(self, buckets: Span, label: str, folder: Path) -> None:
        engine, corpus = self.workspace.engine, self.corpus
        edges = self._open(self._name(_BUCKETS), "edges", 2).read(buckets.start, buckets.stop + 1)
        segments = corpus.segments if self._layout.has_segment else None
        draws = self.drawn and self.workspace.saved(self.drawn.checkpoint, DRAWN)
        source = RecordSource(self._layout, corpus.tokens, segments, draws)
        with engine.scratch() as unjoined:
            job = self._scan(unjoined)
            with engine.scratch() as scratch:
                spill = scatter(engine, f"{label}: dealing", source, edges, scratch)
                tasks = min(2 * engine.executor.at_once(), 1 + spill.sizes.sum() // job.load)
                spans, task = _even_spans(spill, tasks), partial(scan, job, spill)
                parts = engine.map(f"{label}: sorting", task, spans, progress_share=0.55)
            for n in self._orders:
                for name, (dtype, shape) in job.columns(n).items():
                    whole = Joined(_end_to_end(parts, n, name))
                    out = DiskArray.create(folder / f"{name}-{n}.npy", dtype, len(whole), *shape)
                    stream_rows(engine, f"{label}: joining", whole, out)
                    for part in parts if name != "words" else ():
                        part[n, name].delete()

    def _joined(self, name: str, n: int) -> Rows:
        return Joined([self._open(stage, name, n) for stage in self._rounds])

    def _finish(self, folder: Path) -> None:
        """The words' own numbers, and one array of offsets for each order."""
        engine, label, counts = self.workspace.engine, "joining", self.corpus.counts(1)
        concatenate(engine, label, [counts], folder / "counts-1.npy")
        for n in self._orders:
            names = "offsets", "words"
            parts = [{(n, c): self._open(stage, c, n) for c in names} for stage in self._rounds]
            size = len(self._joined("words", n))
            last = constant(integer_type(size).type(size), 1)
            offsets = [*_end_to_end(parts, n, "offsets"), last]
            concatenate(engine, label, offsets, folder / f"offsets-{n}.npy")
        if self._orders:
            out = DiskArray.create(folder / "left_counts-1.npy", np.int32, len(counts))
            rows = min(engine.budget.rows(32), _MIN_LOAD)
            task = partial(_count_left_neighbours, self._joined("words", 2), rows, out)
            engine.map(label, task, cut(len(out), engine.budget.rows(24)))

    def run(self) -> None:
        workspace = self.workspace
        workspace.engine.progress.step(f"counting the n-grams{' of classes' * bool(self.classes)}")
        if self._orders:
            chosen = workspace.stage(self._name(_BUCKETS), self._choose_buckets, keep=False)
            rounds = chosen["rounds"]
            for name, buckets in zip(self._rounds, map(Span._make, pairwise(rounds)), strict=True):
                with workspace.engine.progress.portion(buckets.size / rounds[-1]):
                    workspace.stage(name, partial(self._count_round, buckets, name), keep=False)
        if self.drawn:
            workspace.discard(f"{self.drawn.checkpoint}/{DRAWN}")
        workspace.stage(self._name(_COUNTED), self._finish, keep=False)
        workspace.discard(*self._files("offsets"))
        if self.base:
            workspace.stage(_IN_BASE, self._find_in_base, keep=False)

    def _table(self, n: int) -> NgramTable:
        if n == 1:
            return NgramTable(1, self._vocabulary_size)
        words = self._joined("words", n)
        return NgramTable(n, len(words), words, self._open(self._name(_COUNTED), "offsets", n))

    def _numbers(self, n: int, folder: Path) -> Rows:
        """For each of the corpus's n-grams, one more than its row of topic counts, or 0."""
        assert self.drawn
        segments = self._joined("segments", n)
        enough = Computed(partial(np.less_equal, self.drawn.min_segments), segments)
        return Marks.write(enough, folder / f"numbered-{n}.npy").numbered()

    def _find_in_base(self, folder: Path) -> None:
        """Move what was counted to the base's rows. An n-gram that the text lacks gets zeros."""
        engine, size = self.workspace.engine, self.base[0].size
        rows: Rows = self.base[0].all_words
        with engine.scratch() as scratch:
            for n, wanted in zip(self._orders, self.base[1:], strict=True):
                table, columns = self._table(n), {"counts": self._joined("counts", n)}
                if self.drawn:
                    columns["segments"] = self._joined("segments", n)
                    columns["numbers"] = self._numbers(n, scratch)
                sums = {folder / f"{name}-{n}.npy": column for name, column in columns.items()}
                keys = TranslatedKeys(table, rows, table.all_words, size).carrying(engine, sums)
                rows = out = DiskArray.temporary(scratch, integer_type(wanted.size), table.size)
                locate(engine, keys, wanted, size, out)

    def own_counts(self, n: int) -> Counts:
        """Of the corpus's own n-grams, whatever the base."""
        column = partial(self._open, self._name(_COUNTED)) if n == 1 else self._joined
        left_counts = column("left_counts", n) if n < self.corpus.order else None
        totals = None
        if n >= self.pruned_from:
            totals = Computed(_continued, column("counts", n - 1), column("words", n - 1))
        return Counts(self._table(n), column("counts", n), left_counts, totals)

    def counts(self) -> list[Counts]:
        """For each order. On top of a base there are no left counts."""
        if not self.base:
            return [self.own_counts(n) for n in (1, *self._orders)]
        return [
            Counts(table, self._open(_IN_BASE if n > 1 else _COUNTED, "counts", n), None)
            for n, table in enumerate(self.base, 1)
        ]

    def segments(self, n: int) -> Rows:
        """How many segments each n-gram is in, for an order of 2 or more."""
        return self._open(_IN_BASE, "segments", n) if self.base else self._joined("segments", n)

    def topic_counts(self, n: int, scratch: Path) -> TopicCounts:
        numbers = self._open(_IN_BASE, "numbers", n) if self.base else self._numbers(n, scratch)
        return TopicCounts(numbers, self._joined("shares", n), self._joined("totals", n))

    def discard_counts(self) -> None:
        """Free all but the segments and the topic counts."""
        self.workspace.discard(self._name(_COUNTED), *self._files("words", "counts", "left_counts"))

    def discard(self) -> None:
        self.workspace.discard(_IN_BASE, *self._rounds)
