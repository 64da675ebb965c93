"""A stored model, as data_specs/model.md describes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..errors import LdangramError, log
from ..jit import Array, expect
from ..lazy import cached_property
from ..numeric import Column
from ..store import ChunkedArray, DiskArray, Manifest, Npy, Root, Stage, Store, Summary, open_store
from ..store.machine import available_cores, fits_in_memory, machine_limit, read_ahead
from ..store.rows import Span
from ..store.schema import LOG_ZERO, Baseline, Classes, Hints, Ngrams, Text, Topics
from ..text.symbols import UNKNOWN
from .lookup import MAX_LOG10, NO_HINTS, ROWS_PER_LINE, Trie
from .tables import Layout, NgramTable, Tables

# Compilers are outside the budget, so a small container gets only one.
_MEMORY_PER_COMPILER, _MAX_COMPILERS = 3 << 29, 4
SUM_TOLERANCE = 1e-5  # A base whose sums are further from 1 gets new backoffs.
_BLOCK_CELLS = 1 << 22
_MIN_LIVE_SHARE = 0.02  # of an even share of the tokens


def _compilers() -> int:
    return min(available_cores(), machine_limit() // _MEMORY_PER_COMPILER, _MAX_COMPILERS)


def expect_kernels(section: str) -> None:
    """If kernels must be compiled, spare cores start on this section of `jit/signatures.json`."""
    expect(section, _compilers)


def to_linear(interpolated: bool, stored: Array) -> Array:
    """Values or backoffs as float64, from the form in which they are stored."""
    values = stored.astype(np.float64)
    if interpolated:
        return values
    return np.exp(values.clip(-MAX_LOG10, MAX_LOG10) * np.log(10)) * ~(values <= LOG_ZERO)


def to_log10(values: Array) -> Array:
    """As a backoff model stores them."""
    with np.errstate(divide="ignore"):
        return np.log10(values).clip(LOG_ZERO, MAX_LOG10).astype(np.float32)


class BaselineArrays(NamedTuple):
    """A model's n-grams, and their numbers as they are stored, with an array for each order."""

    tables: Tables
    values: Sequence[DiskArray]
    backoffs: Sequence[DiskArray]  # none for the highest order
    interpolated: bool  # Values are masses. Otherwise they and the backoffs are ARPA's log10s.
    sum_error: float = 0.0  # how far from 1 a history's sum can be

    @classmethod
    def of(cls, tables: Tables, values: DiskArray, backoffs: DiskArray) -> Self:
        """Kneser-Ney's, from arrays with all orders end to end."""
        layout = Layout.of_tables(tables)
        of_histories = [layout.part(backoffs, n) for n in layout.orders[:-1]]
        return cls(tables, [layout.part(values, n) for n in layout.orders], of_histories, True)

    @classmethod
    def temporary(cls, tables: Tables, folder: Path, interpolated: bool = False) -> Self:
        """Arrays that are still to be filled."""
        values = [DiskArray.temporary(folder, np.float32, table.size) for table in tables]
        backoffs = [DiskArray.temporary(folder, np.float32, table.size) for table in tables[:-1]]
        return cls(tables, values, backoffs, interpolated)

    @classmethod
    def open(cls, model: Root, summary: Callable[[type[Stage]], Summary]) -> "BaselineArrays":
        """Of a model that may be unfinished. `summary` gives those of its stages."""
        tables, facts = Layout.of(summary(Ngrams)["sizes"]).tables(model), summary(Baseline)
        arrays = cls.of(tables, Baseline.values.open(model), Baseline.backoffs.open(model))
        interpolated, sum_error = bool(facts["discounts"]), facts.get("sum_error", 0.0)
        return arrays._replace(interpolated=interpolated, sum_error=sum_error)

    @property
    def layout(self) -> Layout:
        return Layout.of_tables(self.tables)

    def read_values(self, order: int, rows: Span) -> Array:
        """Masses, or else probabilities."""
        return to_linear(self.interpolated, self.values[order - 1].read(*rows))

    def read_backoffs(self, order: int, histories: Span) -> Array:
        """Of the histories of that order's n-grams, and never as logarithms."""
        if order == 1:
            return np.zeros(1)
        return to_linear(self.interpolated, self.backoffs[order - 2].read(*histories))


def live_topics(topic_tokens: Array) -> int:
    return int(np.count_nonzero(topic_tokens >= _MIN_LIVE_SHARE * topic_tokens.mean()))


