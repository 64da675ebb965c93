"""A web page of what a filter did: each signal's distribution, its cutoff, and examples."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...jit import Array
from ..inspect.page import bar_cell, cell, escape, page, table
from .criteria import ByCutoffs, Criterion
from .cutoffs import BINS, EMPTY, KEPT, OUT_OF_DOMAIN
from .score_log import Entries, ScoreLog

_EXAMPLES = 3  # on each side of a cutoff
_SHOWN_CHARACTERS = 300
_WIDTH, _HEIGHT, _MARGIN = 900, 150, 10
_NOTES = {
    "perplexity": "Kneser-Ney's. It is high for gibberish, shuffled words and other languages.",
    "topic_gain": "How much the topics help. It is low for fluent text on no subject.",
    "cache_gain": "How much the document's own words help. It is high for repetition and spam.",
    "recurrence": "The share of rare words first seen well before. It is low for spliced text.",
    "difference": "The domain's cost less the general model's, in log10 for each token.",
}


class _Example(NamedTuple):
    gap: float  # from the cutoff
    score_log: int
    number: int
    reason: int
    value: float


def _scored(score_logs: Sequence[ScoreLog]) -> Iterator[tuple[int, Entries, Array]]:
    """Each block, with the rows that have words."""
    for place, score_log in enumerate(score_logs):
        for entries in score_log.blocks():
            yield place, entries, np.flatnonzero(entries.reasons < EMPTY)


def _survey(
    score_logs: Sequence[ScoreLog], signal: int, reason: int, limit: float, bins: Array
) -> tuple[Array, list[_Example], list[_Example]]:
    """The histogram, and the documents nearest the cutoff: kept, then dropped for `reason`."""
    counts = np.zeros(len(bins) - 1, np.int64)
    sides: tuple[list[_Example], ...] = [], []
    for place, entries, rows in _scored(score_logs):
        distances = entries.distances[rows, signal]
        counts += np.histogram(distances.clip(bins[0], bins[-1]), bins)[0]
        halves = (np.flatnonzero(entries.reasons == own) for own in (KEPT, reason))
        for nearest, own in zip(sides, halves, strict=True):
            gaps = np.abs(entries.distances[own, signal] - limit)
            for near in gaps.argsort()[:_EXAMPLES]:
                row, gap = own[near], gaps[near]
                found = entries.first + row, entries.reasons[row], entries.values[row, signal]
                nearest.append(_Example(gap, place, *found))
            nearest[:] = sorted(nearest)[:_EXAMPLES]
    return counts, sides[0][::-1], sides[1]


def _chart(pool: Array, sample: Array | None, bins: Array, limit: float, axis: str) -> str:
    shares = [own / max(1, own.sum()) for own in (pool, sample) if own is not None]
    top, base = max(own.max() for own in shares) or 1, _HEIGHT + _MARGIN

    def x(value: float) -> float:
        return float(np.interp(value, bins[[0, -1]], (2 * _MARGIN, _WIDTH - 2 * _MARGIN)))

    def outline(own: Array, kind: str) -> str:
        steps = (
            f"V{base - _HEIGHT * s / top:.1f}H{x(edge):.1f}"
            for s, edge in zip(own, bins[1:], strict=True)
        )
        return f'<path class="{kind}" d="M{x(bins[0])} {base}{"".join(steps)}V{base}"/>'

    outlines = "".join(outline(*pair) for pair in zip(shares, ("pool", "sample"), strict=False))
    ticks = (
        f'<text x="{x(at):.1f}" y="{base + 16}" text-anchor="middle">{at:.3g}</text>'
        for at in bins[::8]
    )
    key = "The pool is filled" + (", the good sample outlined," if sample is not None else "")
    return (
        '<figure class="wide">'
        f'<svg viewBox="0 0 {_WIDTH} {base + 28}" role="img" aria-label="{axis}">'
        f'{outlines}<path class="cutoff" d="M{x(limit):.1f} 0V{base}"/>{"".join(ticks)}</svg>'
        f"<figcaption>{axis} {key} and the orange line is the cutoff.</figcaption></figure>"
    )


def _row(example: _Example, score_logs: Sequence[ScoreLog]) -> tuple[str, ...]:
    value, opening = example.value, score_logs[example.score_log].opening(example.number)
    if len(opening) > _SHOWN_CHARACTERS:
        opening = opening[:_SHOWN_CHARACTERS] + "…"
    return (
        cell("kept") if example.reason == KEPT else cell("dropped", "number dropped"),
        cell(f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:#.3g}"),
        f'<td class="opening" dir="auto">{escape(opening)}</td>',
    )


def _section(judge: Criterion, score_logs: Sequence[ScoreLog], signal: int) -> str:
    name, sample = judge.names[signal], None
    if isinstance(judge, ByCutoffs):
        limit, bins, reason = judge.cutoffs.limits[signal], BINS, 1 + signal
        sample = np.array(judge.cutoffs.sample[signal])
        axis = "Standard deviations from good text of the same length, with junk to the right."
    else:
        limit, reason = max(score_logs[0].limit, -10), OUT_OF_DOMAIN
        bins = np.linspace(-1, 1, len(BINS)) + round(limit * 4) / 4
        axis = "The domain is to the left."
    counts, kept, dropped = _survey(score_logs, signal, reason, limit, bins)
    title, chart = name.replace("_", " ").capitalize(), _chart(counts, sample, bins, limit, axis)
    heads = "Verdict", "Value", "The documents nearest the cutoff"
    examples = table(heads, (_row(own, score_logs) for own in (*kept, *dropped)))
    return (
        f'<h2>{title}</h2><p class="note">{_NOTES[name]}</p>{chart}'
        f'<div class="examples">{examples}</div>'
    )


def write_report(
    path: Path,
    judge: Criterion,
    score_logs: Sequence[ScoreLog],
    kept: int,
    dropped: dict[str, int],
) -> None:
    total = kept + sum(dropped.values())
    rows = (
        (
            cell(name.replace("_", " ")),
            cell(f"{count:,}"),
            bar_cell(f"{count / total:.1%}", count / total),
        )
        for name, count in {"kept": kept, **dropped}.items()
    )
    sections = [table(("Verdict", "Documents", "Share"), rows)]
    sections += [_section(judge, score_logs, signal) for signal in range(len(judge.names))]
    path.write_bytes(page(f"Filtered by {judge.model.path.name}", sections))
