"""A model that is ready to score. `Model` wraps it for users, and jobs work with it directly.

Reading texts and importing ARPA files take many modules that scoring a sentence does not, so
those are imported when they are first needed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import LdangramError, LoadError
from ..lazy import cached_property
from ..methods.registry import open_model
from ..ngrams.model import StoredModel
from ..scoring.calls import Stepper
from ..scoring.encoder import Encoder
from ..scoring.scorer import Scorer, Scores
from ..store import is_packed, threads_or_cores
from ..text.options import TextOptions

if TYPE_CHECKING:
    from ..scoring.batches import Batch
    from ..scoring.suggestions import Suggester
    from ..text.input import Reader
    from ..text.options import TextInput


def _opened(path: Path) -> AbstractContextManager[StoredModel]:
    """A folder or a packed file as it is, and an ARPA file as a temporary import."""
    if not path.is_file() or is_packed(path):
        return nullcontext(open_model(path))
    from ..arpa.importing import imported

    return imported(path)


class LoadedModel:
    """A model's encoder and scorer. It pickles as its path and its contents' `identity`."""

    def __init__(self, path: Path, identity: str | None = None) -> None:
        try:
            with _opened(path) as stored:  # A mapping stays valid once its file is deleted.
                self.encoder, self.scorer = Encoder(stored), Scorer(stored)
        except LdangramError as error:
            raise LoadError(*error.args) from None
        self.path, self.identity = path.resolve(), stored.manifest.identity
        if identity not in (None, self.identity):
            raise LdangramError(f"{path} is no longer the model that was pickled; load it anew")
        self.stored = replace(stored, path=self.path)
        self.stepper = Stepper(self.scorer, self.encoder)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.identity)

    @cached_property
    def suggester(self) -> Suggester:
        from ..scoring.suggestions import Suggester

        return Suggester(self.scorer, self.encoder)

    def reader(self, text: TextInput, options: TextOptions | None, **wanted: bool) -> Reader:
        """A reader that splits `text` as the model's training text was split."""
        from ..text.input import Reader

        return Reader(text, options, self.encoder.tokenizer, **wanted)

    def batches(
        self,
        reader: Reader,
        threads: int | None = 1,
        progress: bool = False,
        open_vocabulary: bool = False,
        warn: bool = True,
    ) -> Iterator[Batch]:
        """The text as tokens. With `warn`, a high share of unknown words is reported."""
        from ..engine import Progress
        from ..scoring.batches import read_batches

        how = threads_or_cores(threads), Progress(progress), open_vocabulary, warn
        return read_batches(reader, self.encoder, self.scorer.topics, *how)

    def scored(
        self, reader: Reader, cache: bool, is_open: bool, threads: int | None, progress: bool
    ) -> Iterator[tuple[Batch, Scores]]:
        """Each batch with its scores, under the open vocabulary if `is_open`."""
        from ..scoring.batches import score_batches

        batches = self.batches(reader, threads, progress, is_open)
        return score_batches(self.scorer, batches, cache, threads_or_cores(threads))
