"""One web page about a model, with no scripts and nothing to fetch."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from ...api.loaded import LoadedModel
from ...api.model import Model, loaded_model
from ...engine import Resources, format_size, write_file
from ...errors import LdangramError
from ...scoring.results import WordScore, perplexity_of
from ...scoring.summaries import word_scores
from ...scoring.topics import list_topics
from ...store import Manifest
from ...store.schema import Text
from ...text.options import TextOptions
from .info import em_passes, facts_of, readable
from .page import bar_cell, cell, escape, page, table

_MAX_TOKENS = 5000
_FULL_SHADE = 1.0  # a difference in log10 probability


def _topics(model: LoadedModel) -> str:
    topics = sorted(list_topics(model.stored, words=12, phrases=6), key=lambda topic: -topic.share)
    rows = (
        (
            cell(str(topic.topic)),
            bar_cell(f"{topic.share:.1%}", topic.share / topics[0].share),
            f'<td><div class="words" dir="auto">{escape(" ".join(topic.words))}</div>'
            f'<div class="phrases" dir="auto">{escape(" · ".join(topic.phrases))}</div></td>',
        )
        for topic in topics
    )
    return "<h2>Topics</h2>" + table(
        ("Topic", "Share of the corpus", "Distinctive words and phrases"), rows
    )


def _chart(caption: str, values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    x_step, y_step = 380 / max(1, len(values) - 1), 150 / (high - low or 1)
    points = " ".join(
        f"{60 + x_step * number:.1f},{160 - y_step * (value - low):.1f}"
        for number, value in enumerate(values)
    )
    return (
        f"<figure><figcaption>{caption}</figcaption>"
        f'<svg viewBox="0 0 450 185" role="img" aria-label="{caption}">'
        f'<path d="M60 10V160H440"/><polyline points="{points}"/>'
        f'<text x="54" y="15" text-anchor="end">{high:.4g}</text>'
        f'<text x="54" y="162" text-anchor="end">{low:.4g}</text>'
        f'<text x="60" y="178">pass 1</text>'
        f'<text x="440" y="178" text-anchor="end">pass {len(values)}</text>'
        "</svg></figure>"
    )


def _convergence(manifest: Manifest) -> str:
    passes = em_passes(manifest)
    charts = []
    for order, group in groupby(passes, key=lambda result: result["order"]):
        bounds = [result["bound"] / result["tokens"] for result in group]
        charts.append(_chart(f"Order {order}: the bound, in nats for each token", bounds))
    charts.append(_chart("α", [result["alpha"] for result in passes]))
    sampled = passes[0]["tokens"] < manifest.stages[Text.name]["tokens"]
    note = '<p class="note">Early passes each see a different sample, so their bound is noisy.</p>'
    return "<h2>Convergence</h2>" + note * sampled + "".join(charts)


def _stages(manifest: Manifest) -> str:
    stages = []
    for name, group in groupby(
        manifest.run["stages"], lambda record: record["stage"].split("-pass-")[0]
    ):
        records = list(group)
        stages.append(
            (name, sum(r["seconds"] for r in records), max(r["peak_rss"] for r in records))
        )
    longest, budget = max(seconds for _, seconds, _ in stages) or 1, manifest.run["budget"]
    rows = (
        (
            cell(name),
            bar_cell(f"{seconds:.1f} s", seconds / longest),
            bar_cell(format_size(rss), min(1, rss / budget)),
        )
        for name, seconds, rss in stages
    )
    return "<h2>Time and memory</h2>" + table(
        ("Stage", "Time", f"Peak RSS, of {format_size(budget)}"), rows
    )


def _first_words(
    model: LoadedModel, text: list[Path], options: TextOptions
) -> Iterator[tuple[WordScore, bool]]:
    """The first tokens of the text, and whether each ends a document."""
    reader = model.reader(text, options)
    left = _MAX_TOKENS
    for batch, scores in model.scored(reader, False, False, threads=1, progress=False):
        ends = set(batch.ends.tolist())
        for count, word in enumerate(word_scores(batch, scores, 0, left), 1):
            yield word, count in ends
        left -= len(batch.numbers)
        if left <= 0:
            return
    if left == _MAX_TOKENS:
        raise LdangramError(f"no words in {reader.name}; check that it is the right input")


def _shaded(word: WordScore) -> str:
    gain = word.log10_probability - word.baseline_log10_probability
    kind = ("helped" if gain > 0 else "hurt") + " unknown" * word.oov
    shade = 0.6 * min(1.0, abs(gain) / _FULL_SHADE)
    shown = "¶" if word.word == "</s>" else escape(word.word)
    return (
        f'<span class="{kind}" style="--shade:{shade:.2f}" title="×{10**gain:.3g}">{shown}</span>'
    )


def _text(model: LoadedModel, text: list[Path], options: TextOptions) -> str:
    words = list(_first_words(model, text, options))
    ours = perplexity_of(sum(word.log10_probability for word, _ in words), len(words))
    baseline = perplexity_of(sum(word.baseline_log10_probability for word, _ in words), len(words))
    paragraph = '<p class="text" dir="auto">'
    body = " ".join(
        _shaded(word) + f"</p>\n{paragraph}" * ends_document for word, ends_document in words
    )
    return (
        f'<h2>Where the topics help</h2><p class="note">The first {len(words):,} tokens have a '
        f"perplexity of {ours:.1f}, and {baseline:.1f} under Kneser-Ney. The topics made a word "
        '<span class="helped">likelier</span> or <span class="hurt">less likely</span>, ten times '
        "at the deepest shade. Hover for the factor. Unknown words are underlined, and ¶ ends a "
        f"sentence.</p>{paragraph}{body}</p>"
    )


def _page(model: LoadedModel, text: list[Path], options: TextOptions) -> bytes:
    manifest = model.stored.manifest
    facts = (
        (f"<th>{name}</th>", cell(value, "fact"))
        for name, value in readable(facts_of(model.stored))
    )
    sections = [table((), facts)]
    if (
        model.stored.topics > 1 and model.path.is_dir()
    ):  # A packed file has no counts to rank words by.
        sections.append(_topics(model))
    if em_passes(manifest):  # Pruning and packing keep the topics, and no record of training.
        sections.append(_convergence(manifest))
    if manifest.run["stages"]:
        sections.append(_stages(manifest))
    if text:
        sections.append(_text(model, text, options))
    return page(model.path.name, sections)


def write_report(
    model: Model,
    output: Path,
    text: list[Path],
    options: TextOptions,
    resources: Resources,
    force: bool,
) -> None:
    loaded = loaded_model(model)
    inputs = [loaded.path, *loaded.reader(text, options).inputs]
    write_file(output, lambda: _page(loaded, text, options), inputs, resources, force)