@dataclass(frozen=True, kw_only=True)
class StoredModel(Store):
    """A model's n-grams and baseline. Its method's own arrays are for `methods` to read."""

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(**{part.name: getattr(store, part.name) for part in fields(Store)})

    @classmethod
    def open(cls, path: Path) -> Self:
        """As it is stored. Unless this release wrote it, use `methods.registry.open_model`."""
        return cls.of(open_store(path, "model"))

    @property
    def method_name(self) -> str:
        return self.manifest.settings["method"]

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.sizes)

    @property
    def tables(self) -> list[NgramTable]:
        return self.layout.tables(self)

    @property
    def topics(self) -> int:
        return self.manifest.settings["topics"]

    @cached_property
    def class_model(self) -> Self | None:
        """The n-gram model of its word classes, as a model whose words are those classes."""
        if not self.should_have(Classes):
            return None

        def within(named: Mapping[str, Any]) -> dict[str, Any]:
            parts = ((name.partition("/"), value) for name, value in named.items())
            return {rest: value for (stage, _, rest), value in parts if stage == Classes.name}

        stages = self.summary(Classes) | {Text.name: self.summary(Text)}
        order = len(stages[Ngrams.name]["sizes"])
        settings = {"method": self.method_name, "topics": 1, "order": order, "base": None}
        manifest = Manifest("model", settings, stages=stages, files=within(self.manifest.files))
        if self.sections is not None:
            return type(self)(self.path, sections=within(self.sections), manifest=manifest)
        return type(self)(self.path / Classes.name, within(self.stamps), manifest=manifest)

    def check_classes(self) -> None:
        """Kernels index by a word's class, and by that of `<unk>`, with no check of their own."""
        if self.class_model:
            of_words, _, normalisers = self.mapped(*Classes.fields())
            if of_words.min() < 0 or max(of_words.max(), UNKNOWN) >= len(normalisers):
                raise LdangramError(f"{self.path} has a word in no class; restore or rebuild it")

    @property
    def ngram_models(self) -> list[Self]:
        """Itself, and any model of its classes."""
        return [self, self.class_model] if self.class_model else [self]

    @property
    def topic_tokens(self) -> Array:
        """How many of the training tokens each topic accounts for."""
        every_token = [self.summary(Text).get("tokens", 1)]
        return np.array(self.summary(Topics).get("topic_tokens", every_token), float)

    @property
    def alpha(self) -> float:
        return float(self.summary(Topics).get("alpha", 1.0))

    @property
    def sum_error(self) -> float:
        return self.summary(Baseline).get("sum_error", 0.0)

    def warn_of_normalising(self, name: object) -> None:
        """For a job that works out new backoffs, and so makes every history sum to one."""
        if self.sum_error > SUM_TOLERANCE:
            log.warning(f"the sums of {name} are up to {self.sum_error:.2g} from 1; normalising")

    @property
    def interpolated(self) -> bool:
        """Whether the baseline is our own Kneser-Ney, and not a backoff model."""
        return bool(self.summary(Baseline)["discounts"])

    @property
    def baseline(self) -> BaselineArrays:
        return BaselineArrays.open(self, self.summary)

    @property
    def has_counts(self) -> bool:
        return self.has(Ngrams.counts.at(1))

    @property
    def has_own_counts(self) -> bool:
        """Whether they are of the baseline's text. On top of a base, they are the documents'."""
        return self.has_counts and self.manifest.settings["base"] is None

    def check_own_counts(self, need: str) -> None:
        self.check_is_folder()
        if not self.has_own_counts:
            raise LdangramError(f"{self.path} lacks its text's counts, so there can be no {need}")

    @cached_property
    def wants_huge_pages(self) -> bool:
        return fits_in_memory(sum(facts["bytes"] for facts in self.manifest.files.values()))

    def read_ahead(self) -> None:
        """Read the arrays that scoring maps. A packed file was read as it opened."""
        for name in self.manifest.files if self.path.is_dir() else ():
            if name.endswith(Npy.suffix):
                read_ahead(self.path / name, self.wants_huge_pages)

    def trie(self) -> Trie:
        columns = Baseline.words, Baseline.values, Baseline.offsets, Baseline.backoffs
        words, values, offsets, backoffs = (
            Column(self.mapped(field)[0], field.open(self).stride) for field in columns
        )
        (unigrams,) = self.mapped(Baseline.unigrams)
        (hints,) = self.mapped(Hints.lines) if self.should_have(Hints) else [NO_HINTS]
        if 0 < len(hints) * ROWS_PER_LINE < self.layout.rows:
            raise LdangramError(f"{self.path} has too few hints; restore or rebuild it")
        # An imported model may pass 1, and then scores as it does in KenLM.
        ceiling = 1.0 if self.interpolated else np.inf
        return Trie(words, values, offsets, backoffs, hints, unigrams, self.interpolated, ceiling)

    def counts(self, order: int) -> ChunkedArray:
        self.check_is_folder()
        return Ngrams.counts.at(order).open(self)

    def in_blocks(self, rows: Array) -> Iterator[Array]:
        """Cut ascending `rows` so that K numbers for all that a part spans are few enough."""
        blocks = rows // max(1, _BLOCK_CELLS // self.topics)
        return filter(len, np.split(rows, np.flatnonzero(np.diff(blocks)) + 1))

    def check_topic(self, topic: int) -> None:
        if not 0 <= topic < self.topics:
            raise LdangramError(
                f"{self.path} has no topic {topic}; choose from 0 to {self.topics - 1}"
            )
