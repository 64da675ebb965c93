"""Give a model of format version 1 or 2 today's arrays, without writing to it.

Those versions kept words, offsets, masses and backoffs in four arrays. For Kneser-Ney they serve as
they are, without hints. A backoff model's masses were signed, and become log10 probabilities.
`shrinkage` normalised every history by corrections, and now needs anchors and normalisers.
`store.migrations` knows how their manifests differ.
"""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..engine import Engine, Resources, copy_rows
from ..engine.jobs import scratch_for
from ..errors import log
from ..jit import Array
from ..ngrams.checks import Checker, check_successors
from ..ngrams.model import StoredModel
from ..ngrams.probabilities import levels_of, write_backoff_model
from ..ngrams.tables import Layout
from ..packed.model import PackedModel, check_rules
from ..packed.succinct import GROUP
from ..packed.writing import pack_baseline
from ..store import DiskArray, Npy, Root, Stage, Summary, integer_type
from ..store.fields import INT, Field
from ..store.marks import Marks
from ..store.migrations import posterior_sizes
from ..store.rows import Computed, Joined, Rows, Span, arange
from ..store.schema import Baseline, Posteriors
from .shrinkage.editing import anchor, pack


class _Ngrams(Stage):
    name = "ngrams"
    words = Npy(np.int32, "R")
    offsets = Npy(INT, "H+1")


class _Baseline(Stage):
    name = "baseline"
    masses = Npy(np.float32, "R")
    backoffs = Npy(np.float32, "H")


class _Rows(Stage):
    name = "rows"
    lean_rows = Npy(INT, "R")  # each n-gram's posterior: its own, or else a suffix's


class _Topics(Stage):
    name = "topics"
    leans = Npy(np.uint16, "L K")  # the posteriors


class _Packed(Stage):
    name = "packed"
    words = Npy(np.uint8, "*")  # bits, of the width that V − 1 needs
    offset_heads = Npy(np.uint32, "* 2")  # as they are today
    offsets = Npy(np.uint8, "*")
    unigrams = Npy(np.float32, "V")
    masses = Npy(np.uint8, "R")  # codes
    mass_book = Npy(np.float32, "O 256")
    backoffs = Npy(np.uint8, "H")
    backoff_book = Npy(np.float32, "O 256")


class _PackedTopics(Stage):
    name = "packed-topics"
    has_lean = Npy(np.uint32, "* 3")  # marks
    leans = Npy(np.uint8, "L K")  # square roots


class _Overlay(dict[str, DiskArray]):
    """Scratch files last as long as this does. A plain dict cannot be watched."""


def _open(model: StoredModel, field: Field[DiskArray]) -> DiskArray:
    model.check_layout(field, 1)
    return field.open(model)


def _read_bits(data: DiskArray, firsts: Array, widths: Array | int) -> Array:
    start = int(firsts[0] >> 3)
    window = data.read(start, int(firsts[-1] >> 3) + 8)
    eights = np.ndarray(max(len(window) - 7, 0), np.int64, window, strides=(1,))
    return eights[(firsts >> 3) - start] >> (firsts & 7) & ((1 << widths) - 1)


def _unpack_words(data: DiskArray, width: int, rows: Array) -> Array:
    return _read_bits(data, rows.astype(np.int64) * width, width)


