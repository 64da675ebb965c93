"""The stages from an index to a model, and what they need of memory and disk."""

from functools import partial

from ..engine.workspace import Workspace
from ..limits import MAX_INFERENCE_TOKENS
from ..ngrams.index import Index
from ..text.segments import OVERRUN_TOKENS, SEGMENT_TOKENS
from .baseline import write_baseline, write_ngrams
from .kulhanek import train_kulhanek
from .settings import Settings
from .shards import smallest_slot
from .shrinkage.method import train_shrinkage


def task_memory(settings: Settings) -> int:
    """The most that one indivisible task of training needs."""
    longest = MAX_INFERENCE_TOKENS if settings.method == "kulhanek" else SEGMENT_TOKENS
    return smallest_slot(settings.topics, longest + OVERRUN_TOKENS)


def disk_per_token(settings: Settings, order: int) -> float:
    """A generous estimate, which takes every n-gram above order 2 to be new."""
    ngrams = max(0.3, order - 1.7)
    if settings.method == "kulhanek":
        return 16 * ngrams + settings.topics * (12 * ngrams + 8 * min(ngrams, 1))
    return 16 * ngrams + (settings.topics > 1) * (20 + 0.6 * settings.topics)


def build_model(workspace: Workspace, index: Index, settings: Settings, tokens: int) -> None:
    workspace.stage("ngrams", partial(write_ngrams, workspace.engine, index))
    workspace.stage("baseline", partial(write_baseline, workspace.engine, index))
    if settings.method == "kulhanek":
        train_kulhanek(workspace, index, settings)
    else:
        train_shrinkage(workspace, index, settings, tokens)
