"""The weights of a hypothesis's features. Its total is their weighted sum, and the lowest wins."""

import json
import math
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from ...errors import LdangramError
from ...store import StrPath
from ...text.input import check_inputs
from .features import EXTRAS, PENALTIES, PRIMED

Weights = Mapping[str, Any]

DEFAULTS = "weights.json"  # tools/benchmarks/speech.py writes it.
# What each system weighs besides the decoder's costs. The first is all that KenLM offers.
SYSTEMS = {
    "kneser_ney": ("kneser_ney", *PENALTIES),
    "kneser_ney_with_support": ("kneser_ney", *PENALTIES, *EXTRAS, PRIMED),
    "full": ("model", *PENALTIES, *EXTRAS, PRIMED),
}
# For weights that were tuned with no names and terms. Tuning gives every total about one scale.
_PRIMED_WEIGHT = -1.5
_FEATURE = re.compile("|".join((r"cost(_\d+)?", "kneser_ney", *SYSTEMS["full"])))


def _check(weights: Any, name: object) -> Weights:
    if not isinstance(weights, Mapping) or not all(
        isinstance(weights.get(system), Mapping) for system in SYSTEMS
    ):
        raise LdangramError(f"{name}: expected weights for {', '.join(SYSTEMS)}, as tuning gives")
    for system in SYSTEMS:
        for feature, weight in weights[system].items():
            if not _FEATURE.fullmatch(feature):
                raise LdangramError(f"{name}: there is no feature {feature!r}")
            if not isinstance(weight, int | float) or not math.isfinite(weight):
                raise LdangramError(f"{name}: the weight of {feature} is not a number")
    return weights


def _with_primed(weights: Weights) -> Weights:
    weighing = (system for system, names in SYSTEMS.items() if PRIMED in names)
    return {**weights, **{name: {PRIMED: _PRIMED_WEIGHT, **weights[name]} for name in weighing}}


def load_weights(source: Weights | StrPath | None, cache: bool) -> Weights:
    """Read and check weights, or with None give the defaults."""
    if source is None:
        shipped = json.loads(files(__package__).joinpath(DEFAULTS).read_text())
        return _with_primed(next(each for each in shipped if each["cache"] == bool(cache)))
    if isinstance(source, Mapping):
        weights = _check(source, "the weights")
    else:
        check_inputs([Path(source)])
        try:
            weights = _check(json.loads(Path(source).read_bytes()), source)
        except ValueError as error:
            raise LdangramError(
                f"{source} is not JSON ({error}); give a file of tuned weights"
            ) from None
    if cache and not weights.get("cache"):
        raise LdangramError("these weights were tuned without the cache; leave out `cache`")
    return _with_primed(weights)


def check_costs(weights: Weights, features: Mapping[str, object]) -> None:
    """Refuse weights for another number of decoder costs than the lists have."""
    weighed = sum(name.startswith("cost") for name in weights["full"])
    listed = sum(name.startswith("cost") for name in features)
    if weighed != listed:
        raise LdangramError(
            f"the weights are for {weighed} of the decoder's costs, and the lists have {listed}; "
            "fit them to lists like these with `tune` (in Python, tune_weights)"
        )
