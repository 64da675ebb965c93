"""`export_counts`: n-gram counts for SRILM and MITLM. data_specs/exports.md gives the format."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...engine import Engine, Job, Output, Resources, Workspace, copy_rows, ordered_map, take
from ...errors import LdangramError, check_choice
from ...jit import Array
from ...limits import COUNT_DIALECTS
from ...methods.kulhanek.training import discretise, inverse_shares
from ...methods.registry import method_of, up_to_date
from ...ngrams.formatting import Speller, count_lines
from ...ngrams.index import Counts, Index
from ...ngrams.model import StoredModel
from ...ngrams.tables import Layout, NgramTable, word_ids
from ...store import DiskArray, StrPath, open_store
from ...store.rows import Computed, Joined, Rows, Span, cut
from ...store.schema import Words
from ...text.input import COMPRESSION_SUFFIXES, COMPRESSOR_BYTES, open_compressed
from ...text.symbols import BEGIN, END
from ...text.vocabulary.runs import RunWriter, WordRuns, merge_runs
from ...text.wordlist import WordList

_OVERHEAD_PER_LINE = 56  # bytes that sorting takes for an n-gram, besides its text
_DECIMALS = 6
_MAX_TASK_BYTES = 32 << 20


def _batches(
    speller: Speller, tables: list[NgramTable], counts: Rows, skip_begin: bool, memory: int
) -> Iterator[tuple[Array, Array]]:
    """The last table's n-grams that occur, as words and rows, few enough to sort in `memory`."""
    for rows in cut(tables[-1].size, memory // (4 * _OVERHEAD_PER_LINE + 24 * len(tables))):
        occurs = counts.read(*rows) > 0
        if len(tables) == 1 and rows.start == BEGIN:
            occurs[BEGIN] = not skip_begin
        ids, numbers = word_ids(tables, rows)[occurs], np.flatnonzero(occurs) + rows.start
        costs = np.cumsum(2 * speller.lengths(ids) + _OVERHEAD_PER_LINE)
        edges = np.flatnonzero(np.diff(costs // (memory // 2))) + 1
        yield from zip(np.split(ids, edges), np.split(numbers, edges), strict=True)


def _sort_run(speller: Speller, batch: tuple[Array, Array]) -> tuple[WordList, Array]:
    ids, rows = batch
    spelled = speller.spell(ids)
    order = spelled.order(hashed=False)
    return spelled.select(order), rows[order]


def _sort_ngrams(
    engine: Engine, speller: Speller, counted: Sequence[Counts], skip_begin: bool, folder: Path
) -> WordRuns:
    """Spell out the n-grams that occur, sort them in runs, and merge the runs into `folder`.

    The result has the n-grams in byte order as its words, and their rows in the layout as values.
    """
    tables, threads = [order.table for order in counted], engine.tasks_at_once
    layout, memory = Layout.of_tables(tables), engine.budget.task_memory
    with engine.scratch() as scratch:
        runs = RunWriter(scratch)
        with engine.progress.meter("sorting", layout.rows) as advance:
            for n in layout.orders:
                batches = _batches(speller, tables[:n], counted[n - 1].counts, skip_begin, memory)
                for spelled, run_rows in ordered_map(partial(_sort_run, speller), batches, threads):
                    runs.add(spelled, run_rows + layout.starts[n - 1])
                    advance(spelled.size)
        return merge_runs(engine, runs.finish(), False, folder)


def _write(
    engine: Engine, ngrams: WordRuns, counts: Rows, decimals: int, mitlm: bool, path: Path
) -> None:
    """Write a line for each of `ngrams`, with its value of `counts`."""

    def lines(span: Span) -> bytes:
        return count_lines(ngrams.words.read(*span), counts.read(*span), decimals, mitlm)

    task_bytes = min(engine.budget.task_memory // 2, _MAX_TASK_BYTES)
    spans = list(ngrams.words.cut(Span(0, len(counts)), task_bytes))
    with open_compressed(path) as file:
        file.writelines(engine.map_here("writing", lines, spans))


def _topic_path(output: Path, topic: int) -> Path:
    """counts.txt.gz becomes counts.topic-3.txt.gz."""
    compression = output.suffix if output.suffix in COMPRESSION_SUFFIXES else ""
    plain = Path(output.name.removesuffix(compression))
    return output.with_name(f"{plain.stem}.topic-{topic}{plain.suffix}{compression}")


def export_counts(
    store: StrPath,
    output: StrPath,
    *,
    topic: int | None = None,
    fractional: bool = False,
    dialect: str = "srilm",
    resources: Resources | None = None,
    force: bool = False,
) -> list[Path]:
    """Write sorted n-gram counts, as SRILM and MITLM read them.

    Args:
        store: An index, for the corpus's counts, or a model's folder, for its topics' counts.
        output: The file to write. A suffix of .gz, .bz2, .xz or .zst compresses it.
        topic: Only this topic, counted from 0. By default each topic gets a file: counts.gz
            becomes counts.topic-0.gz, and so on.
        fractional: Write a topic's expected counts as they are, without discretising them.
        dialect: "srilm", or "mitlm" to leave out `<s>` and indent lines that start with #.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The paths of the files.

    Raises:
        LdangramError: The store has no such counts, or `output` is in the way.
    """
    check_choice("dialect", dialect, COUNT_DIALECTS)
    store, output = Path(store), Path(output)
    source, mitlm = open_store(store, "index", "model"), dialect == "mitlm"
    is_model = source.manifest.kind == "model"
    model = up_to_date(StoredModel.of(source), resources, output) if is_model else None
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
        outputs = {z: _topic_path(output, z) for z in range(model.topics)}

    origin = model or Index(source, source.order)
    counted = [Counts(table, origin.counts(table.order), None) for table in origin.tables]
    layout = Layout.of_tables(origin.tables)

    def build(workspace: Workspace) -> None:
        engine = workspace.engine
        with engine.scratch() as folder:
            ngrams = _sort_ngrams(engine, Speller(source), counted, mitlm, folder)
            counts = DiskArray.temporary(folder, np.float64, layout.rows)
            for z, path in zip(outputs, workspace.outputs, strict=False):  # A profile may follow.
                if model and model.topics > 1:
                    method_of(model).write_topic_counts(engine, model, z, counts)
                else:
                    copy_rows(engine, "reading counts", Joined([n.counts for n in counted]), counts)
                counts.write(BEGIN, counts.read(END, END + 1))  # There is a <s> for each </s>.
                with engine.scratch() as scratch:
                    ordered: Rows = take(engine, "ordering", counts, ngrams.values, scratch)
                    if model and model.topics > 1 and not fractional:
                        scale = inverse_shares(model.topic_tokens)[z]
                        ordered = Computed(partial(discretise, scale, np.array(True)), ordered)
                    _write(engine, ngrams, ordered, _DECIMALS * fractional, mitlm, path)

    reserve = COMPRESSOR_BYTES + source.bytes_in(Words)  # Words are looked up at random.
    targets = list(map(Output, outputs.values()))
    Job("export", build, [store], targets, reserve=reserve).run(resources, force)
    return list(outputs.values())
