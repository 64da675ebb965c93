#!/usr/bin/env python3
"""Fit the rates and gates that new models start with, and write them into the package."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import numpy as np
from measuring import EXISTING

from ldangram.api.model import loaded_model
from ldangram.jit.kernels import Array
from ldangram.jobs.tune.fitting import Sample, fit_cache_gates, fit_rates, fit_topics_gate, watch
from ldangram.scoring import adaptation
from ldangram.scoring.adaptation import Adaptation
from ldangram.scoring.sampling import draw_sample
from ldangram.scoring.scorer import Scorer
from ldangram.store.schema import CACHE_EXPERTS, CACHE_FEATURES, MODEL_FEATURES
from ldangram.text.symbols import END

FIRST_RATES = np.array([(3, 0.97), (1, 0.999), (0.3, 0.85)])  # at 20 topics
SHORT_TOKENS = 30
CASES = {"as it is": 200_000, "with no breaks": 40_000, "in short documents": 40_000}


def forms(sample: Sample) -> list[Sample]:
    """The text in each form of `CASES`, so that the defaults suit any length of document."""
    sentences = np.flatnonzero(sample.ids == END) + 1
    short = sentences[np.flatnonzero(np.diff(sentences // SHORT_TOKENS, prepend=0))]
    ends = sample.ends, sample.ends[-1:], np.union1d(short, sample.ends)
    return [Sample(sample.ids, document_ends) for document_ends in ends]


def rounded(values: Array, digits: int = 3) -> Any:
    return values.astype(float).round(digits).tolist()


@click.command()
@click.argument("models", nargs=-1, required=True, type=EXISTING)
@click.option("--text", type=EXISTING, required=True, help="The development text.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default=Path(adaptation.__file__).with_name(adaptation.DEFAULTS),
)
def main(models: tuple[Path, ...], text: Path, output: Path) -> None:
    """Fit to MODELS, of every method and of several sizes.

    The first with each method and K gives the rates there. All of a method's share one gate.
    """
    blank = Adaptation(
        FIRST_RATES,
        np.zeros((MODEL_FEATURES, 1 + len(FIRST_RATES))),
        np.zeros((2, CACHE_FEATURES, 1 + CACHE_EXPERTS)),
    )
    rates: dict[str, dict[int, Array]] = defaultdict(dict)
    seen: dict[str, list[Array]] = defaultdict(list)
    for model in map(loaded_model, models):
        stored, topics = model.stored, model.stored.topics
        batches = model.batches(model.reader(text, None))
        sample = Sample.of(
            draw_sample(batches, 10**6, stretch_tokens=10**6), model.encoder.vocabulary
        )
        by_topics = rates[stored.method_name]
        if topics not in by_topics:
            start = blank._replace(rates=FIRST_RATES * [(topics / 20) ** 0.5, 1])
            by_topics[topics] = fit_rates(stored, start, sample)
        scorer = Scorer(stored, blank._replace(rates=by_topics[topics]))
        for form, max_cases in zip(forms(sample), CASES.values(), strict=True):
            seen[stored.method_name].append(watch(scorer, form, True, max_cases))
    gates = {name: fit_topics_gate(blank, np.concatenate(cases)) for name, cases in seen.items()}
    cache = fit_cache_gates(blank._replace(topics=gates["shrinkage"]), np.vstack(seen["shrinkage"]))
    methods = {
        name: {
            "rates": {topics: rounded(pair, 4) for topics, pair in sorted(rates[name].items())},
            "topics": rounded(gate),
        }
        for name, gate in gates.items()
    }
    fitted = json.dumps({"methods": methods, "cache": rounded(cache)})
    output.write_text(fitted.replace("], ", "],\n") + "\n")


if __name__ == "__main__":
    main()
