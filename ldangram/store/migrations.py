"""How the manifests and settings of earlier format versions differ from today's.

Version 1 has no gates, fewer settings, and other rules for words. Version 2 has no sketch.
Both lay out a model's arrays in another way, which `methods.migrations` converts.
"""

from typing import Any

from .fields import Stage
from .schema import Gate, Topics, Words

Summaries = dict[str, dict[str, Any]]

# Settings that came after version 1, with the value that a store which lacks them was made with.
LATER_SETTINGS: dict[str, object] = {
    "tuned_from": None,
    "tokenizer": None,
    "split": "unicode",
    "document_start": None,
    "encoding_errors": "strict",
    "made_by": "train",
    "base": None,
}
FIRST_PACKED_VERSION = 2
RETIRED_STAGES = ("rows",)
# What release 0.2 left in a store if it was killed just after publishing it.
LEFTOVERS = ("writer.lock", "replaced.tmp")


def predates(version: int, stage: type[Stage]) -> bool:
    """Whether a store of that version lacks a stage that today's always have."""
    return version == 1 and stage is Gate


def word_rules(stages: Summaries) -> int:
    """The version of `schema.WORD_RULES` by which a store's words were read."""
    return stages[Words.name].get("rules", 1)


def posterior_sizes(stages: Summaries) -> list[int]:
    """How many topic posteriors a model has of each order, or nothing if its method has none."""
    return (stages.get("rows") or stages.get(Topics.name, {})).get("sizes", [])


def only_rate(stages: Summaries, topics: int) -> tuple[float, float]:
    """(s, λ) for a model from before the gates, which followed its topics at one rate."""
    summary = stages[Topics.name]
    return summary.get("prior", summary["alpha"] * topics), summary.get("decay", 1.0)
