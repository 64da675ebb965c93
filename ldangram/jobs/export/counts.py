"""`export_counts`: n-gram counts for SRILM and MITLM. data_specs/exports.md gives the format."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ...engine import Engine, Job, Output, Resources, Workspace, copy_rows, ordered_map, take
from ...errors import LdangramError
from ...jit import Array
from ...methods.kulhanek.training import discretise, inverse_shares
from ...methods.registry import method_of
from ...ngrams.formatting import Speller, count_lines
from ...ngrams.index import Index
from ...ngrams.model import StoredModel
from ...ngrams.tables import Layout, NgramTable, word_ids
from ...store import ArrayWriter, DiskArray, open_store
from ...store.rows import Rows, Span, cut
from ...store.schema import Words
from ...text.input import COMPRESSION_SUFFIXES, COMPRESSOR_BYTES, open_compressed
from ...text.symbols import BEGIN, END
from ...text.vocabulary.runs import StoredWords, WordRuns, WordWriter, merge_runs
from ...text.wordlist import WordList

_BYTES_BESIDE_A_LINE = 56
_DECIMALS = 6
_MAX_TASK_BYTES = 32 << 20


class SortedNgrams(NamedTuple):
    """Every n-gram as text, in byte order, and its row in the layout."""

    text: StoredWords
    rows: DiskArray


def _batches(
    speller: Speller, tables: list[NgramTable], counts: Rows, skip_begin: bool, memory: int
) -> Iterator[tuple[Array, Array]]:
    """The last table's n-grams that occur, as words and rows, few enough to sort in `memory`."""
    for rows in cut(tables[-1].size, memory // (4 * _BYTES_BESIDE_A_LINE + 24 * len(tables))):
        occurs = counts.read(*rows) > 0
        if len(tables) == 1 and rows.start == BEGIN:
            occurs[BEGIN] = not skip_begin
        ids, numbers = word_ids(tables, rows)[occurs], np.flatnonzero(occurs) + rows.start
        costs = np.cumsum(2 * speller.lengths(ids) + _BYTES_BESIDE_A_LINE)
        edges = np.flatnonzero(np.diff(costs // (memory // 2))) + 1
        yield from zip(np.split(ids, edges), np.split(numbers, edges), strict=True)


def _sort_run(speller: Speller, batch: tuple[Array, Array]) -> tuple[WordList, Array]:
    ids, rows = batch
    spelled = speller.spell(ids)
    order = spelled.order(hashed=False)
    return spelled.select(order), rows[order]


def sort_ngrams(
    engine: Engine,
    speller: Speller,
    tables: list[NgramTable],
    counts: Sequence[Rows],
    skip_begin: bool,
    folder: Path,
) -> SortedNgrams:
    layout, threads = Layout.of_tables(tables), engine.tasks_at_once
    with engine.scratch() as scratch:
        text, rows, runs = WordWriter(scratch), ArrayWriter(scratch / "rows.npy", np.int64), []
        with engine.progress.meter("sorting", layout.rows, "n-grams") as advance:
            for n in layout.orders:
                batches = _batches(
                    speller, tables[:n], counts[n - 1], skip_begin, engine.budget.task_memory
                )
                for spelled, run_rows in ordered_map(partial(_sort_run, speller), batches, threads):
                    runs.append(text.append(spelled))
                    rows.append(run_rows + layout.starts[n - 1])
                    advance(spelled.size)
        merged = merge_runs(engine, WordRuns(text.finish(), rows.finish(), runs), False, folder)
    return SortedNgrams(merged.words, merged.values)


def _write(
    engine: Engine,
    ngrams: SortedNgrams,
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
                Span(0, len(ordered)), min(engine.budget.task_memory // 2, _MAX_TASK_BYTES)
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
    source, mitlm = open_store(store, "index", "model"), dialect == "mitlm"
    orders = range(1, source.order + 1)
    model = StoredModel.of(source) if source.manifest.kind == "model" else None
    if model is None and (topic is not None or fractional):
        raise LdangramError(
            f"{store} is an index and has no topics; `topic` and `fractional` need a model"
        )
    if model:
        model.check_own_counts("export counts; index a text")
    if fractional and mitlm:
        raise LdangramError(
            "MITLM truncates fractions; leave out `fractional` or `dialect='mitlm'`"
        )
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
                method_of(model).write_topic_counts(engine, model, z, counts)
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
