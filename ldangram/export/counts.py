"""Write n-gram counts for SRILM and MITLM. data_specs/exports.md gives the format."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..engine.engine import Engine, Rows, Span
from ..engine.exchange import copy_rows, take
from ..engine.executors import ordered_map
from ..engine.progress import Progress
from ..engine.resources import Resources
from ..errors import LdangramError
from ..ngrams.index import Index
from ..ngrams.layout import Layout
from ..numeric.jit import Array
from ..scoring.stored import StoredModel
from ..store.arrays import DiskArray
from ..store.manifest import open_store
from ..text.inputs import COMPRESSION_SUFFIXES
from ..text.symbols import BEGIN, END
from ..training.kulhanek import discretise, inverse_shares
from .columns import only, weigh, weighted_leans
from .job import export_engine
from .lines import Speller, count_lines
from .output import Output, open_compressed
from .sorting import Sorted, sort_ngrams

_DECIMALS = 6
_MOST_TASK_BYTES = 32 << 20


@dataclass(frozen=True)
class _Product:
    left: Rows
    right: Rows

    def __len__(self) -> int:
        return len(self.left)

    def read(self, start: int, stop: int) -> Array:
        return self.left.read(start, stop) * self.right.read(start, stop)


def _fill_topic_counts(engine: Engine, model: StoredModel, topic: int, out: DiskArray) -> None:
    layout, weights = model.layout, only(topic, model.topics)
    if model.has_topic_models:
        for order in layout.orders:
            weigh(engine, model.expected(order), weights, layout.part(out, order))
        return
    with engine.scratch() as scratch:
        shares = weighted_leans(engine, model, weights, scratch / "shares.npy")
        for order in layout.orders:
            expected = _Product(model.counts(order), layout.part(shares, order))
            copy_rows(engine, "weighing topics", expected, layout.part(out, order), 16)


def _write(
    engine: Engine,
    ngrams: Sorted,
    counts: DiskArray,
    inverse_share: Array | None,
    fractional: bool,
    mitlm: bool,
    file: BinaryIO,
) -> None:
    """`counts` is in the layout's order. Given `inverse_share`, they are discretised."""
    counts.write(BEGIN, counts.read(END, END + 1))  # Every sentence has one of each.
    with engine.scratch() as scratch:
        ordered = DiskArray.create(scratch / "ordered.npy", np.float64, len(ngrams.rows))
        take(engine, "ordering counts", counts, ngrams.rows, ordered)

        def lines(span: Span) -> bytes:
            values = ordered.read(*span)
            if inverse_share is not None:
                values = discretise(values, inverse_share, np.array(True))
            return count_lines(ngrams.text.read(*span), values, _DECIMALS * fractional, mitlm)

        spans = list(
            ngrams.text.cut(
                Span(0, len(ordered)), min(engine.budget.slot_bytes // 2, _MOST_TASK_BYTES)
            )
        )
        with engine.progress.meter("writing", len(ordered), "n-grams") as advance:
            for span, text in zip(
                spans, ordered_map(lines, spans, engine.tasks_at_once), strict=True
            ):
                file.write(text)
                advance(span.size)


def topic_path(output: Path, topic: int) -> Path:
    """counts.txt.gz becomes counts.topic-3.txt.gz."""
    compression = output.suffix if output.suffix in COMPRESSION_SUFFIXES else ""
    plain = Path(output.name.removesuffix(compression))
    return output.with_name(f"{plain.stem}.topic-{topic}{plain.suffix}{compression}")


def export_counts(
    store: Path,
    output: Path,
    *,
    topic: int | None = None,
    fractional: bool = False,
    dialect: str = "srilm",
    resources: Resources | None = None,
    force: bool = False,
) -> None:
    manifest, mitlm = open_store(store, "index", "model"), dialect == "mitlm"
    orders = range(1, manifest.settings["order"] + 1)
    model = StoredModel(store, manifest) if manifest.kind == "model" else None
    if model is None and (topic is not None or fractional):
        raise LdangramError(
            f"{store} is an index and has no topics; --topic and --fractional need a model"
        )
    if fractional and mitlm:
        raise LdangramError("MITLM truncates fractions; leave out --fractional or --dialect mitlm")
    outputs = {topic or 0: output}
    if model and topic is not None:
        model.check_topic(topic)
    elif model and model.topics > 1:
        outputs = {z: topic_path(output, z) for z in range(model.topics)}
    resources = resources or Resources()
    progress = Progress(resources.progress)
    targets = {z: Output(path, force, store, (), progress) for z, path in outputs.items()}

    index = Index(store, len(orders))
    tables = model.layout.tables(store) if model else index.tables
    corpus_counts: list[Rows] = [model.counts(n) if model else index.counts(n) for n in orders]
    layout = Layout.of([table.size for table in tables])
    with (
        export_engine(store, output, resources) as engine,
        engine.scratch() as folder,
        ExitStack() as unfinished,
    ):
        ngrams = sort_ngrams(
            engine, Speller(store / "vocabulary"), tables, corpus_counts, mitlm, folder
        )
        counts = DiskArray.create(folder / "counts.npy", np.float64, layout.rows)
        for z, target in targets.items():
            inverse_share = None
            if model and model.topics > 1:
                _fill_topic_counts(engine, model, z, counts)
                inverse_share = None if fractional else inverse_shares(model.topic_tokens)[z]
            else:
                for n in orders:
                    copy_rows(
                        engine, "reading counts", corpus_counts[n - 1], layout.part(counts, n)
                    )
            with open_compressed(unfinished.enter_context(target.writing())) as file:
                _write(engine, ngrams, counts, inverse_share, fractional, mitlm, file)
