"""Check the rules of the stored format over arrays of any size, a block at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from ..errors import LdangramError
from ..jit import Array
from ..store import ChunkedArray, DiskArray
from ..store.rows import Span
from .engine import Engine
from .executors import Item

Checked = DiskArray | ChunkedArray


class Checker:
    """Each method raises if its rule is broken. Later rules may rely on earlier ones."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def require(self, holds: object, array: Checked, rule: str) -> None:
        if not holds:
            raise LdangramError(f"{array.path} breaks a rule of the format: {rule}")

    def each(
        self, array: Checked, rule: str, holds: Callable[[Item], bool], parts: Sequence[Item]
    ) -> None:
        self.require(all(self.engine.map(f"checking {array.path.name}", holds, parts)), array, rule)

    def each_block(self, array: Checked, rule: str, holds: Callable[[Array], Array]) -> None:
        """Blocks overlap by a row, so that a rule may compare neighbours."""

        def check(span: Span) -> bool:
            return bool(np.all(holds(array.read(span.start, span.stop + 1))))

        self.each(array, rule, check, self.engine.spans(len(array), 4 * array.row_bytes + 16))

    def within(self, array: Checked, low: float, high: float) -> None:
        rule = f"its values are finite, and lie from {low:,} to {high:,}"
        self.each_block(array, rule, lambda x: (x >= low) & (x <= high) & np.isfinite(x))

    def offsets(self, array: Checked, first: float, last: float, least_step: int) -> None:
        ends = len(array) and (array.read(0, 1)[0], array.read(len(array) - 1)[0])
        self.require(ends == (first, last), array, f"it runs from {first:,} to {last:,}")
        self.each_block(array, "it ascends", lambda values: np.diff(values) >= least_step)
