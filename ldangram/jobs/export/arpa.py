"""`export_arpa`: the baseline, one topic, or the topics adapted to a text.

The topic weights that suit a text are found by reading the model in order, within the budget.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from ...arpa.writing import Pruning, to_backoff, write_arpa
from ...engine import Engine, Job, Output, Resources, Workspace
from ...errors import LdangramError
from ...jit import Array
from ...methods.columns import only
from ...methods.registry import method_of, open_folder
from ...methods.shrinkage.scoring import POSTERIOR, PosteriorTables
from ...methods.shrinkage.selection import marks_of
from ...methods.terms import Terms
from ...ngrams.keys import all_suffixes
from ...ngrams.lookup import Found, follow
from ...ngrams.model import StoredModel
from ...ngrams.tables import NgramTable
from ...numeric import group
from ...scoring.adaptation import Adaptation
from ...scoring.batches import THREAD_BYTES, read_batches
from ...scoring.encoder import Encoder
from ...scoring.gates import Rates, mix_topics
from ...store import DiskArray
from ...store.marks import Marks
from ...store.rows import cut
from ...store.schema import Posteriors, Words
from ...text.input import COMPRESSOR_BYTES, Reader, open_compressed
from ...text.options import TextInput, TextOptions
from ...text.symbols import END
from ...text.tokenize import Tokenizer

log = logging.getLogger("ldangram")

_KENLM_MAX_ORDER = 6
_TOKENS_PER_SUM = 256  # float32 holds their topics' totals well enough


def _find_posteriors(
    engine: Engine, table: NgramTable, marks: Marks, keys: Array, words: int, posteriors: Array
) -> Array:
    """The row for each of `keys`, or -1. Where that has a posterior, it goes in `posteriors`."""
    found = np.full(len(keys), -1)
    for block in table.blocks(engine, 128):
        wanted = np.flatnonzero(
            (keys >= block.histories.start * words) & (keys < block.histories.stop * words)
        )
        if len(wanted):
            stored, flags = table.keys(block, words), marks.read(*block.rows)
            places = stored.searchsorted(keys[wanted]).clip(max=len(stored) - 1)
            is_found = stored[places] == keys[wanted]
            wanted, places = wanted[is_found], places[is_found]
            found[wanted] = places + block.rows.start
            numbers = marks.numbers(*block.rows).start + np.cumsum(flags) - 1
            posteriors[wanted[flags[places]]] = numbers[places[flags[places]]]
    return found


def _posterior_rows(engine: Engine, model: StoredModel, tokens: Array) -> Array:
    """For each token, that of the longest n-gram that ends there and has one."""
    rows, words = tokens.astype(np.int64), model.sizes[0]
    has_posterior, _ = marks_of(model, model.layout)
    posteriors, histories = rows.copy(), np.empty_like(rows)
    for table in model.tables[1:]:
        follow(tokens, rows, table.order - 1, -1, histories)
        marks = model.layout.part(has_posterior, table.order)
        rows = _find_posteriors(engine, table, marks, histories * words + tokens, words, posteriors)
    return posteriors


def _read_rows(engine: Engine, table: DiskArray, rows: Array) -> Array:
    wanted, local = group(rows)
    values = np.empty((len(wanted), *table.row_shape), table.dtype)
    for span in engine.spans(len(table), 4 * table.row_bytes):
        first, last = wanted.searchsorted(span)
        if first < last:
            values[first:last] = table.read(*span)[wanted[first:last] - span.start]
    return values[local]


def _posteriors(
    engine: Engine, model: StoredModel, reader: Reader
) -> Iterator[tuple[Array, Array]]:
    """π(z | h w) for runs of tokens, and where documents end in them."""
    before = np.array([END], np.int32)
    for batch in read_batches(reader, Encoder(model), model.topics, 1, engine.progress):
        for start, stop in cut(len(batch.numbers), engine.budget.rows(16 * model.topics + 256)):
            tokens = np.concatenate((before, batch.tokens.ids[start:stop]))
            rows = _posterior_rows(engine, model, tokens)[len(before) :]
            before = tokens[-model.layout.order :]
            ends = batch.ends[(batch.ends >= start) & (batch.ends <= stop)]
            posteriors = _read_rows(engine, Posteriors.posteriors.open(model), rows)
            yield posteriors, np.unique(ends) - start


def _adapted_weights(engine: Engine, model: StoredModel, reader: Reader) -> Array:
    """u_z, from the first rate's q summed over all of the text with no decay."""
    tables, rate = PosteriorTables.of(model), Adaptation.of(model).rates[:1]
    rates, total = Rates.of(tables.scale, rate), np.zeros(model.topics)
    u, part = np.full((1, len(rates.scale)), rates.priors[0]), np.zeros_like(rates.scale)
    # q needs neither the n-grams nor the right normaliser, and the predictions go unused.
    found, terms = Found.allocate(1, 1), Terms.allocate(_TOKENS_PER_SUM, model.topics)
    terms.rows[POSTERIOR] = np.arange(_TOKENS_PER_SUM)
    unused = np.empty((1, 2, _TOKENS_PER_SUM), "f4")
    for posteriors, ends in _posteriors(engine, model, reader):
        for number, document in enumerate(np.split(posteriors, ends)):
            if number:
                u[:] = rates.priors[0]
            for start, stop in cut(len(document), _TOKENS_PER_SUM):
                in_hand, part[:] = tables._replace(posteriors=document[start:stop]), 0
                mix_topics(
                    rates, in_hand, found, None, None, terms, stop - start, True, u, part, unused
                )
                total += part[: model.topics]
    if not total.any():
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")
    return total * tables.scale + rate[0, 0]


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
    stored = open_folder(model, resources, output)
    method, prunings = method_of(stored), _prunings(stored, list(prune) or [0])
    if topic is not None:
        stored.check_topic(topic)
    if adapt_to is not None and topic is not None:
        raise LdangramError("give `topic` or `adapt_to`, and not both")
    if adapt_to is not None:
        method.check_mixable()
    reader = None if adapt_to is None else Reader(adapt_to, options, Tokenizer.of(stored))
    if stored.class_model:
        log.warning("ARPA cannot hold word classes, so this leaves them out; pack keeps them")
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
            weights = _adapted_weights(engine, stored, reader)
        with engine.scratch() as folder, open_compressed(workspace.outputs[0]) as file:
            baseline = stored.baseline
            suffixes = cache(partial(all_suffixes, engine, stored.tables, folder))
            if weights is not None:
                baseline = method.weighted(engine, stored, suffixes(), weights, folder)
            orders = to_backoff(engine, stored.tables, suffixes, baseline, prunings, folder)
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
