"""Write a model as an ARPA file. data_specs/exports.md gives the format."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..engine.engine import Engine, Span, cut
from ..engine.executors import ordered_map
from ..engine.jobs import Job
from ..engine.publishing import Output
from ..engine.resources import Resources
from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..model.columns import only
from ..model.stored import StoredModel
from ..ngrams.tables import Table, word_ids
from ..scoring.batches import THREAD_BYTES
from ..store.schema import Words
from ..text.compression import COMPRESSOR_BYTES, open_compressed
from ..text.options import TextOptions
from ..text.reader import Reader
from ..text.symbols import END
from ..text.tokenizer import Tokenizer
from .adaptation import adapted_weights
from .backoff import Order, Pruning, to_backoff
from .lines import NUMBER_BYTES, Speller, arpa_lines

log = logging.getLogger("ldangram")

_KENLM_MAX_ORDER = 6
_MOST_LINES_TO_A_TASK = 1 << 17
_SMALLEST_PROBABILITY = 1e-99  # the usual stand-in for that of <s>


def _prunings(model: StoredModel, thresholds: Sequence[int]) -> list[Pruning]:
    order = model.layout.order
    if len(thresholds) > order:
        raise LdangramError(f"--prune takes at most {order} counts, one for each order")
    if thresholds[0] != 0:
        raise LdangramError("--prune must start with 0; to drop words, train with --min-count")
    if sorted(thresholds) != list(thresholds):
        raise LdangramError("--prune counts must not fall, or n-grams would lose their histories")
    padded = [*thresholds, *[thresholds[-1]] * order]
    if any(thresholds):
        model.check_own_counts("--prune; use ldangram prune")
    return [
        Pruning(model.counts(n) if padded[n - 1] else None, padded[n - 1])
        for n in model.layout.orders
    ]


def _lines(
    speller: Speller, tables: list[Table], orders: list[Order], pruning: Pruning, rows: Span
) -> bytes:
    table = tables[-1]
    own, block, kept = orders[table.order - 1], table.block(rows), pruning.keeps(rows)
    probabilities = (
        own.values.read(*rows)[:, 1] / own.norms.read(*block.histories)[table.owners(block)]
    )
    # Never 0 either, which would print without its sign.
    log10 = np.minimum(np.log10(np.maximum(probabilities[kept], _SMALLEST_PROBABILITY)), -1e-12)
    ids = word_ids(tables, rows)[kept]
    backoffs = np.full(len(ids), np.nan, np.float32)
    if table.order < len(orders):
        # Nothing follows </s>, and MITLM aborts if it has a backoff.
        stored = orders[table.order].backoffs.read(*rows)[kept]
        np.copyto(backoffs, stored, where=ids[:, -1] != END)
    return arpa_lines(speller.spell(ids), log10, backoffs)


def _write(
    engine: Engine, model: StoredModel, orders: list[Order], prunings: list[Pruning], file: BinaryIO
) -> None:
    speller, tables = Speller(model), model.tables
    file.write(b"\\data\\\n")
    for n, order in enumerate(orders, 1):
        file.write(b"ngram %d=%d\n" % (n, order.kept))
    with engine.progress.meter("writing", model.layout.rows, "n-grams") as advance:
        for n, table in enumerate(tables, 1):
            file.write(b"\n\\%d-grams:\n" % n)
            line_bytes = 4 * (n * (speller.longest + 16) + NUMBER_BYTES) + 64
            spans = cut(table.size, min(engine.budget.rows(line_bytes), _MOST_LINES_TO_A_TASK))
            task = partial(_lines, speller, tables[:n], orders, prunings[n - 1])
            for span, lines in zip(
                spans, ordered_map(task, spans, engine.tasks_at_once), strict=True
            ):
                file.write(lines)
                advance(span.size)
    file.write(b"\n\\end\\\n")


def export_arpa(
    model: Path,
    output: Path,
    *,
    topic: int | None = None,
    adapt_to: Sequence[Path] = (),
    prune: Sequence[int] = (0,),
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> None:
    stored = StoredModel.open_folder(model)
    prunings = _prunings(stored, prune)
    if topic is not None:
        stored.check_topic(topic)
    if adapt_to and topic is not None:
        raise LdangramError("give --topic or --adapt-to, and not both")
    if adapt_to:
        stored.method.check_mixable()
    reader = Reader(list(adapt_to), options, Tokenizer.of(stored)) if adapt_to else None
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
            weighted = stored.method.weighted(engine, stored, weights, folder)
            orders = to_backoff(engine, stored, weighted, prunings, folder)
            _write(engine, stored, orders, prunings, file)

    Job(
        "export",
        build,
        [model, *(reader.inputs if reader else ())],
        [Output(output)],
        task_needs=THREAD_BYTES if reader else 0,
        reserve=COMPRESSOR_BYTES + stored.bytes_in(Words),  # Words are looked up at random.
    ).run(resources, force)
