import re
import shutil
from pathlib import PurePosixPath

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError
from ldangram.methods.registry import method_of
from ldangram.ngrams.model import StoredModel
from ldangram.packed.model import PackedModel
from ldangram.store import arrays, manifest, schema
from ldangram.store.opening import open_store

from .. import stores
from ..test_project import ROOT

OTHER_PAGES = "vocabulary/", "sketch/"


@pytest.fixture
def copy(models, tmp_path):
    return shutil.copytree(models["shrinkage"], tmp_path / "copy")


def test_the_schema_and_the_specs_have_every_array_and_summary(index, models):
    specs = "".join(page.read_text() for page in ROOT.glob("data_specs/*.md"))
    opened = [(open_store(index), schema.KINDS["index"])]
    for model in map(StoredModel.open, models.values()):
        opened.append((model, schema.KINDS["model"] + method_of(model).stages))
        if model.class_model:
            opened.append((model.class_model, schema.Classes.parts))
    for store, stages in opened:
        stored = {"/".join(name.split("/")[:2]) for name in store.manifest.files if "/" in name}
        inner = {f"{own.name}/{part.name}" for own in stages for part in own.parts}
        assert stored - inner == {field.name for _, field in store.fields(stages)}
        for stage in (*stages, schema.Text, schema.Pass):
            for name, summary in store.manifest.stages.items():
                if stage.matches(name) and not name.endswith("pass-0"):
                    assert set(summary) == set(stage.keys)
            for field in stage.fields():
                assert f"{field.name.format(order='N').split('/')[1]}`" in specs


def spec_rows(page):
    """The type and the shape that a page's tables give for each name in their first column."""
    rows = {}
    for line in (ROOT / "data_specs" / page).read_text().splitlines():
        if line.startswith("| `") and len(cells := line.split("|")) > 5:
            names = re.findall("`(.+?)`", cells[1])
            for name in names:  # A bare name is in the folder of the row's first.
                whole = name if "/" in name else str(PurePosixPath(names[0]).with_name(name))
                rows[whole] = cells[2].strip(), cells[3].strip()
    return rows


def spec_shape(text, model):
    """Such as "2 × 40, or with classes 2 × 2(1 + E)", as numbers."""
    own = text.split(", or with classes ")[-1 if model.class_model else 0]
    extents = (re.sub(r"(\d)\(", r"\1 * (", extent) for extent in own.split(" × "))
    return tuple(eval(extent, model.extents(1)) for extent in extents)


@pytest.mark.parametrize("kind", ["baseline", "shrinkage", "classes"])
def test_the_specs_give_the_types_and_shapes_of_the_gates_and_the_classes(models, kind):
    model, rows = StoredModel.open(models[kind]), spec_rows("model.md")
    for _, field in model.fields([schema.Gate, schema.Classes]):
        array, (dtype, shape) = np.load(models[kind] / field.name), rows[field.name]
        assert (array.dtype, array.shape) == (dtype, spec_shape(shape, model))


def test_the_specs_have_every_file_and_section_of_the_classes(models, tmp_path):
    model = StoredModel.open(models["classes"])
    files = {re.sub(r"-\d\.zarr.*", "-N.zarr", name) for name in model.manifest.files}
    packed, rows = (
        PackedModel.open(ldangram.pack(model.path, tmp_path / "p")),
        spec_rows("packed.md"),
    )
    for stored, listed in ((files, spec_rows("model.md")), (set(packed.sections), rows)):
        assert stored <= set(listed) | {name for name in stored if name.startswith(OTHER_PAGES)}
        assert {name for name in listed if name.startswith("classes/")} <= stored
    for field in schema.Classes.fields():
        (array,), (dtype, shape) = packed.mapped(field), rows[field.section]
        assert (array.dtype, array.shape) == (dtype, spec_shape(shape, model))


def test_an_extra_key_is_passed_over_and_a_missing_one_is_damage(copy):
    stores.edit_manifest(copy, lambda fields: fields.update(note="from another tool"))
    assert ldangram.load(copy).topics == 4
    stores.edit_manifest(copy, lambda fields: fields.pop("stages"))
    with pytest.raises(LdangramError, match="damaged"):
        ldangram.load(copy)


@pytest.mark.parametrize("command", ["info", "verify", "topics", "export arpa -o out"])
def test_an_unknown_method_is_refused_by_name(copy, cli, command):
    stores.edit_manifest(copy, lambda fields: fields["settings"].update(method="neural"))
    outcome = cli(*command.split(), copy, status=1)
    assert "no method 'neural'" in outcome.out + outcome.err


def test_a_setting_added_later_does_not_outdate_a_store(copy, index, monkeypatch):
    stores.edit_manifest(copy, lambda fields: fields["settings"].pop("seed"))
    monkeypatch.setitem(manifest.LATER_SETTINGS, "seed", 0)
    assert ldangram.train(index, copy, topics=4) == copy
    with pytest.raises(LdangramError, match="seed was 0, and is now 1"):
        ldangram.train(index, copy, topics=4, seed=1)


def test_an_array_of_the_wrong_shape_never_reaches_a_kernel(copy):
    path = copy / "topics/posteriors.npy"
    np.save(path, np.load(path).reshape(-1, 2))
    with pytest.raises(LdangramError, match="wrong type or shape"):
        ldangram.load(copy)


def test_a_store_that_mixes_32_and_64_bits_gives_the_same_results(
    models, training_text, held_out, tmp_path, monkeypatch, cli
):
    narrow = models["shrinkage"]
    monkeypatch.setattr(arrays, "_INT32_LIMIT", len(np.load(narrow / "baseline/entries.npy")))
    mixed = ldangram.train(training_text, tmp_path / "mixed", topics=4)
    assert np.load(mixed / "baseline/histories.npy")["offsets"].dtype == np.int64
    assert ldangram.verify(mixed) == []
    assert ldangram.load(mixed).evaluate(held_out) == ldangram.load(narrow).evaluate(held_out)
    for model in (narrow, mixed):
        cli("export", "arpa", model, "-o", f"{model.name}.arpa", "--adapt-to", held_out)
    assert (tmp_path / "mixed.arpa").read_bytes() == (tmp_path / "shrinkage.arpa").read_bytes()
