"""The assessments of a pool's documents, kept on disk between scoring and copying."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...jit import Array
from ...numeric import value_of_rank
from ...store import ArrayWriter, DiskArray, files
from ...store.rows import Span
from ...text.symbols import Label
from ...text.vocabulary.runs import StoredWords, WordWriter
from ...text.wordlist import WordList
from .criteria import Assessments
from .cutoffs import KEPT, OUT_OF_DOMAIN
from .labels import IN_A_SAMPLE, UNLABELLED

_BLOCK_ROWS = 1 << 15


class Entries(NamedTuple):
    """A block of documents. The last three fields are as in `Assessments`."""

    first: int  # the first document's number in the folder
    lines: Array  # the number of each document's last line
    truths: Array  # what its record's label says
    reasons: Array
    scores: Array  # Above 0 is dropped.
    values: Array


@dataclass(frozen=True)
class ScoreLog:
    """One file's rows of a folder, which several small files may share."""

    folder: Path
    rows: DiskArray
    span: Span
    # Under a ranking, documents beyond `limit` are dropped, and the first `ties` at it are kept.
    limit: float = np.inf
    ties: int = 0

    @classmethod
    def of_each_file(cls, folder: Path) -> list["ScoreLog"]:
        offsets = DiskArray.open(folder / "files.npy").read().tolist()
        rows = DiskArray.open(folder / "rows.npy")
        return [cls(folder, rows, Span(*bounds)) for bounds in pairwise(offsets)]

    @staticmethod
    def write(
        folder: Path,
        file_count: int,
        assessed: Iterator[Assessments],
        signals: int,
        with_openings: bool,
        truth_of: Callable[[Label], int] | None,
    ) -> None:
        """The folder appears atomically, so its presence shows that its files have been scored."""
        temporary = folder.with_name(f".{uuid.uuid4().hex}")
        temporary.mkdir()
        rows = ArrayWriter(temporary / "rows.npy", np.float64, 4 + signals)
        openings, sizes = WordWriter(temporary), np.zeros(file_count, np.int64)
        for labels, *columns, are_samples in assessed:
            truths = np.full(len(labels), UNLABELLED)
            if truth_of:
                truths[:] = list(map(truth_of, labels))
                truths[(truths != UNLABELLED) & (are_samples > 0)] = IN_A_SAMPLE
            rows.append(np.column_stack(([label.line for label in labels], truths, *columns)))
            np.add.at(sizes, np.array([label.file for label in labels], np.int64), 1)
            if with_openings:
                openings.append(WordList.of(label.opening.encode() for label in labels))
        rows.finish()
        openings.finish()
        DiskArray.save(temporary / "files.npy", np.r_[0, sizes.cumsum()])
        for path in temporary.iterdir():
            files.sync(path)
        if not folder.exists():  # A worker that was presumed dead may have written it.
            files.rename(temporary, folder)

    def blocks(self) -> Iterator[Entries]:
        ties = self.ties
        for first in range(*self.span, _BLOCK_ROWS):
            rows = self.rows.read(first, min(first + _BLOCK_ROWS, self.span.stop))
            (lines, truths, reasons), scores = rows[:, :3].T.astype(np.int64), rows[:, 3]
            ranked = np.where(reasons == KEPT, scores, -np.inf)
            tied = np.flatnonzero(ranked == self.limit)
            reasons[ranked > self.limit] = reasons[tied[ties:]] = OUT_OF_DOMAIN
            ties = max(0, ties - len(tied))
            scores = scores - (self.limit if self.limit < np.inf else 0)
            yield Entries(first, lines, truths, reasons, scores, rows[:, 4:])

    def opening(self, number: int) -> str:
        """The start of a document's text, for the report."""
        return StoredWords.open(self.folder).word(number).decode()


def blocks_of(score_logs: Sequence[ScoreLog]) -> Iterator[Entries]:
    return (block for score_log in score_logs for block in score_log.blocks())


def keep_lowest(score_logs: Sequence[ScoreLog], share: float) -> list[ScoreLog]:
    """The logs, limited to the `share` of documents with the lowest scores. First ties win."""

    def scores(logs: Sequence[ScoreLog] = score_logs) -> Iterator[Array]:
        return (block.scores[block.reasons == KEPT] for block in blocks_of(logs))

    if not (total := sum(map(len, scores()))):
        return list(score_logs)
    wanted = round(share * total)
    limit, lower = value_of_rank(scores, max(0, wanted - 1))
    ties, limited = wanted - lower, []
    for score_log in score_logs:
        limited.append(replace(score_log, limit=limit, ties=ties))
        ties = max(0, ties - sum(int((block == limit).sum()) for block in scores([score_log])))
    return limited
