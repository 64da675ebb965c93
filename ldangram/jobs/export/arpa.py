"""`export_arpa`: the baseline, one topic, or the topics adapted to a text."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...arpa.writing import Pruning, to_backoff, write_arpa
from ...engine import Engine, Job, Output, Resources, Workspace
from ...errors import LdangramError
from ...jit import Array
from ...methods.columns import only
from ...methods.registry import method_of, topic_tables
from ...methods.terms import Terms
from ...ngrams.lookup import follow, search
from ...ngrams.model import StoredModel
from ...ngrams.tables import NgramTable
from ...numeric import group
from ...scoring.adaptation import Adaptation
from ...scoring.batches import THREAD_BYTES, read_batches
from ...scoring.encoder import Encoder
from ...scoring.gates import Rates, mix_topics
from ...store import DiskArray
from ...store.rows import cut
from ...store.schema import LEAN_SCALE, LeanRows, Leans, Words
from ...text.input import COMPRESSOR_BYTES, Reader, open_compressed
from ...text.options import TextInput, TextOptions
from ...text.symbols import END
from ...text.tokenize import Tokenizer

log = logging.getLogger("ldangram")

_KENLM_MAX_ORDER = 6
_TOKENS_PER_SUM = 256


def _prunings(model: StoredModel, thresholds: Sequence[int]) -> list[Pruning]:
    order = model.layout.order
    if len(thresholds) > order:
        raise LdangramError(f"`prune` takes at most {order} counts, one for each order")
    if thresholds[0] != 0:
        raise LdangramError("`prune` must start with 0; to drop words, train with `min_count`")
    if sorted(thresholds) != list(thresholds):
        raise LdangramError("`prune` counts must not fall, or n-grams would lose their histories")
    padded = [*thresholds, *[thresholds[-1]] * order]
    if any(thresholds):
        model.check_own_counts("`prune`; use ldangram prune")
    return [
        Pruning(model.counts(n) if padded[n - 1] else None, padded[n - 1])
        for n in model.layout.orders
    ]


def export_arpa(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    topic: int | None = None,
    adapt_to: TextInput | None = None,
    prune: Sequence[int] = (0,),
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Write an ARPA file: of Kneser-Ney, of one topic, or of the topics adapted to a text.

    Args:
        model: A model's folder.
        output: The file to write. A suffix of .gz, .bz2, .xz or .zst compresses it.
        topic: Write this topic's model, counted from 0.
        adapt_to: In place of `topic`, write the mixture of topics that suits this text.
        prune: For each order, drop n-grams seen this often or less. The last count repeats.
        options: How to read `adapt_to`.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`.

    Raises:
        LdangramError: The model cannot give what is asked, or `output` is in the way.
    """
    model, output = Path(model), Path(output)
    stored = StoredModel.open(model)
    prunings = _prunings(stored, prune)
    if topic is not None:
        stored.check_topic(topic)
    if adapt_to is not None and topic is not None:
        raise LdangramError("give `topic` or `adapt_to`, and not both")
    if adapt_to is not None:
        method_of(stored).check_mixable()
    reader = None if adapt_to is None else Reader(adapt_to, options, Tokenizer.of(stored))
    if stored.layout.order == 1:
        log.warning("this is a model of order 1, which KenLM does not load")
    if stored.order > _KENLM_MAX_ORDER:
        log.warning(
            f"stock KenLM loads no order above {_KENLM_MAX_ORDER}; "
            f"build it with -DKENLM_MAX_ORDER={stored.order}"
        )

    def build(workspace: Workspace) -> None:
        engine = workspace.engine
        weights = None if topic is None else only(topic, stored.topics)
        if reader and stored.topics > 1:
            weights = adapted_weights(engine, stored, reader)
        with engine.scratch() as folder, open_compressed(workspace.outputs[0]) as file:
            weighted = method_of(stored).weighted(engine, stored, weights, folder)
            orders = to_backoff(engine, stored, weighted, prunings, folder)
            write_arpa(engine, stored, orders, prunings, file)

    Job(
        "export",
        build,
        [model, *(reader.inputs if reader else ())],
        [Output(output)],
        task_needs=THREAD_BYTES if reader else 0,
        reserve=COMPRESSOR_BYTES + stored.bytes_in(Words),  # Words are looked up at random.
    ).run(resources, force)
    return output