def _unpack_offsets(heads: DiskArray, data: DiskArray, rows: Array) -> Array:
    first = int(rows[0]) // GROUP
    bases, before = heads.read(first, int(rows[-1]) // GROUP + 2).astype(np.int64).T
    groups = rows // GROUP - first
    widths = np.diff(before)[groups]
    return bases[groups] + _read_bits(data, before[groups] * GROUP + rows % GROUP * widths, widths)


def _decoded(layout: Layout, codes: DiskArray, books: DiskArray, orders: range) -> list[Rows]:
    return [Computed(books.read()[n - 1].take, layout.part(codes, n)) for n in orders]


def _unpack(engine: Engine, model: StoredModel, folder: Path) -> list[DiskArray]:
    """A packed file's words, offsets, masses and backoffs."""
    layout, width = model.layout, (model.sizes[0] - 1).bit_length()
    words, heads, offsets, unigrams, masses, mass_book, backoffs, backoff_book = (
        _open(model, field) for field in _Packed.fields()
    )
    bounds = Computed(partial(_unpack_offsets, heads, offsets), arange(layout.histories + 1))
    sources: list[tuple[np.dtype | str, Rows]] = [
        ("i4", Computed(partial(_unpack_words, words, width), arange(layout.rows))),
        (integer_type(layout.rows), bounds),
        ("f4", Joined([unigrams, *_decoded(layout, masses, mass_book, layout.orders[1:])])),
        ("f4", Joined(_decoded(layout, backoffs, backoff_book, layout.orders[:-1]))),
    ]
    arrays = [DiskArray.temporary(folder, kind, len(rows)) for kind, rows in sources]

    def unpack_all() -> bool:
        for (_, rows), out in zip(sources, arrays, strict=True):
            copy_rows(engine, "unpacking", rows, out, 96)
        return True

    check_rules(model, unpack_all)
    return arrays


def _as_baseline(model: StoredModel, arrays: Sequence[DiskArray]) -> dict[str, DiskArray]:
    """From the words, offsets, masses and backoffs."""
    fields = Baseline.words, Baseline.offsets, Baseline.values, Baseline.backoffs, Baseline.unigrams
    unigrams = arrays[2].view(0, model.sizes[0])
    return {field.section: array for field, array in zip(fields, [*arrays, unigrams], strict=True)}


@dataclass
class _Migration:
    engine: Engine
    model: StoredModel  # with all that has been worked out so far
    overlay: _Overlay
    summaries: dict[str, Summary]
    folder: Path

    def check_tables(self) -> None:
        """Damage would otherwise show as a failure in the middle of a join."""
        rules = Checker(self.engine)
        self.model.check_checksums(name for name in self.model.stamps if name.endswith(Npy.suffix))
        rules.within(Baseline.words.open(self.model), 0, self.model.sizes[0] - 1)
        for table in self.model.tables[1:]:
            check_successors(rules, table)

    def convert_masses(self, scratch: Path) -> None:
        """Rounding may have left a probability under 0, or in a packed file, far over 1."""
        model, folder = self.model, self.folder / Baseline.name
        folder.mkdir()
        signed = model.baseline._replace(interpolated=True)
        levels = levels_of(self.engine, signed, scratch)
        clip = partial(np.clip, a_min=0, a_max=np.inf if model.sections is None else 1)
        probabilities = [Computed(clip, level.probabilities) for level in levels]
        self.summaries[Baseline.name] = write_backoff_model(
            self.engine, [level.table for level in levels], probabilities, signed.backoffs, folder
        )
        self.overlay |= {part.section: part.open(Root(self.folder)) for part in Baseline.fields()}

    def _posteriors(self, folder: Path) -> tuple[DiskArray, list[Rows]]:
        """The table, and from order 2 up, which n-grams have a row of it."""
        model, layout = self.model, self.model.layout
        orders = layout.orders[1:]
        if model.sections is None:
            rows = _open(model, _Rows.lean_rows)
            starts = Layout.of(posterior_sizes(model.manifest.stages)).starts
            is_own = [partial(np.less_equal, start) for start in starts]
            flags: list[Rows] = [Computed(is_own[n - 1], layout.part(rows, n)) for n in orders]
            return _open(model, _Topics.leans), flags
        roots, groups = _open(model, _PackedTopics.leans), _open(model, _PackedTopics.has_lean)
        check_rules(model, lambda: len(groups) == layout.rows // GROUP + 1)
        table = Posteriors.posteriors.create(folder, len(roots), model.topics)
        copy_rows(self.engine, "unpacking", Computed(partial(np.square, dtype="u2"), roots), table)
        return table, [layout.part(Marks(groups, Span(0, layout.rows)), n) for n in orders]

    def add_normalisers(self) -> None:
        model, folder = self.model, self.folder / Posteriors.name
        folder.mkdir()
        self.summaries[Posteriors.name] = {"sizes": posterior_sizes(model.manifest.stages)}
        posteriors, flags = self._posteriors(folder)
        summary = anchor(self.engine, model.baseline, flags, posteriors, folder)
        self.summaries[Posteriors.name] = summary
        self.overlay[Posteriors.posteriors.section] = posteriors
        for field in (Posteriors.has_posterior, Posteriors.is_anchored, Posteriors.normalisers):
            self.overlay[field.section] = field.written(folder)

    def packed_again(self, has_posteriors: bool) -> StoredModel:
        """Kneser-Ney's numbers stay as they were, since each order's fit one book."""
        old = self.model.sections or {}
        sections = pack_baseline(self.engine, self.model, self.folder)
        if has_posteriors:
            sections |= pack(self.engine, self.model, self.folder)
        sections |= {name: old[name] for name in old if not name.startswith(("packed", "topics"))}
        self.overlay.clear()
        return PackedModel.of(replace(self.model, sections=sections))


def migrate(old: StoredModel, resources: Resources | None, near: Path | None) -> StoredModel:
    overlay, summaries = _Overlay(), dict[str, Summary]()
    model = StoredModel.of(replace(old, overlay=overlay, migrated=summaries))
    has_posteriors = old.method_name == "shrinkage" and old.topics > 1
    if old.sections is None:
        fields = _Ngrams.words, _Ngrams.offsets, _Baseline.masses, _Baseline.backoffs
        overlay |= _as_baseline(model, [_open(old, field) for field in fields])
        if old.interpolated and not has_posteriors:
            return model
    resources, stack = replace(resources or Resources(), client=None), ExitStack()
    weakref.finalize(overlay, stack.close)
    folder = stack.enter_context(scratch_for(resources, near))
    engine = Engine.start(resources)
    engine.scratch_root = folder
    log.info(f"converting {old.path}, which is of an earlier release; `upgrade` does so for good")
    if old.sections is not None:
        overlay |= _as_baseline(model, _unpack(engine, model, folder))
    work = _Migration(engine, model, overlay, summaries, folder)
    work.check_tables()
    if not old.interpolated:
        with engine.scratch() as scratch:
            work.convert_masses(scratch)
    if has_posteriors:
        work.add_normalisers()
    return model if old.sections is None else work.packed_again(has_posteriors)
