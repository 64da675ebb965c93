"""What a filter did: its totals, and a web page of the junk scores, the cutoff and examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import Unworkable
from ...jit import Array
from ..inspect.page import bar_cell, cell, escape, table
from .criteria import ByCutoffs, Criterion
from .cutoffs import BINS, EMPTY, KEPT, REASONS
from .labels import GOOD, JUNK, Agreement, compare
from .score_log import ScoreLog, blocks_of

_EXAMPLES = 4  # of each verdict
_SHOWN_CHARACTERS = 300
_WIDTH, _HEIGHT, _MARGIN = 900, 150, 10
_SIDE, _AXIS = 360, 44  # of the curve's square, and the room for its labels
_NOTES = {
    None: "The worst of what was kept.",
    "high_perplexity": "Unlikely under the model, as gibberish, lists and other languages are.",
    "low_topic_gain": "The topics help little, as with fluent text on no subject.",
    "high_cache_gain": "The document's own earlier words help a lot, as with repetition and spam.",
    "like_junk": "The n-grams are more like those of the junk sample than of good text.",
    "low_cache_gain": "The document hardly returns to its own words, as with spliced text.",
    "low_perplexity": "Nearly every token is certain, as in a run of one character.",
    "too_short": "Too few tokens to judge.",
    "out_of_domain": "The domain's model likes these too little, beside the general one.",
}


@dataclass(frozen=True, kw_only=True)
class Filtered:
    """What `filter_corpus` did.

    Attributes:
        kept: How many documents it kept.
        dropped: How many it dropped, by reason.
        labels: How well it did, if it was given `labels`.
    """

    kept: int
    dropped: dict[str, int]
    labels: Agreement | None = None


def summarise(score_logs: Sequence[ScoreLog], labels: str | None) -> tuple[Filtered, Array | None]:
    """With the field `labels`, this also gives the curve of `labels.compare`."""
    counts = np.zeros(len(REASONS), np.int64)
    for block in blocks_of(score_logs):
        counts += np.bincount(block.reasons, minlength=len(REASONS))
    if not counts.any():
        raise Unworkable("no documents in the pool; check the input and `format`")
    dropped = {str(REASONS[n]): int(count) for n, count in enumerate(counts) if count and n != KEPT}
    columns = ((b.truths, b.scores, b.reasons == KEPT) for b in blocks_of(score_logs))
    agreement, curve = compare(columns, labels) if labels else (None, None)
    return Filtered(kept=int(counts[KEPT]), dropped=dropped, labels=agreement), curve


class _Example(NamedTuple):
    gap: float  # from the cutoff
    file: int
    number: int  # the document's, in that file
    figures: list[float]  # its junk score and signals


def _survey(score_logs: Sequence[ScoreLog], bins: Array) -> tuple[Array, list[list[_Example]]]:
    """The histogram, and for each verdict the documents that are nearest the cutoff."""
    counts = np.zeros(len(bins) - 1, np.int64)
    examples: list[list[_Example]] = [[] for _ in range(EMPTY)]
    for file, score_log in enumerate(score_logs):
        for block in score_log.blocks():
            scores, gaps = block.scores, np.abs(block.scores)
            counts += np.histogram(scores[block.reasons < EMPTY].clip(bins[0], bins[-1]), bins)[0]
            for reason, nearest in enumerate(examples):
                rows = np.flatnonzero(block.reasons == reason)
                nearest += (
                    _Example(gaps[row], file, block.first + row, [scores[row], *block.values[row]])
                    for row in rows[gaps[rows].argsort()[:_EXAMPLES]]
                )
                nearest[:] = sorted(nearest)[:_EXAMPLES]
    return counts, examples


def _chart(pool: Array, sample: Array | None, bins: Array, axis: str) -> str:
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
        f'{outlines}<path class="cutoff" d="M{x(0):.1f} 0V{base}"/>{"".join(ticks)}</svg>'
        f"<figcaption>{axis} {key} and the orange line is the cutoff.</figcaption></figure>"
    )


def _curve(agreement: Agreement, curve: Array) -> str:
    """The share of good text against that of junk, for every cutoff, with a mark at this one."""

    def x(share: float) -> float:
        return round(_AXIS + _SIDE * share, 1)

    def y(share: float) -> float:
        return round(_MARGIN + _SIDE * (1 - share), 1)

    points = dict.fromkeys(f"{x(junk):.0f},{y(good):.0f}" for junk, good in curve[[JUNK, GOOD]].T)
    grid = "".join(
        f'<path d="M{x(at)} {y(0)}V{y(1)}M{x(0)} {y(at)}H{x(1)}"/>'
        f'<text x="{x(at)}" y="{y(0) + 16}" text-anchor="middle">{at:.0%}</text>'
        f'<text x="{x(0) - 6}" y="{y(at) + 4}" text-anchor="end">{at:.0%}</text>'
        for at in np.linspace(0, 1, 6)
    )
    mark = f'cx="{x(agreement.junk_kept)}" cy="{y(agreement.good_kept)}"'
    return (
        f'<figure><svg viewBox="0 0 {x(1) + 24} {y(0) + 24}" role="img" '
        f'aria-label="Good text kept, against junk kept">{grid}'
        f'<path d="M{x(0)} {y(0)}L{x(1)} {y(1)}"/><polyline points="{" ".join(points)}"/>'
        f'<circle class="cutoff" {mark} r="5" fill="none"/></svg>'
        "<figcaption>Good text kept (up) against junk kept (across), at every cutoff.<br>"
        "The ring is this one, and the diagonal is guessing.</figcaption></figure>"
    )


def _row(example: _Example, score_logs: Sequence[ScoreLog]) -> tuple[str, ...]:
    opening = score_logs[example.file].opening(example.number)
    if len(opening) > _SHOWN_CHARACTERS:
        opening = opening[:_SHOWN_CHARACTERS] + "…"
    figures = (f"{v:,.0f}" if 100 <= v < 1e9 else f"{v:#.3g}" for v in example.figures)
    return *map(cell, figures), f'<td class="opening" dir="auto">{escape(opening)}</td>'


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _share(name: str, count: float, total: int) -> tuple[str, ...]:
    return cell(name), cell(f"{count:,.0f}"), bar_cell(f"{count / total:.1%}", count / total)


def report_sections(
    score_logs: Sequence[ScoreLog], criterion: Criterion, summary: Filtered, curve: Array | None
) -> Iterator[str]:
    counts, agreement = {"kept": summary.kept, **summary.dropped}, summary.labels
    cutoffs = criterion.cutoffs if isinstance(criterion, ByCutoffs) else None
    rows = [_share(_title(name), count, sum(counts.values())) for name, count in counts.items()]
    yield table(("Verdict", "Documents", "Share"), rows)
    if agreement and curve is not None:
        good, junk = agreement.good, agreement.junk
        rows = [
            _share(f"Good, of {good:,}", agreement.good_kept * good, good),
            _share(f"Junk, of {junk:,}", agreement.junk_kept * junk, junk),
        ]
        yield f"<h2>Against the labels: AUC {agreement.auc:.3f}</h2>"
        yield table(("Label", "Kept", "Share"), rows) + _curve(agreement, curve)
    bins = BINS if cutoffs else np.linspace(-1, 1, len(BINS))
    sample = np.array(cutoffs.sample) if cutoffs and any(cutoffs.sample) else None
    pool, examples = _survey(score_logs, bins)
    yield "<h2>Junk score</h2>" + _chart(pool, sample, bins, "What is to the right is dropped.")
    heads = *map(_title, ("junk_score", *criterion.names)), "The documents nearest the cutoff"
    for number, nearest in enumerate(examples):
        if nearest:
            reason, shown = REASONS[number], nearest[::-1] if number == KEPT else nearest
            listed = table(heads, (_row(example, score_logs) for example in shown))
            yield f'<h2>{_title(reason or "kept")}</h2><p class="note">{_NOTES[reason]}</p>'
            yield f'<div class="examples">{listed}</div>'
