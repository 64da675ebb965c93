"""What a caller holds between words."""

from functools import total_ordering

from .scorer import Context
from .trails import Trail


@total_ordering
class State:
    """Where a text has got to, for `BaseScore`. States can be hashed, sorted and copied.

    Equal ones give every continuation the same score. A model's state holds the last words and
    the topics. A `DecodingView`'s holds only the last words, so many more are equal.
    """

    __slots__ = ("_memory", "_trail")

    def __init__(self) -> None:
        self._memory = b""
        self._trail: Trail | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._memory == other._memory

    def __lt__(self, other: object) -> bool:
        return self._memory < other._memory if isinstance(other, State) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._memory)

    def __copy__(self) -> "State":
        return state_of(Context(self._memory, self._trail))

    def __deepcopy__(self, memo: object) -> "State":
        return self.__copy__()


def state_of(context: Context) -> State:
    state = State()
    state._memory, state._trail = context
    return state
