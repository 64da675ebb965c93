"""`upgrade`: write a store of an earlier release in today's format."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..engine import Job, Output, Resources, Source, StoreOutput, Workspace, check_apart
from ..methods.registry import method_of, open_model, up_to_date
from ..ngrams.model import StoredModel
from ..ngrams.trie import add_hints, copy_baseline
from ..packed.file import write_packed
from ..scoring.adaptation import Adaptation
from ..store import Manifest, Store, StrPath, is_packed, open_store, uncache
from ..store.manifest import SAME_AS
from ..store.migrations import RETIRED_STAGES
from ..store.schema import FORMAT_VERSION, KINDS, Baseline, Gate, Order, Words


def copy_model(workspace: Workspace, model: StoredModel, replaced: str = "") -> None:
    """All of its stages in today's format, with their records, but one that is `replaced`."""
    workspace.stage(Baseline.name, partial(copy_baseline, workspace.engine, model))
    if not model.should_have(Gate):
        workspace.stage(Gate.name, Adaptation.of(model).write)
    workspace.copy_stages(model, *KINDS["model"], *method_of(model).stages)
    add_hints(workspace)
    workspace.inherit(model.manifest, replaced)
    for name in RETIRED_STAGES:
        workspace.manifest.stages.pop(name, None)


def _copy_store(store: Store, workspace: Workspace) -> None:
    workspace.manifest.input[SAME_AS] = store.manifest.identity
    if isinstance(store, StoredModel):
        copy_model(workspace, store)
        return
    for stage in filter(store.should_have, KINDS[store.manifest.kind]):
        for order in range(2, store.order + 1) if stage is Order else [1]:
            copy = partial(store.copy_stage, stage, order=order)
            workspace.stage(stage.name.format(order=order), copy)
    workspace.inherit(store.manifest, "")


def _repack(model: StoredModel, workspace: Workspace) -> None:
    old = model.manifest
    names = [name for name in old.stages if name not in RETIRED_STAGES]
    stages = {name: old.stages[name] | model.migrated.get(name, {}) for name in names}
    manifest = replace(old, version=FORMAT_VERSION, input={SAME_AS: old.identity}, stages=stages)
    write_packed(workspace.outputs[0], manifest, model.sections or {})


def upgrade(
    store: StrPath,
    output: StrPath,
    *,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Write a store or a packed file of an earlier release in today's format.

    The result gives what the old one does, and cutoffs that were made for that still suit it. It
    opens at once, where the old one may be converted every time.

    Args:
        store: A vocabulary, an index, a model's folder or a packed file. It is left as it is.
        output: The folder to write, or for a packed file, the file.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`.

    Raises:
        LdangramError: `store` is not a finished store, or is damaged, or `output` is in the way.
    """
    path, output = Path(store), Path(output)
    check_apart([output], [path], None)  # A conversion may take long, so this is told first.
    if is_packed(path):
        model = open_model(path, resources, output)
        build, reserve = partial(_repack, model), model.bytes_in(Words)
        Job("upgrade", build, [path], [Output(output)], reserve=reserve).run(resources, force)
        uncache(output)
        return output
    opened = open_store(path)
    if opened.manifest.kind == "model":
        opened = up_to_date(StoredModel.of(opened), resources, output)
    wanted = Manifest(opened.manifest.kind, opened.manifest.settings)
    source, outputs = Source.known_by(opened.manifest.identity), [StoreOutput(output)]
    build = partial(_copy_store, opened)
    Job("upgrade", build, [path], outputs, wanted, source).run(resources, force)
    return output
