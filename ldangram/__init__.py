"""LDA/n-gram composite language models, trained out of core.

The names in `__all__` are the whole public interface. `__init__.pyi` lists them, and each is
imported on first use, because numba is slow to import and `ldangram --help` has no need of it.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.3.0"

_MODULE_OF = {
    alias.name: f".{node.module}"
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'ldangram' has no attribute {name!r}")
    # Caching the name skips this function next time: a decoder asks for `State` at every word.
    globals()[name] = getattr(import_module(_MODULE_OF[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
