"""`pack`: a model as one small, read-only file. data_specs/packed.md gives the format."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from ..engine.engine import Engine
from ..engine.exchange import copy_rows
from ..engine.jobs import Job
from ..engine.publishing import Output
from ..engine.resources import Resources
from ..engine.rows import Computed, Joined
from ..engine.workspace import Workspace
from ..errors import LdangramError
from ..importing.job import opened_folder
from ..model.adaptation import Adaptation
from ..model.packed import MOST_ROWS, word_bits
from ..model.stored import StoredModel
from ..ngrams.layout import Layout
from ..ngrams.masses import Stored
from ..numeric.jit import Array
from ..store import schema
from ..store.arrays import DiskArray
from ..store.fields import Root
from ..store.manifest import Manifest
from ..store.mapping import uncache
from ..store.packed import write_packed
from ..store.schema import Gate, LeanRows, Leans, Ngrams, Packed, PackedLeans, Subwords, Words
from ..training.shrinkage.leans import write_leans
from .encoding import roots, write_bits, write_marks, write_steps
from .rounding import round_baseline

_SUMMARIES = (schema.Text, Words, Subwords, schema.Sketch, Ngrams, schema.Baseline, LeanRows, Leans)
_LARGEST_CORRECTION = 32767


def _pack_ngrams(engine: Engine, model: StoredModel, folder: Path) -> Stored:
    """Returns the baseline as it was rounded."""
    folder.mkdir()
    rounded, size = round_baseline(engine, model, folder), model.sizes[0]
    DiskArray.save(Packed.sizes.inside(folder), np.array(model.sizes, np.int64))
    copy_rows(engine, "packing", rounded.masses_of(1), Packed.unigrams.create(folder, size))
    write_bits(Ngrams.words.open(model), word_bits(size), Packed.words.inside(folder))
    paths = Packed.offset_heads.inside(folder), Packed.offsets.inside(folder)
    write_steps(Ngrams.offsets.open(model), *paths)
    return rounded


def _lean_roots(leans: Array) -> Array:
    return roots(1, leans).clip(1, 255)


def _pack_leans(
    engine: Engine, model: StoredModel, baseline: Stored, folder: Path, exact: Path
) -> None:
    """Z is worked out anew, in `exact`, from the masses and leans as they were rounded."""
    folder.mkdir()
    exact.mkdir()
    rows, topics, layout = model.summary(LeanRows), model.topics, model.layout
    leans, lean_rows = Leans.leans.open(model), LeanRows.lean_rows.open(model)
    codes = PackedLeans.leans.create(folder, len(leans), topics)
    copy_rows(engine, "packing leans", Computed(_lean_roots, leans), codes, 32 * topics)
    rounded = Computed(partial(np.square, dtype=np.uint16), codes)
    copy_rows(engine, "packing leans", rounded, Leans.leans.create(exact, len(leans), topics))
    write_leans(engine, model, baseline, rows, None, model.topic_tokens.tolist(), exact)

    corrections = Leans.corrections.written(exact)
    blocks = corrections.blocks(engine.budget.rows(2 * corrections.row_bytes))
    largest = max((np.abs(block).max() for _, block in blocks), default=1)
    unit = np.float32(max(largest, 1e-9) / (_LARGEST_CORRECTION - 1) ** 2)
    DiskArray.save(PackedLeans.correction_unit.inside(folder), np.array([unit]))
    codes = PackedLeans.corrections.create(folder, len(corrections), topics)
    copy_rows(
        engine,
        "packing leans",
        Computed(partial(roots, float(unit)), corrections),
        codes,
        32 * topics,
    )

    starts = Layout.of(rows["sizes"]).starts
    own = [
        Computed(partial(np.less_equal, starts[n - 1]), layout.part(lean_rows, n))
        for n in layout.orders
    ]
    write_marks(Joined(own), PackedLeans.has_lean.inside(folder))
    stored = Computed(partial(np.less_equal, 0), LeanRows.correction_rows.open(model))
    write_marks(stored, PackedLeans.has_correction.inside(folder))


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
    kept += [Subwords.file] * model.should_have(Subwords)
    kept += [schema.Sketch.documents, schema.Sketch.windows] * model.should_have(schema.Sketch)
    made = [Words.offsets, *Packed.fields(), *Gate.fields()]
    if model.topics > 1:
        _pack_leans(engine, model, baseline, folder / PackedLeans.name, folder / Leans.name)
        made += [*PackedLeans.fields(), Leans.shares, Leans.base]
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
    """Write a model or an ARPA file as the one small file `output`, and return its path for `load`.

    Values are rounded to a byte each. A packed model can only score, so keep the folder.
    """
    path = Path(output)
    with opened_folder(Path(model), resources, path) as stored:
        stored.method.check_on_baseline("pack")
        if stored.layout.rows > MOST_ROWS:
            raise LdangramError(
                f"a packed file holds {MOST_ROWS:,} n-grams at most; prune it first"
            )

        def build(workspace: Workspace) -> None:
            with workspace.engine.scratch() as folder:
                _write(workspace.engine, stored, folder, workspace.outputs[0])

        job = Job("pack", build, [Path(model)], [Output(path)], reserve=stored.bytes_in(Words))
        job.run(resources, force)
    uncache(path)
    return path
