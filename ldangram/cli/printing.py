"""Results as text for people."""

from typing import TYPE_CHECKING

import click

from ..scoring.results import Evaluation

if TYPE_CHECKING:
    from ..inspection.topics import Topic


def table(rows: list[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        click.echo(f"{name:<{width}}  {value}")


def evaluation(result: Evaluation) -> None:
    def beside(ours: float, baseline: float) -> str:
        name = "Kneser-Ney with the cache" if result.cache else "Kneser-Ney"
        return f"{ours:.2f}   {name} {baseline:.2f}   ({ours / baseline - 1:+.1%})"

    name = "perplexity bound" if result.protocol == "bound" else "perplexity"
    known = result.perplexity_excluding_oovs, result.baseline_perplexity_excluding_oovs
    table(
        [
            (name, beside(result.perplexity, result.baseline_perplexity)),
            ("excluding unknown words", beside(*known)),
            ("tokens", f"{result.tokens:,}, of which {result.oovs:,} unknown"),
            ("sentences", f"{result.sentences:,}"),
            ("documents", f"{result.documents:,}"),
        ]
    )


def _inert(text: str) -> str:
    """A corpus's control characters must not reach the terminal as commands."""
    return "".join(ascii(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def topics(listed: "list[Topic]") -> None:
    for topic in listed:
        words = " ".join(topic.words) or "(no word is distinctive)"
        click.echo(f"topic {topic.topic:<4}{topic.share:6.1%}  {_inert(words)}")
        if topic.phrases:
            click.echo(" " * 18 + _inert(", ".join(topic.phrases)))
