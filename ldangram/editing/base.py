"""`train --base`: another model's n-grams and probabilities in place of our own Kneser-Ney."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..model.methods import method_for
from ..model.stored import StoredModel
from ..ngrams.index import Index
from ..ngrams.masses import levels_of, write_masses
from ..store.manifest import MANIFEST, Summary
from ..store.schema import Baseline, Ngrams
from ..training.baseline import write_ngrams
from ..training.settings import Settings

log = logging.getLogger("ldangram")

_ROUNDING = 1e-5  # A base whose sums are further from 1 gets new backoffs.


def report_normalising(model: StoredModel, name: object) -> None:
    """For a job that works out new backoffs, and so makes every history sum to one."""
    if model.sum_error > _ROUNDING:
        log.warning(f"the sums of {name} are up to {model.sum_error:.2g} from 1; normalising")


def check_base(settings: Settings, index: Path | None, fixed: Mapping[str, object]) -> None:
    method_for(settings.method, settings.topics).check_on_baseline("--base")
    if index:
        raise LdangramError(f"{index} is an index, with n-grams of its own; --base needs the text")
    for name, value in fixed.items():
        if value is not None:
            option = "--" + name.replace("_", "-")
            raise LdangramError(f"--base fixes the words and the order; leave out {option}")


def take_base(workspace: Workspace, index: Index, base: StoredModel) -> None:
    """`index` has the base's tables, with the documents' counts."""
    engine = workspace.engine

    def baseline(folder: Path) -> Summary:
        if base.sum_error <= _ROUNDING:
            return base.copy_stage(Baseline, folder)
        report_normalising(base, "the base")
        with engine.scratch() as scratch:
            levels = levels_of(engine, index.tables, index.suffixes, base.baseline, scratch)
            probabilities = [level.probabilities for level in levels]
            return write_masses(engine, index.tables, index.suffixes, probabilities, None, folder)

    engine.executor.check_shared(base.path / MANIFEST)
    workspace.stage(
        Ngrams.name, lambda folder: write_ngrams(engine, index.tables, index.all_counts, folder)
    )
    workspace.stage(Baseline.name, baseline)
