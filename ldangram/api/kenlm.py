"""The small classes of KenLM's module, so that `import ldangram as kenlm` runs its clients."""

from dataclasses import dataclass
from enum import IntEnum
from functools import total_ordering

from ..scoring.cache_history import CacheHistory
from ..scoring.scorer import Context


class LoadMethod(IntEnum):
    """A model is always mapped. With any method but `LAZY`, the system also starts to read it."""

    LAZY = 0
    POPULATE_OR_LAZY = 1
    POPULATE_OR_READ = 2
    READ = 3
    PARALLEL_READ = 4


class ARPALoadComplain(IntEnum):
    """KenLM's values for `Config.arpa_complain`."""

    ALL = 0
    EXPENSIVE = 1
    NONE = 2


@dataclass
class Config:
    """KenLM's options for loading.

    Attributes:
        load_method: A `LoadMethod`.
        show_progress: Ignored, since loading prints nothing.
        arpa_complain: An `ARPALoadComplain`, also ignored.
    """

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


@total_ordering
class State:
    """Where a text has got to, for `BaseScore`. States can be hashed, sorted and copied.

    Equal ones give every continuation the same score. A model's state holds the last words and
    the topics. A `DecodingView`'s holds only the last words, so many more are equal.
    """

    __slots__ = ("_cache_history", "_memory")

    def __init__(self) -> None:
        self._memory = b""
        self._cache_history: CacheHistory | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._memory == other._memory

    def __lt__(self, other: object) -> bool:
        return self._memory < other._memory if isinstance(other, State) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._memory)

    def __copy__(self) -> "State":
        return state_of(Context(self._memory, self._cache_history))

    def __deepcopy__(self, memo: object) -> "State":
        return self.__copy__()


def state_of(context: Context) -> State:
    state = State()
    state._memory, state._cache_history = context
    return state