def _search_by_blocks(engine: Engine, table: NgramTable, tokens: Array, histories: Array) -> Array:
    """Each token's row after its history, or -1. Rows are counted within their own orders."""
    found = np.full(len(tokens), -1)
    for block in table.blocks(engine, 128):
        wanted = np.flatnonzero(
            (histories >= block.histories.start) & (histories < block.histories.stop)
        )
        if len(wanted):
            offsets = table.bounds(block.histories).clip(*block.rows) - block.rows.start
            rows = histories[wanted] - block.histories.start
            spare = np.empty((2, len(rows)), np.int64)
            search(table.words(block.rows), offsets, tokens[wanted], rows, spare)
            found[wanted[rows >= 0]] = rows[rows >= 0] + block.rows.start
    return found


def _read_rows(engine: Engine, table: DiskArray, rows: Array) -> Array:
    wanted, local = group(rows)
    values = np.empty((len(wanted), *table.row_shape), table.dtype)
    for span in engine.spans(len(table), 4 * table.row_bytes):
        first, last = wanted.searchsorted(span)
        if first < last:
            values[first:last] = table.read(*span)[wanted[first:last] - span.start]
    return values[local]


def _longest_ngrams(engine: Engine, model: StoredModel, tokens: Array) -> Array:
    """For each token but the first, the model's row for the longest n-gram that ends there."""
    rows = tokens.astype(np.int64)
    longest, histories = rows.copy(), np.empty_like(rows)
    for table in model.tables[1:]:
        follow(tokens, rows, table.order - 1, -1, histories)
        rows = _search_by_blocks(engine, table, tokens, histories)
        np.add(rows, model.layout.starts[table.order - 1], out=longest, where=rows >= 0)
    return longest[1:]


def _joints(engine: Engine, model: StoredModel, reader: Reader) -> Iterator[tuple[Array, Array]]:
    """π(z | h w) for runs of tokens, and where documents end in them."""
    encoder = Encoder(model)
    before = np.array([END], np.int32)
    for batch in read_batches(reader, encoder, model.topics, 1, engine.progress):
        for start, stop in cut(len(batch.numbers), engine.budget.rows(16 * model.topics + 256)):
            tokens = np.concatenate((before, batch.tokens.ids[start:stop]))
            longest = _longest_ngrams(engine, model, tokens)[len(before) - 1 :]
            before = tokens[-model.layout.order :]
            lean_rows = _read_rows(engine, LeanRows.lean_rows.open(model), longest)
            leans = _read_rows(engine, Leans.leans.open(model), lean_rows)
            ends = batch.ends[(batch.ends >= start) & (batch.ends <= stop)]
            yield np.multiply(leans, 1 / LEAN_SCALE, dtype=np.float32), np.unique(ends) - start


def adapted_weights(engine: Engine, model: StoredModel, reader: Reader) -> Array:
    """u_z, from the first rate's q summed over all of the text with no decay."""
    scale, rate = topic_tables(model).scale, Adaptation.of(model).rates[:1]
    rates, total = Rates.of(scale, rate), np.zeros(model.topics)
    g, part = np.zeros((1, len(rates.scale)), np.float32), np.zeros_like(rates.scale)
    terms, unused = (
        Terms.allocate(_TOKENS_PER_SUM, model.topics, 1),
        np.empty((2, _TOKENS_PER_SUM), "f4"),
    )
    for joint, ends in _joints(engine, model, reader):
        for number, document in enumerate(np.split(joint, ends)):
            g *= number == 0
            for start, stop in cut(len(document), _TOKENS_PER_SUM):
                terms.joint[: stop - start, : model.topics], part[:] = document[start:stop], 0
                mix_topics(rates, terms, stop - start, True, g, part, unused)  # q needs no norm.
                total += part[: model.topics]
    if not total.any():
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    return total * scale + rate[0, 0]
