"""A filter block for datatrove's pipelines."""

import os
from dataclasses import replace
from typing import Any

from datatrove.pipeline.filters.base_filter import BaseFilter

from ..api.model import Model, load
from ..errors import LdangramError
from ..jobs.filter.calibrating import KEEP_GOOD, calibrate
from ..jobs.filter.criteria import judge
from ..jobs.filter.cutoffs import Cutoffs
from ..lazy import cached_property
from ..store import StrPath
from ..text.options import TextInput, TextOptions


class LdangramFilter(BaseFilter):
    """Drop the documents that `judge` would, and put the junk score and signals in their metadata.

    Each task opens the model for itself, and uses one thread.

    Args:
        model: A path that `load` takes.
        cutoffs: What `calibrate` returned, or the file that they were saved in.
        options: How to read each document's text.
        exclusion_writer: datatrove's writer for the dropped documents.
        batch_size: How many documents to score at once.
        like: In place of `cutoffs`, good text on which to `calibrate` them, once and here.
        unlike: With `like`, junk from the pool.
        keep_good: With `like`, the share of such text that is to pass.

    Raises:
        LdangramError: If there are both `cutoffs` and samples, or neither.
    """

    name = "ldangram"

    def __init__(
        self,
        model: StrPath,
        cutoffs: Cutoffs | StrPath | None = None,
        options: TextOptions | None = None,
        exclusion_writer: Any = None,
        batch_size: int = 256,
        *,
        like: TextInput | None = None,
        unlike: TextInput | None = None,
        keep_good: float = KEEP_GOOD,
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        self.model_path, self.options = os.path.abspath(model), options or TextOptions()  # noqa: PTH100
        if cutoffs is None and like is not None:
            cutoffs = calibrate(load(model), like, keep_good, unlike=unlike, options=options)
        elif cutoffs is None or like is not None or unlike is not None:
            raise LdangramError("give either `cutoffs`, or `like` and perhaps `unlike`")
        self.cutoffs = cutoffs if isinstance(cutoffs, Cutoffs) else Cutoffs.load(cutoffs)

    @cached_property
    def _model(self) -> Model:
        return load(self.model_path)

    def filter(self, doc: Any) -> bool | tuple[bool, str]:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Any]) -> list[bool | tuple[bool, str]]:
        records = ({self.options.field: document.text} for document in batch)
        options = replace(self.options, skip_bad=True)
        verdicts = list(judge(self._model, records, self.cutoffs, options=options, threads=1))
        for document, verdict in zip(batch, verdicts, strict=True):
            document.metadata.update(verdict.signals, junk_score=verdict.junk_score)
        return [True if v.reason is None else (False, v.reason) for v in verdicts]
