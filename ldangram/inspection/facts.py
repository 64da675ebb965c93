"""What a store's manifest says of it."""

from pathlib import Path

from ..engine.budget import format_size
from ..store.manifest import FORMAT_VERSION, Manifest, Summary, open_store


def em_passes(manifest: Manifest) -> list[Summary]:
    """Each pass's order, tokens, bound, α and seconds."""
    seconds = {record["stage"]: record["seconds"] for record in manifest.run["stages"]}
    return [
        {key: summary[key] for key in ("order", "tokens", "bound", "alpha")}
        | {"seconds": seconds[name]}
        for name, summary in manifest.stages.items()
        if "bound" in summary
    ]


def facts_of(path: Path) -> Summary:
    manifest = open_store(path, "vocabulary", "index", "model")
    stages = manifest.stages
    facts: Summary = {
        "kind": manifest.kind,
        "format_version": FORMAT_VERSION,
        "settings": manifest.settings,
        "text": stages["text"],
        "vocabulary": stages["vocabulary"]["size"],
        "bytes": sum(record["bytes"] for record in manifest.files.values()),
        "seconds": round(sum(record["seconds"] for record in manifest.run["stages"]), 3),
        "peak_rss": max(record["peak_rss"] for record in manifest.run["stages"]),
    }
    if manifest.kind == "index":
        orders = range(2, manifest.settings["order"] + 1)
        facts["ngrams"] = [facts["vocabulary"], *(stages[f"order-{n}"]["rows"] for n in orders)]
    if manifest.kind == "model":
        facts["ngrams"] = stages["ngrams"]["sizes"]
        facts["discounts"] = [columns[0] for columns in stages["baseline"]["discounts"]]
        facts["passes"] = em_passes(manifest)
    if "rows" in stages:
        facts["rows"] = stages["rows"]["sizes"]
    return facts


def _by_order(counts: list[int]) -> str:
    return "  ".join(f"{order}: {count:,}" for order, count in enumerate(counts, 1))


def readable(facts: Summary) -> list[tuple[str, str]]:
    settings, text = facts["settings"], facts["text"]
    rows = [("kind", f"{facts['kind']}, format version {facts['format_version']}")]
    names = ("method", "topics", "order", "seed", "min_count", "max_size", "tokenize", "lowercase")
    rows += [
        (name.replace("_", " "), "yes" if settings[name] is True else str(settings[name]))
        for name in names
        if settings.get(name) is not None and settings[name] is not False
    ]
    rows += [(name, f"{text[name]:,}") for name in ("documents", "sentences", "words")]
    rows.append(("median document", f"{text['median_document_tokens']:,} tokens"))
    rows.append(("vocabulary", f"{facts['vocabulary']:,}"))
    if "ngrams" in facts:
        rows.append(("n-grams", _by_order(facts["ngrams"])))
    if "rows" in facts:
        rows.append(("with topic rows", _by_order(facts["rows"])))
    if passes := facts.get("passes"):
        rows.append(("EM", f"{len(passes)} passes, ending with alpha {passes[-1]['alpha']:.4g}"))
    rows.append(("size", format_size(facts["bytes"])))
    rows.append(
        ("built in", f"{facts['seconds']:.1f} s, peak RSS {format_size(facts['peak_rss'])}")
    )
    return rows
