"""Write n-gram counts for SRILM and MITLM. data_specs/exports.md gives the format."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..engine.engine import Engine, Span
from ..engine.exchange import copy_rows, take
from ..engine.executors import ordered_map
from ..engine.jobs import Job
from ..engine.publishing import Output
from ..engine.resources import Resources
from ..engine.rows import Rows
from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..ngrams.layout import Layout
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.finished import open_store
from ..store.schema import Words
from ..text.compression import COMPRESSOR_BYTES, SUFFIXES, open_compressed
from ..text.symbols import BEGIN, END
from ..training.kulhanek import discretise, inverse_shares
from .lines import Speller, count_lines
from .sorting import Sorted, sort_ngrams

_DECIMALS = 6
_MOST_TASK_BYTES = 32 << 20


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
    compression = output.suffix if output.suffix in SUFFIXES else ""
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
    source, mitlm = open_store(store, "index", "model"), dialect == "mitlm"
    orders = range(1, source.order + 1)
    model = StoredModel.of(source) if source.manifest.kind == "model" else None
    if model is None and (topic is not None or fractional):
        raise LdangramError(
            f"{store} is an index and has no topics; --topic and --fractional need a model"
        )
    if model:
        model.check_own_counts("export counts; index a text")
    if fractional and mitlm:
        raise LdangramError("MITLM truncates fractions; leave out --fractional or --dialect mitlm")
    outputs = {topic or 0: output}
    if model and topic is not None:
        model.check_topic(topic)
    elif model and model.topics > 1:
        outputs = {z: topic_path(output, z) for z in range(model.topics)}

    index = Index(source, len(orders))
    tables = (model or index).tables
    corpus_counts: list[Rows] = [model.counts(n) if model else index.counts(n) for n in orders]
    layout = Layout.of_tables(tables)

    def write_all(engine: Engine, paths: Sequence[Path], folder: Path) -> None:
        ngrams = sort_ngrams(engine, Speller(source), tables, corpus_counts, mitlm, folder)
        counts = DiskArray.create(folder / "counts.npy", np.float64, layout.rows)
        for z, path in zip(outputs, paths, strict=True):
            inverse_share = None
            if model and model.topics > 1:
                model.method.write_topic_counts(engine, model, z, counts)
                inverse_share = None if fractional else inverse_shares(model.topic_tokens)[z]
            else:
                for n in orders:
                    copy_rows(
                        engine, "reading counts", corpus_counts[n - 1], layout.part(counts, n)
                    )
            with open_compressed(path) as file:
                _write(engine, ngrams, counts, inverse_share, fractional, mitlm, file)

    def build(workspace: Workspace) -> None:
        with workspace.engine.scratch() as folder:
            write_all(workspace.engine, workspace.outputs[: len(outputs)], folder)

    reserve = COMPRESSOR_BYTES + source.bytes_in(Words)  # Words are looked up at random.
    targets = list(map(Output, outputs.values()))
    Job("export", build, [store], targets, reserve=reserve).run(resources, force)
