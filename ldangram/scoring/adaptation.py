"""The numbers by which a model adapts: its topics' rates, and the weights of its gates."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import LdangramError
from ..jit import Array
from ..ngrams.model import StoredModel
from ..store import DiskArray, Summary
from ..store.migrations import only_rate
from ..store.schema import MAX_RATES, MODEL_FEATURES, Gate

DEFAULTS = "adaptation.json"  # tools/benchmarks/fit_defaults.py writes it.
ALONE, WITH_TOPICS = "alone", "with topics"  # name its two pairs of gates for classes
_MIN_FORGETTING, _MAX_FORGETTING = 1e-4, 0.5  # 1 − λ
_OFF = -1000.0  # a weight that closes the gate to an expert


@cache
def _shipped() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath(DEFAULTS).read_text())


def rates_from_logs(logs: Array) -> Array:
    """Rows of (s, λ) from those of (ln s, ln(1 − λ)), in which rates are fitted and compared."""
    prior, forgetting = np.exp(logs).T
    return np.column_stack((prior, 1 - forgetting.clip(_MIN_FORGETTING, _MAX_FORGETTING)))


def logs_of_rates(rates: Array) -> Array:
    return np.log(np.column_stack((rates[:, 0], np.maximum(1 - rates[:, 1], _MIN_FORGETTING))))


def _rates_for(topics: int, fitted: dict[str, Any]) -> Array:
    """Follow the rates fitted at a few K. Beyond those, s goes with √K and λ stays."""
    sizes = np.log([int(size) for size in fitted])
    logs = np.array([logs_of_rates(np.array(rates)) for rates in fitted.values()])
    nearest = np.log(topics).clip(sizes[0], sizes[-1])
    found = np.apply_along_axis(lambda column: np.interp(nearest, sizes, column), 0, logs)
    found[:, 0] += (np.log(topics) - nearest) / 2
    return rates_from_logs(found)


class Adaptation(NamedTuple):
    rates: Array  # (E, 2): s and λ. The first gives a document's topic weights.
    topics: Array  # (features, experts): the gate over Kneser-Ney, the rates and any classes
    cache: Array  # (2, features, experts): over the cache and that result, or Kneser-Ney

    @property
    def has_classes(self) -> bool:
        return len(self.topics) > MODEL_FEATURES

    def with_classes(self, topics: Array, cache: Array) -> "Adaptation":
        """With these gates over the classes too. Kneser-Ney's own is only padded."""
        gates = np.zeros((2, *cache.shape))
        gates[0], gates[1, : self.cache.shape[1], : self.cache.shape[2]] = cache, self.cache[1]
        return Adaptation(self.rates, topics, gates)

    def doubting(self, topics: float, classes: float) -> "Adaptation":
        """With these taken off the logits of the experts that use the topics, and the classes."""
        gate = self.topics.copy()
        biases = gate[0].reshape(-1, 1 + len(self.rates))  # The words' experts, then any classes'.
        biases[:, 1:] -= topics
        biases[1:] -= classes
        return self._replace(topics=gate)

    @classmethod
    def default(
        cls, method: str, topics: int, has_classes: bool = False, is_unigram: bool = False
    ) -> "Adaptation":
        if has_classes:
            gates = _shipped()["classes"][WITH_TOPICS if topics > 1 else ALONE]
            return cls.default(method, topics).with_classes(*map(np.array, gates))
        cache = np.array(_shipped()["cache"])
        if topics == 1:
            return cls(np.empty((0, 2)), np.zeros((MODEL_FEATURES, 1)), cache[[1, 1]])
        methods = _shipped()["methods"]
        own = methods.get(method, methods["shrinkage"])  # until a new method's have been fitted
        # kulhanek's own gate distrusts the topics' sparse n-grams, of which order 1 has none.
        gate = (methods["shrinkage"] if is_unigram else own)["topics"]
        return cls(_rates_for(topics, own["rates"]), np.array(gate), cache)

    @classmethod
    def of(cls, model: StoredModel) -> "Adaptation":
        if model.should_have(Gate):
            stored = cls._make(model.mapped(Gate.rates, Gate.topics, Gate.cache))
            if len(stored.rates) > MAX_RATES:
                raise LdangramError(f"{model.path} has over {MAX_RATES} rates; rebuild it")
            return stored
        found = cls.default(model.method_name, model.topics)
        if model.topics > 1:
            rate_alone = np.zeros((MODEL_FEATURES, 2))
            rate_alone[0, 0] = _OFF
            rate = only_rate(model.manifest.stages, model.topics)
            found = cls(np.array([rate]), rate_alone, found.cache)
        return cls._make(array.astype(np.float32) for array in found)  # as `upgrade` stores them

    def write(self, folder: Path, tuning: Summary | None = None) -> Summary:
        for field, values in zip((Gate.rates, Gate.topics, Gate.cache), self, strict=True):
            DiskArray.save(field.inside(folder), values.astype(field.dtype))
        return {"rates": len(self.rates), "tuning": tuning}
