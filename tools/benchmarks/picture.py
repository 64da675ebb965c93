"""The README's chart: perplexity against training time, for KenLM's models and ours."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_OURS, _CACHE, _PEER, _INK = "#1f6fb2", "#2a9d6f", "#c8553d", "#333333"


class Point(NamedTuple):
    name: str
    seconds: float
    perplexity: float
    with_cache: float | None = None  # KenLM has none.


def draw(points: Sequence[Point], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, seconds, perplexity, with_cache in points:
        colour, label = (_OURS, "ldangram") if with_cache else (_PEER, "KenLM")
        axes.plot(seconds, perplexity, "o" if with_cache else "s", color=colour, label=label)
        place = seconds, perplexity
        axes.annotate(name, place, (7, -3), textcoords="offset points", color=_INK, fontsize=9)
        if with_cache:
            axes.plot([seconds] * 2, [perplexity, with_cache], ":", color="#bbbbbb", zorder=0)
            axes.plot(seconds, with_cache, "v", color=_CACHE, label="the same, with the cache")
    axes.set(xlabel="seconds to train", ylabel="perplexity (lower is better)")
    axes.set_xlim(0, 1.2 * max(point.seconds for point in points))
    axes.spines[["top", "right"]].set_visible(False)
    by_label = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    axes.legend(by_label.values(), by_label.keys(), loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)
