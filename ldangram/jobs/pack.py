"""`pack`: a model as one small, read-only file. data_specs/packed.md gives the format."""

from dataclasses import replace
from pathlib import Path

from ..arpa.importing import opened_folder
from ..classes.emissions import write_normalisers
from ..engine import Engine, Job, Output, Resources, Workspace, copy_rows
from ..errors import LdangramError
from ..methods.registry import method_of
from ..ngrams.model import StoredModel
from ..packed.file import write_packed
from ..packed.model import MAX_ROWS
from ..packed.succinct import CubeRoots
from ..packed.writing import pack_baseline
from ..scoring.adaptation import Adaptation
from ..store import DiskArray, Manifest, Root, StrPath, schema, uncache
from ..store.rows import Computed
from ..store.schema import Classes, Gate, Posteriors, Sketch, TokenizerFile, Words

_SUMMARIES = schema.Text, *schema.OF_TEXT, schema.Ngrams, schema.Baseline, Posteriors, Classes


def _pack_classes(
    engine: Engine, model: StoredModel, class_model: StoredModel, folder: Path
) -> dict[str, DiskArray]:
    """Their normalisers are worked out anew, from the posteriors as they are rounded."""
    folder.mkdir()
    posteriors = None
    if model.topics > 1:
        posteriors = Computed(CubeRoots.rounded, Posteriors.posteriors.open(model))
    of_words, emissions = Classes.of_words.open(model), Classes.emissions.open(model)
    write_normalisers(of_words, emissions, posteriors, class_model.sizes[0], folder)
    arrays = {field.section: field.open(model) for field in Classes.fields()}
    arrays[Classes.normalisers.section] = Classes.normalisers.written(folder)
    ngrams = pack_baseline(engine, class_model, folder)
    return arrays | {f"{Classes.name}/{section}": array for section, array in ngrams.items()}


def _write(engine: Engine, model: StoredModel, path: Path) -> None:
    listed = [stage for stage in _SUMMARIES if stage.name in model.manifest.stages]
    stages = {stage.name: model.summary(stage) for stage in listed}
    with engine.scratch() as folder:
        for stage in (Words, Gate):
            (folder / stage.name).mkdir()
        offsets, text_bytes = Words.offsets.open(model), len(Words.text.open(model))
        narrow = Words.offsets.create(folder / Words.name, len(offsets), largest=text_bytes)
        copy_rows(engine, "packing", offsets, narrow)
        stages[Gate.name] = Adaptation.of(model).write(folder / Gate.name)
        kept = [Words.text, Words.buckets, Words.ids]
        kept += [TokenizerFile.file] * model.should_have(TokenizerFile)
        kept += [Sketch.documents, Sketch.windows] * model.should_have(Sketch)
        arrays = {field.section: field.open(model) for field in kept}
        arrays |= {new.section: new.open(Root(folder)) for new in (Words.offsets, *Gate.fields())}
        arrays |= pack_baseline(engine, model, folder)
        arrays |= method_of(model).pack(engine, model, folder)
        if model.class_model:
            arrays |= _pack_classes(engine, model, model.class_model, folder / Classes.name)
        # With no times in it, one model always gives the same file.
        manifest = Manifest("model", model.manifest.settings, finished=True, stages=stages)
        write_packed(path, replace(manifest, run={"stages": []}), arrays)


def pack(
    model: StrPath,
    output: StrPath,
    *,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Write a model as one small, read-only file, with its values rounded to about a byte each.

    A packed model can only score, so keep the folder for everything else.

    Args:
        model: A model's folder, or an ARPA file.
        output: The file to write.
        resources: The memory, threads and scratch space to use.
        force: Replace `output` if it exists and differs.

    Returns:
        The path of `output`, for `load`.

    Raises:
        LdangramError: The model is too large or its method cannot pack, or `output` is in the way.
    """
    path = Path(output)
    with opened_folder(Path(model), resources, path) as stored:
        method_of(stored).check_on_baseline("pack")
        if max(own.layout.rows for own in stored.ngram_models) > MAX_ROWS:
            raise LdangramError(f"a packed file holds {MAX_ROWS:,} n-grams at most; prune it first")

        def build(workspace: Workspace) -> None:
            workspace.engine.progress.step("packing")
            _write(workspace.engine, stored, workspace.outputs[0])

        job = Job("pack", build, [Path(model)], [Output(path)], reserve=stored.bytes_in(Words))
        job.run(resources, force)
    uncache(path)
    return path
