"""What to train."""

from dataclasses import dataclass
from typing import Any

from ..errors import LdangramError
from ..limits import MAX_TOPICS

METHODS = ("shrinkage", "kulhanek")
STARTS = ("lower", "random")
START_ALPHA = 0.1
# Fitted before the topics have separated, α runs away and they all come out the same.
HELD_ALPHA_PASSES = 10

_DEFAULTS: dict[str, dict[str, Any]] = {
    "shrinkage": {"passes": 24, "tolerance": 0.0, "inner_iterations": 10, "inner_tolerance": 0.0},
    "kulhanek": {"passes": 60, "tolerance": 1e-5, "inner_iterations": 50, "inner_tolerance": 1e-5},
}


@dataclass(frozen=True)
class Settings:
    topics: int
    method: str
    seed: int
    alpha: float | None  # None to fit it
    start: str
    passes: int
    tolerance: float
    inner_iterations: int
    inner_tolerance: float

    @classmethod
    def choose(
        cls,
        topics: int,
        method: str,
        seed: int,
        alpha: float | None,
        start: str,
        **stopping: float | None,
    ) -> "Settings":
        """Fill in the method's own stopping rules wherever `stopping` has None."""
        if method not in METHODS:
            raise LdangramError(f"--method must be one of {', '.join(METHODS)}")
        given: dict[str, Any] = {
            name: value for name, value in stopping.items() if value is not None
        }
        chosen: dict[str, Any] = (
            _DEFAULTS[method] | given | {"topics": topics, "seed": seed, "alpha": alpha}
        )
        # numpy's scalars, as a parameter sweep gives them, cannot be stored as JSON.
        plain = {
            name: value.item() if hasattr(value, "item") else value
            for name, value in chosen.items()
        }
        return cls(method=method, start=start, **plain)

    def __post_init__(self) -> None:
        for holds, rule in (
            (1 <= self.topics <= MAX_TOPICS, f"--topics must be from 1 to {MAX_TOPICS}"),
            (self.seed >= 0, "--seed must be 0 or more"),
            (
                self.alpha is None or 1e-4 <= self.alpha <= 1e4,
                "--alpha must be from 0.0001 to 10000",
            ),
            (self.start in STARTS, f"--start must be one of {', '.join(STARTS)}"),
            (self.start == "lower" or self.method == "kulhanek", "--start needs --method kulhanek"),
            (self.passes >= 1, "--passes must be 1 or more"),
            (self.inner_iterations >= 1, "--inner-iterations must be 1 or more"),
            (self.tolerance >= 0 and self.inner_tolerance >= 0, "a tolerance must be 0 or more"),
        ):
            if not holds:
                raise LdangramError(rule)

    def converged(self, bound: float, previous: float) -> bool:
        return abs(bound - previous) < self.tolerance * abs(previous)
