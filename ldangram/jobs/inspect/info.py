"""`info`: what a store's manifest says of it."""

from pathlib import Path
from typing import Any

from ...engine import format_size
from ...methods.registry import method_of, open_model
from ...ngrams.model import StoredModel, live_topics
from ...store import Manifest, Store, StrPath, Summary, is_packed, open_store
from ...store.migrations import posterior_sizes
from ...store.schema import Baseline, Text

_MODEL_SETTINGS = ("method", "topics", "classes", "order", "seed", "min_count", "max_size")
_TEXT_SETTINGS = ("tokenize", "lowercase", "tokenizer")


def em_passes(manifest: Manifest) -> list[Summary]:
    """Each EM pass's order, tokens, bound, α and seconds."""
    seconds = {record["stage"]: record["seconds"] for record in manifest.run["stages"]}
    return [
        {key: summary[key] for key in ("order", "tokens", "bound", "alpha")}
        | {"seconds": seconds[name]}
        for name, summary in manifest.stages.items()
        if "bound" in summary
    ]


def facts_of(store: Store) -> Summary:
    manifest = store.manifest
    facts: Summary = {
        "kind": manifest.kind,
        "format_version": manifest.version,
        "settings": manifest.settings,
        "text": store.summary(Text),
        "vocabulary": store.sizes[0],
        "bytes": sum(record["bytes"] for record in manifest.files.values()),
        "seconds": round(sum(record["seconds"] for record in manifest.run["stages"]), 3),
        "peak_rss": max((record["peak_rss"] for record in manifest.run["stages"]), default=0),
    }
    if manifest.kind != "vocabulary":
        facts["ngrams"] = store.sizes
    if manifest.kind == "model":
        model = StoredModel.of(store)
        method_of(model)  # It refuses a method that this release lacks.
        facts["discounts"] = [columns[0] for columns in store.summary(Baseline)["discounts"]]
        facts["sum_error"] = model.sum_error
        facts["passes"] = em_passes(manifest)
        if class_model := model.class_model:
            facts["class_ngrams"] = class_model.sizes
        facts["live_topics"] = live_topics(model.topic_tokens)
    if sizes := posterior_sizes(manifest.stages):
        facts["rows"] = sizes
    return facts


def info(store: StrPath) -> dict[str, Any]:
    """Tell what a store holds and how it was made.

    Args:
        store: A vocabulary, an index, a model's folder or a packed file.

    Returns:
        Facts that JSON can hold: the `kind`, `format_version` and `settings`, the training `text`'s
        totals, the `vocabulary`'s size, and the `bytes`, `seconds` and `peak_rss` that it took. An
        index adds each order's `ngrams`. A model also adds its `discounts`, `sum_error`, EM
        `passes` and `live_topics`, any `class_ngrams`, and under shrinkage each order's topic
        `rows`.

    Raises:
        LdangramError: `store` is not a finished store, or is damaged.
    """
    path = Path(store)
    return facts_of(open_model(path) if is_packed(path) else open_store(path))


def _by_order(counts: list[int]) -> str:
    return "  ".join(f"{order}: {count:,}" for order, count in enumerate(counts, 1))


def readable(facts: Summary) -> list[tuple[str, str]]:
    """A label and a value for each of the facts of `info` that people want to see."""
    settings, text = facts["settings"], facts["text"]
    rows = [("kind", f"{facts['kind']}, format version {facts['format_version']}")]
    if settings["made_by"] != "train" or settings["base"]:
        rows.append(("made by", settings["made_by"].replace("train", "train --base")))
    rows += [
        (name.replace("_", " "), "yes" if settings[name] is True else str(settings[name]))
        for name in _MODEL_SETTINGS + _TEXT_SETTINGS
        if settings.get(name) is not None and settings[name] is not False
    ]
    if text:
        rows += [(name, f"{text[name]:,}") for name in ("documents", "sentences", "words")]
        rows.append(("median document", f"{text['median_document_tokens']:,} tokens"))
    rows.append(("vocabulary", f"{facts['vocabulary']:,}"))
    if "ngrams" in facts:
        rows.append(("n-grams", _by_order(facts["ngrams"])))
    if "class_ngrams" in facts:
        rows.append(("class n-grams", _by_order(facts["class_ngrams"])))
    if "rows" in facts:
        rows.append(("with topic rows", _by_order(facts["rows"])))
    if settings.get("topics", 1) > 1:
        rows.append(("live topics", f"{facts['live_topics']} of {settings['topics']}"))
    if passes := facts.get("passes"):
        rows.append(("EM", f"{len(passes)} passes, ending with alpha {passes[-1]['alpha']:.4g}"))
    if facts.get("sum_error", 0) > 1e-5:
        rows.append(("sums to one within", f"{facts['sum_error']:.2g}"))
    rows.append(("size", format_size(facts["bytes"])))
    if facts["peak_rss"]:
        peak = format_size(facts["peak_rss"])
        rows.append(("built in", f"{facts['seconds']:.1f} s, peak RSS {peak}"))
    return rows
