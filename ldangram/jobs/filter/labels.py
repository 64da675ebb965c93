"""How well a filter agrees with the labels that a pool's records carry."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...errors import Unworkable
from ...jit import Array
from ...text.input.records import field_of
from ...text.symbols import Label

JUNK, GOOD, UNLABELLED, IN_A_SAMPLE = range(4)

_TRUTHS = dict.fromkeys(("false", "0", "0.0", "no"), JUNK)
_TRUTHS |= dict.fromkeys(("true", "1", "1.0", "yes"), GOOD)
_TRUTHS |= dict.fromkeys(("none", ""), UNLABELLED)
_BINS, _MAX_SCALED = 1 << 16, 8  # of asinh(junk score), so that a pool of any size takes no memory


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How a filter did on the records that have labels.

    Attributes:
        auc: The chance that junk has a higher junk score than good text. 0.5 is guessing.
        good: How many documents are labelled good.
        junk: How many are labelled junk.
        good_kept: The share of the good that was kept.
        junk_kept: The share of the junk that was kept.
        left_out: How many more have labels, but are in the samples that the junk model counted.
    """

    auc: float
    good: int
    junk: int
    good_kept: float
    junk_kept: float
    left_out: int


def truth_of(label: Label, field: str, file: str) -> int:
    value = field_of(label.fields, field)
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise Unworkable(
            f'{file}, line {label.line}: the field "{field}" is {reprlib.repr(value)}; '
            "`labels` needs true or 1 for good text, and false or 0 for junk"
        )
    return UNLABELLED if label.error else truth


def compare(blocks: Iterable[tuple[Array, Array, Array]], field: str) -> tuple[Agreement, Array]:
    """From blocks of truths, junk scores and whether each is kept.

    Also returns the curve (2, points): the shares of junk and of good text that each cutoff keeps.
    """
    counts, kept = np.zeros((IN_A_SAMPLE + 1, _BINS), np.int64), np.zeros(IN_A_SAMPLE + 1)
    for truths, scores, are_kept in blocks:
        bins = np.interp(np.arcsinh(scores), (-_MAX_SCALED, _MAX_SCALED), (0, _BINS - 1))
        np.add.at(counts, (truths, bins.astype(np.int64)), 1)
        kept += np.bincount(truths, are_kept, len(kept))
    junk, good, _, left_out = counts.sum(axis=1).tolist()
    if not (junk or good or left_out):
        raise Unworkable(f'no record has a value for the field "{field}"; check `labels`')
    if not (junk and good):
        raise Unworkable(
            f'`labels` needs good text and junk, and "{field}" marks {good:,} as good and '
            f"{junk:,} as junk" + f", besides {left_out:,} of `like` and `unlike`" * bool(left_out)
        )
    steps = counts[:UNLABELLED, counts[:UNLABELLED].any(axis=0)]
    curve = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0))) / [[junk], [good]]
    agreement = Agreement(
        auc=float(np.trapezoid(curve[GOOD], curve[JUNK])),
        good=good,
        junk=junk,
        good_kept=float(kept[GOOD] / good),
        junk_kept=float(kept[JUNK] / junk),
        left_out=left_out,
    )
    return agreement, curve
