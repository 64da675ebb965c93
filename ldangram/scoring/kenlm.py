"""The small classes of KenLM's module, so that `import ldangram as kenlm` runs its clients."""

from dataclasses import dataclass
from enum import IntEnum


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
    """KenLM's options for loading. Loading here prints nothing, so only `load_method` matters."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


@dataclass(frozen=True, slots=True)
class FullScoreReturn:
    """A word's log10 probability, the length of the longest n-gram found, and if it is unknown."""

    log_prob: float
    ngram_length: int
    oov: bool
