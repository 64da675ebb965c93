"""The methods by name. To add one, write its module and list it here."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..errors import LdangramError

if TYPE_CHECKING:
    from .method import Method

# They are imported on first use, because the commands list them before they need numba.
METHODS = {"shrinkage": "Shrinkage", "kulhanek": "Kulhanek"}


def method_for(name: str, topics: int) -> "Method":
    if name not in METHODS:
        raise LdangramError(f"there is no method {name!r}; this release has {', '.join(METHODS)}")
    return getattr(import_module(f".{name}", __package__), METHODS[name])().with_topics(topics)
