"""A web page of what a filter did: each signal's distribution, its cutoff, and examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...jit import Array
from ..inspect.page import bar_cell, cell, escape, page, table
from .criteria import ByCutoffs, Criterion
from .cutoffs import BINS, EMPTY, KEPT, OUT_OF_DOMAIN
from .score_log import ScoreLog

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
    file: int
    number: int  # the document's, in that file
    reason: int
    value: float


def _survey(
    score_logs: Sequence[ScoreLog], signal: int, reason: int, limit: float, bins: Array
) -> tuple[Array, list[_Example], list[_Example]]:
    """The histogram, and the documents nearest the cutoff: kept, then dropped for `reason`."""
    counts = np.zeros(len(bins) - 1, np.int64)
    sides: tuple[list[_Example], ...] = [], []
    for file, score_log in enumerate(score_logs):
        for block in score_log.blocks():
            distances, values = block.distances[:, signal], block.values[:, signal]
            with_words = distances[block.reasons < EMPTY]
            counts += np.histogram(with_words.clip(bins[0], bins[-1]), bins)[0]
            for nearest, verdict in zip(sides, (KEPT, reason), strict=True):
                rows, gaps = np.flatnonzero(block.reasons == verdict), np.abs(distances - limit)
                nearest += (
                    _Example(gaps[row], file, block.first + row, verdict, values[row])
                    for row in rows[gaps[rows].argsort()[:_EXAMPLES]]
                )
                nearest[:] = sorted(nearest)[:_EXAMPLES]
    return counts, sides[0][::-1], sides[1]


def _chart(pool: Array, sample: Array | None, bins: Array, limit: float, axis: str) -> str:
    shares = [heights / max(1, heights.sum()) for heights in (pool, sample) if heights is not None]
    top, base = max(heights.max() for heights in shares) or 1, _HEIGHT + _MARGIN

    def x(value: float) -> float:
        return float(np.interp(value, bins[[0, -1]], (2 * _MARGIN, _WIDTH - 2 * _MARGIN)))

    def outline(heights: Array, kind: str) -> str:
        steps = (
            f"V{base - _HEIGHT * s / top:.1f}H{x(edge):.1f}"
            for s, edge in zip(heights, bins[1:], strict=True)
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
    value, opening = example.value, score_logs[example.file].opening(example.number)
    if len(opening) > _SHOWN_CHARACTERS:
        opening = opening[:_SHOWN_CHARACTERS] + "…"
    return (
        cell("kept") if example.reason == KEPT else cell("dropped", "number dropped"),
        cell(f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:#.3g}"),
        f'<td class="opening" dir="auto">{escape(opening)}</td>',
    )


def _section(criterion: Criterion, score_logs: Sequence[ScoreLog], signal: int) -> str:
    name, sample = criterion.names[signal], None
    if isinstance(criterion, ByCutoffs):
        limit, bins, reason = criterion.cutoffs.limits[signal], BINS, 1 + signal
        sample = np.array(criterion.cutoffs.sample[signal])
        axis = "Standard deviations from good text of the same length, with junk to the right."
    else:
        limit, reason = max(score_logs[0].limit, -10), OUT_OF_DOMAIN
        bins = np.linspace(-1, 1, len(BINS)) + round(limit * 4) / 4
        axis = "The domain is to the left."
    counts, kept, dropped = _survey(score_logs, signal, reason, limit, bins)
    title, chart = name.replace("_", " ").capitalize(), _chart(counts, sample, bins, limit, axis)
    heads = "Verdict", "Value", "The documents nearest the cutoff"
    examples = table(heads, (_row(example, score_logs) for example in (*kept, *dropped)))
    return (
        f'<h2>{title}</h2><p class="note">{_NOTES[name]}</p>{chart}'
        f'<div class="examples">{examples}</div>'
    )


def write_report(
    path: Path, criterion: Criterion, score_logs: Sequence[ScoreLog], counts: dict[str, int]
) -> None:
    """`counts` has the number of documents that were kept, and dropped for each reason."""
    shares = {name: count / sum(counts.values()) for name, count in counts.items()}
    rows = (
        (cell(name.replace("_", " ")), cell(f"{counts[name]:,}"), bar_cell(f"{share:.1%}", share))
        for name, share in shares.items()
    )
    sections = [table(("Verdict", "Documents", "Share"), rows)]
    sections += [_section(criterion, score_logs, signal) for signal in range(len(criterion.names))]
    path.write_bytes(page(f"Filtered by {criterion.model.path.name}", sections))
