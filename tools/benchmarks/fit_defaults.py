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
from ldangram.scoring.adaptation import ALONE, WITH_TOPICS, Adaptation
from ldangram.scoring.sampling import draw_sample
from ldangram.scoring.scorer import Scorer
from ldangram.text.symbols import END

FIRST_RATES = np.array([(3, 0.97), (1, 0.999), (0.3, 0.85)])  # at 20 topics
SHIPPED = Path(adaptation.__file__).with_name(adaptation.DEFAULTS)
STEPS = 20_000  # of Adam: ten times as many as `tune` takes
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
@click.option("-o", "--output", type=click.Path(path_type=Path), default=SHIPPED)
def main(models: tuple[Path, ...], text: Path, output: Path) -> None:
    """Fit to MODELS, of several sizes, and replace the defaults for their kinds.

    The first with each method and K gives the rates there. All of a method's share one gate. Those
    with classes keep their rates, and share two gates if they have topics, and two others if not.
    """
    fitted = json.loads(SHIPPED.read_text())
    rates: dict[str, dict[int, Array]] = defaultdict(dict)
    seen: dict[str, list[Array]] = defaultdict(list)
    blanks: dict[str, Adaptation] = {}
    for model in map(loaded_model, models):
        stored, topics = model.stored, model.stored.topics
        drawn = draw_sample(model.batches(model.reader(text, None)), 10**6, stretch_tokens=10**6)
        sample, own = Sample.of(drawn, model.encoder.vocabulary), Adaptation.of(stored)
        kind = (WITH_TOPICS if topics > 1 else ALONE) if own.has_classes else stored.method_name
        blanks[kind] = blank = Adaptation(own.rates, 0 * own.topics, 0 * own.cache)
        if not own.has_classes:
            if topics not in rates[kind]:
                start = blank._replace(rates=FIRST_RATES * [(topics / 20) ** 0.5, 1])
                rates[kind][topics] = fit_rates(stored, start, sample)
            blank = blank._replace(rates=rates[kind][topics])
        for form, max_cases in zip(forms(sample), CASES.values(), strict=True):
            seen[kind].append(watch(Scorer(stored, blank), form, True, max_cases))
    for kind, blank in blanks.items():
        cases = np.concatenate(seen.pop(kind))
        gate = fit_topics_gate(blank, cases, STEPS)
        cache = fit_cache_gates(blank._replace(topics=gate), cases, STEPS)
        if blank.has_classes:
            fitted["classes"][kind] = rounded(gate), rounded(cache[0])
            continue
        by_topics = {topics: rounded(pair, 4) for topics, pair in sorted(rates[kind].items())}
        fitted["methods"][kind] = {"rates": by_topics, "topics": rounded(gate)}
        if kind == "shrinkage":
            fitted["cache"] = rounded(cache)
    output.write_text(json.dumps(fitted).replace("], ", "],\n") + "\n")


if __name__ == "__main__":
    main()
