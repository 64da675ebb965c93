"""`export_arpa`: the baseline, one topic, or the topics adapted to a text."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...arpa.writing import write_arpa
from ...engine import Job, Output, Resources, Workspace
from ...errors import LdangramError, log
from ...methods.method import only
from ...methods.registry import method_of, open_folder
from ...ngrams.model import StoredModel
from ...scoring.batches import THREAD_BYTES
from ...store import StrPath
from ...store.rows import Computed, Rows
from ...store.schema import Words
from ...text.input import COMPRESSOR_BYTES, Reader, open_compressed
from ...text.options import TextInput, TextOptions
from ...text.tokenize import Tokenizer
from .adapting import adapted_weights

_KENLM_MAX_ORDER = 6


def _prunings(model: StoredModel, thresholds: Sequence[int]) -> list[Rows | None]:
    order = model.layout.order
    if len(thresholds) > order:
        raise LdangramError(f"`prune` takes at most {order} counts, one for each order")
    if thresholds[0] != 0:
        raise LdangramError("`prune` must start with 0; to drop words, train with `min_count`")
    if sorted(thresholds) != list(thresholds):
        raise LdangramError("`prune` counts must not fall, or n-grams would lose their histories")
    padded = [*thresholds, *[thresholds[-1]] * order][:order]
    if any(thresholds):
        model.check_own_counts("`prune`; use ldangram prune")
    return [
        Computed(partial(np.greater_equal, most), model.counts(n)) if most else None
        for n, most in enumerate(padded, 1)
    ]


def export_arpa(
    model: StrPath,
    output: StrPath,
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
            weights = adapted_weights(engine, stored, reader)
        with engine.scratch() as folder, open_compressed(workspace.outputs[0]) as file:
            baseline = stored.baseline
            if weights is not None:
                baseline = method.weighted(engine, stored, weights, folder)
            write_arpa(engine, stored, baseline, prunings, file)

    job = Job("export", build, [model, *(reader.inputs if reader else ())], [Output(output)])
    reserve = COMPRESSOR_BYTES + stored.bytes_in(Words)  # Words are looked up at random.
    replace(job, task_needs=THREAD_BYTES if reader else 0, reserve=reserve).run(resources, force)
    return output
