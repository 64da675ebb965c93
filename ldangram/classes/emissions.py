"""The arrays of the stage `Classes`: each word's class and P(w | c), and each class's Z."""

from functools import partial
from pathlib import Path

import numpy as np

from ..engine import Engine, copy_rows
from ..jit import Array
from ..ngrams.checks import Checker
from ..ngrams.model import SUM_TOLERANCE, StoredModel
from ..store import DiskArray
from ..store.rows import Computed, Rows, cut
from ..store.schema import Classes, Posteriors

_CELLS_PER_READ = 1 << 18  # It is fixed, so that sums do not depend on the memory.


def _class_sums(of_words: Rows, values: Rows, classes: int) -> Array:
    """The sum over each class's words of `values`, which has a row for each word."""
    sums = np.zeros((classes, *values.read(0, 1).shape[1:]))
    for span in cut(len(of_words), max(1, _CELLS_PER_READ // sums[0].size)):
        np.add.at(sums, of_words.read(*span), values.read(*span).astype(np.float64))
    return sums


def _share(totals: Array, of_words: Array, weights: Array) -> Array:
    return weights / totals[of_words]


def _scale_rows(scales: Array, rows: Array) -> Array:
    return scales[:, None] * rows


def _normalisers(of_words: Rows, emissions: Rows, posteriors: Rows | None, classes: int) -> Array:
    """Z(c), the mean of π(w) under P(w | c). The words' `posteriors` come first.

    One topic has none. A class that has lost all its words to a lexicon gets ones too.
    """
    if posteriors is None:
        return np.ones((classes, 1))
    sums = _class_sums(of_words, Computed(_scale_rows, emissions, posteriors), classes)
    totals = _class_sums(of_words, emissions, classes)[:, None]
    return np.divide(sums, totals, out=np.ones_like(sums), where=totals > 0)


def write_normalisers(
    of_words: Rows, emissions: Rows, posteriors: Rows | None, classes: int, folder: Path
) -> None:
    sums = _normalisers(of_words, emissions, posteriors, classes)
    DiskArray.save(Classes.normalisers.inside(folder), sums.astype(np.float32))


def write_emissions(
    engine: Engine, of_words: Rows, weights: Rows, posteriors: Rows | None, count: int, folder: Path
) -> None:
    """All three arrays, for `count` classes. Within a class, P(w | c) goes with `weights`."""
    copy_rows(engine, "emissions", of_words, Classes.of_words.create(folder, len(of_words)))
    share = partial(_share, _class_sums(of_words, weights, count))
    emissions = Classes.emissions.create(folder, len(of_words))
    copy_rows(engine, "emissions", Computed(share, of_words, weights), emissions, 48)
    write_normalisers(of_words, emissions, posteriors, count, folder)


def check_emissions(rules: Checker, model: StoredModel) -> None:
    of_words, emissions, normalisers = (field.open(model) for field in Classes.fields())
    sums = _class_sums(of_words, emissions, len(normalisers))
    least = 0 if model.manifest.settings.get("lexicon") else 1 - SUM_TOLERANCE
    holds = least <= sums.min() <= sums.max() <= 1 + SUM_TOLERANCE
    rules.require(holds, emissions, "each class's sum to 1")
    posteriors = Posteriors.posteriors.open(model) if model.topics > 1 else None
    expected = _normalisers(of_words, emissions, posteriors, len(normalisers))
    holds = np.allclose(normalisers.read(), expected, SUM_TOLERANCE)
    rules.require(holds, normalisers, "it agrees with the emissions and the posteriors")
