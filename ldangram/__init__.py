"""LDA/n-gram composite language models, trained out of core.

The names in `__all__` are the whole public interface. They are imported on first use, because
numba is slow to import and `ldangram --help` has no need of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .building import index, train
    from .engine.resources import Resources
    from .errors import LdangramError
    from .model.topics import Topic
    from .scoring.document import Document, State
    from .scoring.model import Model, load
    from .scoring.results import DocumentScore, Evaluation, SentenceScore, WordScore
    from .text.options import TextOptions
    from .tuning.tune import Tuning, tune

__version__ = "0.2.0"
__all__ = [
    "Document",
    "DocumentScore",
    "Evaluation",
    "LdangramError",
    "Model",
    "Resources",
    "SentenceScore",
    "State",
    "TextOptions",
    "Topic",
    "Tuning",
    "WordScore",
    "index",
    "load",
    "train",
    "tune",
]

_HOMES = {
    "Document": "scoring.document",
    "DocumentScore": "scoring.results",
    "Evaluation": "scoring.results",
    "LdangramError": "errors",
    "Model": "scoring.model",
    "Resources": "engine.resources",
    "SentenceScore": "scoring.results",
    "State": "scoring.document",
    "TextOptions": "text.options",
    "Topic": "model.topics",
    "Tuning": "tuning.tune",
    "WordScore": "scoring.results",
    "index": "building",
    "load": "scoring.model",
    "train": "building",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ldangram' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
