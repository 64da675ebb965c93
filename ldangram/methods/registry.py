"""The methods by name, and opening a model of any method or version.

docs/contributing.md lists the steps to add a method.

A method has two faces: its tables for scoring, and a `Method` for everything else. Each is
imported when it is first needed, so that loading a model imports no training code.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import LdangramError
from ..limits import METHODS
from ..ngrams.model import StoredModel
from ..store import is_packed
from ..store.schema import FORMAT_VERSION
from .terms import NoTopics

if TYPE_CHECKING:
    from ..engine import Resources
    from .method import Method


def _check_name(name: str, remedy: str) -> None:
    if name not in METHODS:
        raise LdangramError(f"there is no method {name!r}; {remedy}")


def method_for(name: str, topics: int) -> "Method":
    from .kulhanek.method import Kulhanek
    from .method import Method
    from .shrinkage.method import Shrinkage

    _check_name(name, f"choose from {', '.join(METHODS)}")
    kinds = {Kulhanek.name: Kulhanek, Shrinkage.name: Shrinkage if topics > 1 else Method}
    return kinds[name]()


def method_of(model: StoredModel) -> "Method":
    _check_name(model.method_name, f"upgrade ldangram to read {model.path}")
    return method_for(model.method_name, model.topics)


def topic_tables(model: StoredModel) -> Any:
    """The tuple of mapped arrays through which the scoring kernel reads a model's topics."""
    _check_name(model.method_name, f"upgrade ldangram to read {model.path}")
    if model.method_name == "kulhanek":
        from .kulhanek.scoring import TopicTables

        return TopicTables.of(model)
    if model.topics > 1:
        from .shrinkage.scoring import PosteriorTables

        return PosteriorTables.of(model)
    return NoTopics(np.ones(1))


def up_to_date(
    model: StoredModel, resources: "Resources | None" = None, near: Path | None = None
) -> StoredModel:
    """A model of any version, with today's arrays. New ones go to scratch space, or by `near`."""
    if model.manifest.version == FORMAT_VERSION:
        return model
    from .migrations import migrate

    _check_name(model.method_name, f"upgrade ldangram to read {model.path}")
    return migrate(model, resources, near)


def open_folder(
    path: Path, resources: "Resources | None" = None, near: Path | None = None
) -> StoredModel:
    return up_to_date(StoredModel.open(path), resources, near)


def open_model(
    path: Path, resources: "Resources | None" = None, near: Path | None = None
) -> StoredModel:
    """A model's folder, or a packed file, which is read once to check all of it."""
    if not is_packed(path):
        return open_folder(path, resources, near)
    from ..packed.model import PackedModel

    model = up_to_date(PackedModel.open(path), resources, near)
    PackedModel.of(model).check_trie()
    topic_tables(model)
    return model
