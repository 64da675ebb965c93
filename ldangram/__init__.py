"""LDA/n-gram composite language models, trained out of core.

The names in `__all__` are the whole public interface. They are imported on first use, because
numba is slow to import and `ldangram --help` has no need of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .building import index, train
    from .editing.mix import mix
    from .editing.pack import pack
    from .editing.prune import prune
    from .engine.resources import Resources
    from .errors import LdangramError
    from .filtering.corpus import filter_corpus
    from .filtering.cutoffs import Cutoffs, calibrate
    from .filtering.job import Filtered
    from .filtering.judges import Verdict, judge
    from .importing.job import import_arpa
    from .model.topics import Topic
    from .rescoring.errors import ErrorRates
    from .rescoring.jobs import Rescored, error_rates, rescore, tune_weights
    from .rescoring.nbest import NBest
    from .scoring.decoding import DecodingView
    from .scoring.document import Document
    from .scoring.kenlm import ARPALoadComplain, Config, FullScoreReturn, LoadMethod
    from .scoring.model import LanguageModel, Model, load
    from .scoring.results import DocumentScore, Evaluation, SentenceScore, WordScore
    from .scoring.state import State
    from .text.options import TextOptions
    from .tuning.tune import Tuning, tune

__version__ = "0.3.0"
__all__ = [
    "ARPALoadComplain",
    "Config",
    "Cutoffs",
    "DecodingView",
    "Document",
    "DocumentScore",
    "ErrorRates",
    "Evaluation",
    "Filtered",
    "FullScoreReturn",
    "LanguageModel",
    "LdangramError",
    "LoadMethod",
    "Model",
    "NBest",
    "Rescored",
    "Resources",
    "SentenceScore",
    "State",
    "TextOptions",
    "Topic",
    "Tuning",
    "Verdict",
    "WordScore",
    "calibrate",
    "error_rates",
    "filter_corpus",
    "import_arpa",
    "index",
    "judge",
    "load",
    "mix",
    "pack",
    "prune",
    "rescore",
    "train",
    "tune",
    "tune_weights",
]

_HOMES = {
    "building": ("index", "train"),
    "editing.mix": ("mix",),
    "editing.pack": ("pack",),
    "editing.prune": ("prune",),
    "engine.resources": ("Resources",),
    "errors": ("LdangramError",),
    "filtering.corpus": ("filter_corpus",),
    "filtering.cutoffs": ("Cutoffs", "calibrate"),
    "filtering.job": ("Filtered",),
    "filtering.judges": ("Verdict", "judge"),
    "importing.job": ("import_arpa",),
    "model.topics": ("Topic",),
    "rescoring.errors": ("ErrorRates",),
    "rescoring.jobs": ("Rescored", "error_rates", "rescore", "tune_weights"),
    "rescoring.nbest": ("NBest",),
    "scoring.decoding": ("DecodingView",),
    "scoring.document": ("Document",),
    "scoring.kenlm": ("ARPALoadComplain", "Config", "FullScoreReturn", "LoadMethod"),
    "scoring.model": ("LanguageModel", "Model", "load"),
    "scoring.results": ("DocumentScore", "Evaluation", "SentenceScore", "WordScore"),
    "scoring.state": ("State",),
    "text.options": ("TextOptions",),
    "tuning.tune": ("Tuning", "tune"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            # Kept, because a decoder asks for `State` at every word.
            globals()[name] = getattr(import_module(f".{home}", __name__), name)
            return globals()[name]
    raise AttributeError(f"module 'ldangram' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
