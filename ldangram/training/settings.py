"""What to train."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import LdangramError
from ..limits import MAX_TOPICS

STARTS = ("lower", "random")
START_ALPHA = 0.1
# Fitted before the topics have separated, α runs away and they all come out the same.
HELD_ALPHA_PASSES = 10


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
    def choose(cls, defaults: Mapping[str, float], **given: Any) -> "Settings":
        """Fill in the method's own stopping rules, `defaults`, wherever they are given as None."""
        chosen = given | {name: value for name, value in defaults.items() if given[name] is None}
        # numpy's scalars, as a parameter sweep gives them, cannot be stored as JSON.
        plain: dict[str, Any] = {
            name: value.item() if hasattr(value, "item") else value
            for name, value in chosen.items()
        }
        return cls(**plain)

    def __post_init__(self) -> None:
        for holds, rule in (
            (1 <= self.topics <= MAX_TOPICS, f"--topics must be from 1 to {MAX_TOPICS}"),
            (self.seed >= 0, "--seed must be 0 or more"),
            (
                self.alpha is None or 1e-4 <= self.alpha <= 1e4,
                "--alpha must be from 0.0001 to 10000",
            ),
            (self.start in STARTS, f"--start must be one of {', '.join(STARTS)}"),
            (self.passes >= 1, "--passes must be 1 or more"),
            (self.inner_iterations >= 1, "--inner-iterations must be 1 or more"),
            (self.tolerance >= 0 and self.inner_tolerance >= 0, "a tolerance must be 0 or more"),
        ):
            if not holds:
                raise LdangramError(rule)

    def converged(self, bound: float, previous: float) -> bool:
        return abs(bound - previous) < self.tolerance * abs(previous)
