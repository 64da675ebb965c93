"""Check rules over arrays of any size."""

from collections.abc import Callable, Sequence

import numpy as np

from ..errors import LdangramError
from ..numeric.jit import Array
from ..store.arrays import DiskArray
from ..store.chunked import ChunkedArray
from .engine import Engine, Span
from .executors import Item

Stored = DiskArray | ChunkedArray


class Rules:
    """Each method raises if its rule is broken. Later rules may rely on earlier ones."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def require(self, holds: object, array: Stored, rule: str) -> None:
        if not holds:
            raise LdangramError(f"{array.path} breaks a rule of the format: {rule}")

    def each(
        self, array: Stored, rule: str, holds: Callable[[Item], bool], parts: Sequence[Item]
    ) -> None:
        self.require(all(self.engine.map(f"checking {array.path.name}", holds, parts)), array, rule)

    def each_block(self, array: Stored, rule: str, holds: Callable[[Array], Array]) -> None:
        """Blocks overlap by a row, so that a rule may compare neighbours."""

        def check(span: Span) -> bool:
            return bool(np.all(holds(array.read(span.start, span.stop + 1))))

        self.each(array, rule, check, self.engine.spans(len(array), 4 * array.row_bytes + 16))

    def within(self, array: Stored, low: float, high: float) -> None:
        rule = f"its values are finite, and lie from {low:,} to {high:,}"
        self.each_block(array, rule, lambda x: (x >= low) & (x <= high) & np.isfinite(x))

    def offsets(self, array: Stored, first: float, last: float, least_step: int) -> None:
        ends = len(array) and (array.read(0, 1)[0], array.read(len(array) - 1)[0])
        self.require(ends == (first, last), array, f"it runs from {first:,} to {last:,}")
        self.each_block(array, "it ascends", lambda values: np.diff(values) >= least_step)
