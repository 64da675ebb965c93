"""Print results: as text for people, or as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from .streams import escape_controls

if TYPE_CHECKING:
    from .. import ErrorRates, Evaluation, Filtered, Topic, Tuning, WordClass


def show(value: Any, for_people: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(value, default=asdict, ensure_ascii=False))
    else:
        for_people(value)


def line(text: str) -> None:
    """Text for people may reach a terminal through a pipe too, so it is always escaped."""
    click.echo(escape_controls(text))


def table(rows: list[tuple[str, str]]) -> None:
    rows = [(escape_controls(name), value) for name, value in rows]
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        line(f"{name:<{width}}  {value}")


def _compared(ours: float | None, name: str, baseline: float | None, digits: int = 2) -> str:
    assert ours is not None and baseline is not None
    return f"{ours:.{digits}f}   {name} {baseline:.{digits}f}   ({ours / baseline - 1:+.1%})"


def evaluation(result: Evaluation) -> None:
    name, plain = "Kneser-Ney", result.uncached_baseline_perplexity
    title = "perplexity bound" if result.protocol == "bound" else "perplexity"
    rows = [(title, _compared(result.perplexity, name, plain))]
    if result.cache:
        rows.append(("without the cache", _compared(result.uncached_perplexity, name, plain)))
        rows.append(("cache alone", _compared(result.baseline_perplexity, name, plain)))
        name += " with the cache"
    known = result.perplexity_excluding_oovs, name, result.baseline_perplexity_excluding_oovs
    rows.append(("excluding unknown words", _compared(*known)))
    if result.open_vocabulary:
        bits = _compared(result.bits_per_byte, name, result.baseline_bits_per_byte, digits=4)
        rows.append(("bits per byte", bits))
    rows.append(("tokens", f"{result.tokens:,}, of which {result.oovs:,} unknown"))
    table([*rows, ("sentences", f"{result.sentences:,}"), ("documents", f"{result.documents:,}")])


def tuning(result: Tuning) -> None:
    cached = _compared(result.cache_perplexity_after, "before", result.cache_perplexity_before)
    table(
        [
            ("perplexity", _compared(result.perplexity_after, "before", result.perplexity_before)),
            ("with the cache", cached),
            ("tokens", f"{result.held_out_tokens:,} held out, {result.fitted_tokens:,} fitted to"),
        ]
    )


def filtered(result: Filtered) -> None:
    counts = {"kept": result.kept} | {f"dropped: {why}": n for why, n in result.dropped.items()}
    total = sum(counts.values())
    rows = [(name, f"{count:,} ({count / total:.1%})") for name, count in counts.items()]
    if labels := result.labels:
        rows.append(("labels: AUC", f"{labels.auc:.3f}"))
        rows.append(("labels: good kept", f"{labels.good_kept:.1%} of {labels.good:,}"))
        rows.append(("labels: junk kept", f"{labels.junk_kept:.1%} of {labels.junk:,}"))
        if labels.left_out:
            rows.append(("labels: left out", f"{labels.left_out:,}, in --like or --unlike"))
    table(rows)


def info(facts: dict[str, Any]) -> None:
    from ..jobs.inspect.info import readable

    table(readable(facts))


def error_rates(rates: ErrorRates) -> None:
    rows = [
        ("first pass", f"{rates.first_pass:.2f}%"),
        ("Kneser-Ney", f"{rates.kneser_ney:.2f}%"),
        ("Kneser-Ney with support", f"{rates.kneser_ney_with_support:.2f}%"),
        ("full model", f"{rates.full:.2f}%"),
        ("oracle", f"{rates.oracle:.2f}%"),
    ]
    for name, other, interval in (
        ("the first pass", rates.first_pass, rates.interval_against_first_pass),
        ("Kneser-Ney", rates.kneser_ney, rates.interval_against_kneser_ney),
    ):
        spread = "95% interval {:+.2f} to {:+.2f}".format(*interval) if interval else "one document"
        rows.append((f"full against {name}", f"{rates.full - other:+.2f} points ({spread})"))
    sizes = f"{rates.words:,}, in {rates.utterances:,} utterances of {rates.documents:,} documents"
    table([*rows, ("words", sizes)])


def topics(listed: list[Topic]) -> None:
    for topic in listed:
        words = " ".join(topic.words) or "(no word is distinctive)"
        coherence = "" if topic.coherence is None else f"  (NPMI {topic.coherence:.2f})"
        line(f"topic {topic.topic:<4}{topic.share:6.1%}  {words}{coherence}")
        if topic.phrases:
            line(" " * 18 + ", ".join(topic.phrases))
    if measured := [topic.coherence for topic in listed if topic.coherence is not None]:
        click.echo(f"mean NPMI {sum(measured) / len(measured):.3f}, over {len(measured)} topics")


def classes(listed: list[WordClass]) -> None:
    for own in listed:
        line(f"class {own.number:<5}{own.share:6.2%} {own.size:>9,} words  {' '.join(own.words)}")
