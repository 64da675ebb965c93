"""How a model holds its n-grams: all orders end to end, so that one number names any of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..store.arrays import DiskArray
from ..store.fields import Root
from ..store.schema import Ngrams
from .tables import Table


@dataclass(frozen=True)
class Layout:
    starts: tuple[int, ...]  # order n has the rows from starts[n - 1] up to starts[n]

    @classmethod
    def of(cls, sizes: Sequence[int]) -> "Layout":
        return cls(tuple(accumulate(sizes, initial=0)))

    @classmethod
    def of_tables(cls, tables: Sequence[Table]) -> "Layout":
        return cls.of([table.size for table in tables])

    @property
    def order(self) -> int:
        return len(self.starts) - 1

    @property
    def orders(self) -> range:
        return range(1, self.order + 1)

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @property
    def histories(self) -> int:
        """Every row below the highest order can be a history."""
        return self.starts[-2]

    def size(self, order: int) -> int:
        return self.starts[order] - self.starts[order - 1]

    def part(self, array: DiskArray, order: int) -> DiskArray:
        return array.view(self.starts[order - 1], self.starts[order])

    def tables(self, model: Root) -> list[Table]:
        words, offsets = Ngrams.words.open(model), Ngrams.offsets.open(model)
        return [Table(1, self.size(1))] + [
            Table(
                order,
                self.size(order),
                self.part(words, order),
                offsets.view(self.starts[order - 2], self.starts[order - 1] + 1),
                self.starts[order - 1],
            )
            for order in self.orders[1:]
        ]
