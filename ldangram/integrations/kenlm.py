"""The module that `import kenlm` gives after `stand_in_for_kenlm`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from ..api import model
from ..api.kenlm import ARPALoadComplain, Config, LoadMethod, State
from ..scoring.results import FullScoreReturn

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]

# Functions that may have found KenLM missing, and would remember it.
_CACHED_CHECKS = [
    ("datatrove.utils._import_utils", "_is_package_available"),
    ("datatrove.utils._import_utils", "_is_distribution_available"),
    ("transformers.utils.import_utils", "is_kenlm_available"),
]


class Model(model.Model):
    """A model whose `path` and `order` are as KenLM's clients expect."""

    @property
    def path(self) -> bytes:  # type: ignore[override]
        return os.fsencode(super().path)

    @property
    def order(self) -> int:
        """Decoders take this to say how many words a state depends on."""
        return self.document().decoding_view().order


LanguageModel = Model


class _Installed(metadata.Distribution):
    """KenLM's record as an installed package, and its finder. datatrove wants to see one."""

    def read_text(self, filename: str) -> str | None:
        return "Name: kenlm\nVersion: 0.3.0\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path

    @staticmethod
    def find_spec(*_: object) -> None:
        return None

    @classmethod
    def find_distributions(cls, context: Any = None) -> Iterator["_Installed"]:
        if (getattr(context, "name", None) or "kenlm").lower() == "kenlm":
            yield cls()


def _rebind(real: ModuleType | None, ours: ModuleType) -> None:
    """Replace what modules have imported of KenLM, and any `kenlm = None` after a failed import."""
    swaps = {}
    if real is not None and real.__name__ == "kenlm":
        swaps = {id(vars(real)[name]): vars(ours)[name] for name in __all__ if name in vars(real)}
        swaps[id(real)] = ours
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # This wakes no lazy module.
            for name, value in list(names.items()):
                if id(value) in swaps:
                    names[name] = swaps[id(value)]
                elif name == "kenlm" and value is None:
                    names[name] = ours


def _take_over_pyctcdecode(ours: ModuleType) -> None:
    """Have `build_ctcdecoder` and `load_from_dir` make our adapter, which adapts and saves."""
    from pyctcdecode import decoder, language_model

    from .pyctcdecode import LanguageModel as Adapter

    decoder.kenlm = language_model.kenlm = ours  # A failed import leaves them without the name.
    decoder.LanguageModel = Adapter


def stand_in_for_kenlm() -> None:
    """Make every library in this process that imports `kenlm` use ldangram.

    KenLM need not be installed, and the libraries may have been imported already. Call this before
    any of them loads a model. They can then load whatever `load` can, which is no KenLM binary.
    """
    ours, real = sys.modules[__name__], sys.modules.get("kenlm")
    sys.modules["kenlm"] = ours
    _rebind(real, ours)
    if not any(metadata.distributions(name="kenlm")):
        sys.meta_path.append(_Installed)
    for module, name in _CACHED_CHECKS:
        with suppress(KeyError, AttributeError):
            getattr(sys.modules[module], name).cache_clear()
    with suppress(ImportError):
        _take_over_pyctcdecode(ours)
