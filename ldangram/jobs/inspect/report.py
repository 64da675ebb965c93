"""`report`: one web page about a model, with no scripts and nothing to fetch."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from ...api.loaded import LoadedModel
from ...api.model import Model, ModelPath, loaded_model
from ...engine import Resources, file_job, format_size
from ...errors import no_words
from ...scoring.results import WordScore, perplexity_of
from ...scoring.summaries import word_scores
from ...scoring.topics import list_topics
from ...store import Manifest, StrPath
from ...store.schema import Text
from ...text.input import Reader
from ...text.options import TextInput, TextOptions
from .classes import classes_of
from .info import em_passes, facts_of, readable
from .page import bar_cell, cell, escape, page, table

_MAX_TOKENS = 5000
_FULL_SHADE = 1.0  # the gain or loss in log10 probability that gets the deepest shade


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
    headings = "Topic", "Share of the corpus", "Distinctive words and phrases"
    return "<h2>Topics</h2>" + table(headings, rows)


def _classes(model: LoadedModel) -> str:
    classes = classes_of(model.stored, words=12)
    rows = (
        (
            cell(str(own.number)),
            bar_cell(f"{own.share:.2%}", own.share / classes[0].share),
            cell(f"{own.size:,}"),
            f'<td><div class="words" dir="auto">{escape(" ".join(own.words))}</div></td>',
        )
        for own in classes
    )
    headings = "Class", "Share of the corpus", "Words", "The commonest"
    return "<h2>Word classes</h2>" + table(headings, rows)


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
    for name, group in groupby(manifest.run["stages"], lambda r: r["stage"].split("-pass-")[0]):
        times, peaks = zip(*((r["seconds"], r["peak_rss"]) for r in group), strict=True)
        stages.append((name, sum(times), max(peaks)))
    longest, budget = max(seconds for _, seconds, _ in stages) or 1, manifest.run["budget"]
    rows = (
        (
            cell(name),
            bar_cell(f"{seconds:.1f} s", seconds / longest),
            bar_cell(format_size(rss), min(1, rss / budget)),
        )
        for name, seconds, rss in stages
    )
    headings = "Stage", "Time", f"Peak RSS, of {format_size(budget)}"
    return "<h2>Time and memory</h2>" + table(headings, rows)


def _first_words(model: LoadedModel, reader: Reader) -> Iterator[tuple[WordScore, bool]]:
    """The first tokens of the text, and whether each ends a document."""
    left = _MAX_TOKENS
    for batch, scores in model.scored(reader, False, False, threads=1, progress=False):
        ends = set(batch.ends.tolist())
        for count, word in enumerate(word_scores(batch, scores, 0, left), 1):
            yield word, count in ends
        left -= len(batch.numbers)
        if left <= 0:
            return
    if left == _MAX_TOKENS:
        raise no_words(reader.name)


def _shaded(word: WordScore) -> str:
    gain = word.log10_probability - word.baseline_log10_probability
    kind = ("helped" if gain > 0 else "hurt") + " unknown" * word.oov
    shade = 0.6 * min(1.0, abs(gain) / _FULL_SHADE)
    shown = "¶" if word.word == "</s>" else escape(word.word)
    return (
        f'<span class="{kind}" style="--shade:{shade:.2f}" title="×{10**gain:.3g}">{shown}</span>'
    )


def _text(model: LoadedModel, reader: Reader) -> str:
    words = list(_first_words(model, reader))
    ours = perplexity_of(sum(word.log10_probability for word, _ in words), len(words))
    baseline = perplexity_of(sum(word.baseline_log10_probability for word, _ in words), len(words))
    parts = "topics and classes" if model.stored.class_model else "topics"
    paragraph = '<p class="text" dir="auto">'
    body = " ".join(_shaded(word) + f"</p>\n{paragraph}" * is_last for word, is_last in words)
    return (
        f'<h2>Where the {parts} help</h2><p class="note">The first {len(words):,} tokens have a '
        f"perplexity of {ours:.1f}, and {baseline:.1f} under Kneser-Ney. The {parts} made a word "
        '<span class="helped">likelier</span> or <span class="hurt">less likely</span>, ten times '
        "at the deepest shade. Hover for the factor. Unknown words are underlined, and ¶ ends a "
        f"sentence.</p>{paragraph}{body}</p>"
    )


def _page(model: LoadedModel, reader: Reader | None) -> bytes:
    stored, manifest = model.stored, model.stored.manifest
    facts = readable(facts_of(stored))
    sections = [table((), ((f"<th>{name}</th>", cell(value, "fact")) for name, value in facts))]
    if stored.topics > 1 and model.path.is_dir():  # A packed file has no counts to rank words by.
        sections.append(_topics(model))
    if em_passes(manifest):  # Pruning and packing keep the topics, and no record of training.
        sections.append(_convergence(manifest))
    if manifest.run["stages"]:
        sections.append(_stages(manifest))
    if reader:
        sections.append(_text(model, reader))
    if stored.class_model and model.path.is_dir():  # It comes last, being long.
        sections.append(_classes(model))
    return page(model.path.name, sections)


def report(
    model: Model | ModelPath,
    output: StrPath,
    *,
    text: TextInput | None = None,
    options: TextOptions | None = None,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Write one self-contained web page about a model: its topics, classes, convergence and costs.

    Args:
        model: A `Model`, or a path that `load` takes.
        output: The HTML file to write.
        text: Also show the start of this text, each word shaded by how much the topics helped.
        options: How to read the text.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`.

    Raises:
        LdangramError: The model or the text cannot be read, or `output` is in the way.
    """
    loaded = loaded_model(model)
    reader = loaded.reader([] if text is None else text, options)
    contents = partial(_page, loaded, None if text is None else reader)
    file_job(Path(output), contents, [loaded.path, *reader.inputs]).run(resources, force)
    return Path(output)
