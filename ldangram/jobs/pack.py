"""`pack`: a model as one small, read-only file. data_specs/packed.md gives the format."""

import os
from pathlib import Path

import numpy as np

from ..arpa.importing import opened_folder
from ..engine import Engine, Job, Output, Resources, Workspace, copy_rows
from ..errors import LdangramError
from ..methods.registry import method_of
from ..ngrams.model import BaselineArrays, StoredModel
from ..packed.file import write_packed
from ..packed.model import MAX_ROWS, word_bits
from ..packed.rounding import round_baseline
from ..packed.succinct import write_bits, write_steps
from ..scoring.adaptation import Adaptation
from ..store import DiskArray, Manifest, Root, schema, uncache
from ..store.schema import Gate, LeanRows, Leans, Ngrams, Packed, TokenizerFile, Words

_SUMMARIES = (
    schema.Text,
    Words,
    TokenizerFile,
    schema.Sketch,
    Ngrams,
    schema.Baseline,
    LeanRows,
    Leans,
)


def _pack_ngrams(engine: Engine, model: StoredModel, folder: Path) -> BaselineArrays:
    """Returns the baseline as it was rounded."""
    folder.mkdir()
    rounded, size = round_baseline(engine, model, folder), model.sizes[0]
    DiskArray.save(Packed.sizes.inside(folder), np.array(model.sizes, np.int64))
    copy_rows(engine, "packing", rounded.masses_of(1), Packed.unigrams.create(folder, size))
    write_bits(Ngrams.words.open(model), word_bits(size), Packed.words.inside(folder))
    paths = Packed.offset_heads.inside(folder), Packed.offsets.inside(folder)
    write_steps(Ngrams.offsets.open(model), *paths)
    return rounded


def _write(engine: Engine, model: StoredModel, folder: Path, path: Path) -> None:
    baseline = _pack_ngrams(engine, model, folder / Packed.name)
    stages = {
        stage.name: model.summary(stage)
        for stage in _SUMMARIES
        if stage.name in model.manifest.stages
    }
    for stage in (Words, Gate):
        (folder / stage.name).mkdir()
    offsets = Words.offsets.open(model)
    narrow = Words.offsets.create(
        folder / Words.name, len(offsets), largest=offsets[len(offsets) - 1]
    )
    copy_rows(engine, "packing", offsets, narrow)
    stages[Gate.name] = Adaptation.of(model).write(folder / Gate.name)
    kept = [Words.text, Words.buckets, Words.ids]
    kept += [TokenizerFile.file] * model.should_have(TokenizerFile)
    kept += [schema.Sketch.documents, schema.Sketch.windows] * model.should_have(schema.Sketch)
    made = [Words.offsets, *Packed.fields(), *Gate.fields()]
    made += method_of(model).pack(engine, model, baseline, folder)
    arrays = {field.section: field.open(model) for field in kept}
    arrays |= {field.section: field.open(Root(folder)) for field in made}
    # With no times in it, one model always gives the same file.
    manifest = Manifest("model", model.manifest.settings, True, stages=stages, run={"stages": []})
    write_packed(path, manifest, arrays)


def pack(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    resources: Resources | None = None,
    force: bool = False,
) -> Path:
    """Write a model as one small, read-only file, with its values rounded to a byte each.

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
        if stored.layout.rows > MAX_ROWS:
            raise LdangramError(f"a packed file holds {MAX_ROWS:,} n-grams at most; prune it first")

        def build(workspace: Workspace) -> None:
            with workspace.engine.scratch() as folder:
                _write(workspace.engine, stored, folder, workspace.outputs[0])

        job = Job("pack", build, [Path(model)], [Output(path)], reserve=stored.bytes_in(Words))
        job.run(resources, force)
    uncache(path)
    return path
