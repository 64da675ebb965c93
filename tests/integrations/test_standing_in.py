"""Saved decoders, and libraries that import `kenlm` themselves."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError

from .. import corpora
from .test_decoders import CLEAR, LABELS, NOISY, ambiguous

pyctcdecode = pytest.importorskip("pyctcdecode")

from ldangram.integrations.pyctcdecode import LanguageModel  # noqa: E402

UPPER_LABELS = [label.upper() for label in LABELS]

# The call changes its whole process, so each case has one of its own.
CLIENTS = """
import json, multiprocessing, pickle, sys, sysconfig, types
import numpy as np, ldangram

site, imported, model = sys.argv[1:]
sys.path[sys.path.index(sysconfig.get_path("purelib"))] = site
client = sys.modules["client"] = types.ModuleType("client")
CLIENT = "try: import kenlm; from kenlm import State\\nexcept ImportError: kenlm = None"

if imported == "before":
    import pyctcdecode
    from datatrove.utils._import_utils import check_required_dependencies
    exec(CLIENT, vars(client))
    try:
        check_required_dependencies("perplexity", ["kenlm"])
    except ImportError:
        assert client.kenlm is None
ldangram.stand_in_for_kenlm()
ldangram.stand_in_for_kenlm()
if imported == "after":
    exec(CLIENT, vars(client))

import kenlm, pyctcdecode
from datatrove.utils import _import_utils, perplexity

assert client.kenlm is kenlm and getattr(client, "State", kenlm.State) is ldangram.State
_import_utils.check_required_dependencies("perplexity", ["kenlm"])
perplexity.cached_asset_path_or_download = lambda url: model
scorer = perplexity.KenlmModel("wikipedia", "en")
scorer._tokenizer = types.SimpleNamespace(tokenize=str)

logits = list(np.load("logits.npz").values())
loaded = pyctcdecode.BeamSearchDecoderCTC.load_from_dir("saved")
with multiprocessing.get_context("fork").Pool(1) as pool:
    beams = loaded.decode_beams_batch(pool, logits)
built = pyctcdecode.build_ctcdecoder(loaded._alphabet.labels, model, alpha=0.7)
print(json.dumps({
    "loaded": [(best[0], float(best[-1])) for best, *_ in beams],
    "built": [(best[0], float(best[-1])) for best, *_ in map(built.decode_beams, logits)],
    "perplexity": scorer.get_perplexity("the sea of the", normalize_cc_net=False),
    "path": pickle.loads(pickle.dumps(scorer.model)).path.decode(),
    "order": scorer.model.order,
}))
"""


@pytest.fixture(scope="module")
def packed(models, tmp_path_factory):
    return ldangram.pack(models["classes"], tmp_path_factory.mktemp("packed") / "model.ldng")


def decoder_of(model, **options):
    lm = LanguageModel(ldangram.load(model), **options)
    return pyctcdecode.BeamSearchDecoderCTC(pyctcdecode.Alphabet.build_alphabet(UPPER_LABELS), lm)


def saved(decoder, folder):
    folder.mkdir()
    decoder.save_to_dir(folder)
    return folder / "language_model"


def best_beams(decoder):
    return [[best[0], float(best[-1])] for best, *_ in map(decoder.decode_beams, NOISY)]


@pytest.mark.parametrize(
    ("installed", "imported"), [(True, "before"), (False, "before"), (False, "after")]
)
def test_a_new_process_loads_a_decoder_and_runs_kenlms_clients(
    packed, tmp_path, installed, imported
):
    site = Path(sysconfig.get_path("purelib"))
    if installed:
        pytest.importorskip("kenlm")
    else:
        packages, site = [p for p in site.iterdir() if "kenlm" not in p.name], tmp_path / "site"
        site.mkdir()
        for package in packages:
            (site / package.name).symlink_to(package)
    saved(decoder := decoder_of(packed, alpha=0.7), tmp_path / "saved")
    np.savez(tmp_path / "logits.npz", *NOISY)
    command = [sys.executable, "-c", CLIENTS, site, imported, packed]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == {
        "loaded": best_beams(decoder),
        "built": best_beams(decoder),
        "perplexity": round(ldangram.load(packed).perplexity("the sea of the"), 1),
        "path": str(packed),
        "order": 5,
    }


def test_a_folder_is_saved_packed_with_its_options_and_no_document(models, packed, tmp_path):
    options = {"alpha": np.float32(0.25), "beta": 2, "score_boundary": False, "cache": False}
    options["unigrams"] = ["THE", "кот1", "山1"]
    decoder = decoder_of(models["classes"], **options)
    decoder._language_model.commit(CLEAR["山"])
    folder = saved(decoder, tmp_path / "saved")
    assert sorted(file.name for file in folder.iterdir()) == [
        "attrs.json",
        "ldangram.bin",
        "unigrams.txt",
    ]
    assert (folder / "ldangram.bin").read_bytes() == packed.read_bytes()
    assert (folder / "unigrams.txt").read_text("utf-8") == "the\nкот1\n山1\n"
    (folder / "unigrams.txt").write_text("the \r\nкот1 \r\n山1", "utf-8-sig")  # as if edited
    loaded = pyctcdecode.BeamSearchDecoderCTC(
        decoder._alphabet, LanguageModel.load_from_dir(folder)
    )
    twins = loaded, decoder_of(packed, **options)
    for twin in twins:
        twin._language_model.commit(CLEAR["кот"])
    first, second = (twin.decode_beams(ambiguous()) for twin in twins)
    assert [beam[0] for beam in first] == [beam[0] for beam in second]
    assert [beam[-1] for beam in first] == pytest.approx([beam[-1] for beam in second])


def test_a_decoder_that_kenlm_saved_loads_and_saves_again(models, tmp_path):
    pytest.importorskip("kenlm")
    arpa = ldangram.export_arpa(models["baseline"], tmp_path / "model.arpa")
    theirs = pyctcdecode.build_ctcdecoder(LABELS, str(arpa), alpha=0.7)
    lm = LanguageModel.load_from_dir(saved(theirs, tmp_path / "theirs"))
    ours = pyctcdecode.BeamSearchDecoderCTC(theirs._alphabet, lm)
    assert list(map(ours.decode, NOISY)) == list(map(theirs.decode, NOISY))
    assert LanguageModel.load_from_dir(saved(ours, tmp_path / "ours")).alpha == 0.7


def test_loading_without_the_call_names_it(packed, tmp_path):
    saved(decoder_of(packed), tmp_path / "saved")
    with pytest.raises(ValueError, match=r"first call ldangram\.stand_in_for_kenlm"):
        pyctcdecode.BeamSearchDecoderCTC.load_from_dir(tmp_path / "saved")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("attrs.json", b"[]", "not a JSON object"),
        ("attrs.json", b'{"alpha": "high"}', "bad option, 'alpha'"),
        ("attrs.json", b'{"beta": NaN}', "bad option, 'beta'"),
        ("attrs.json", b'{"model": 1}', "bad option, 'model'"),
        ("unigrams.txt", b"\xff", "`unigram_encoding`"),
        ("ldangram.bin", b"mmap lm http://kheafield.com/code format", "KenLM binary"),
    ],
)
def test_a_damaged_folder_is_refused(packed, tmp_path, name, content, message):
    folder = saved(decoder_of(packed), tmp_path / "saved")
    (folder / name).write_bytes(content)
    with pytest.raises(LdangramError, match=message):
        LanguageModel.load_from_dir(folder)


def test_a_model_that_was_replaced_is_not_saved(packed, tmp_path):
    decoder = decoder_of(path := Path(shutil.copy(packed, tmp_path)))
    path.unlink()
    ldangram.train([corpora.as_text(corpora.TRAINING[:2])], path, topics=1, order=1)
    with pytest.raises(LdangramError, match="no longer the model that was loaded"):
        saved(decoder, tmp_path / "saved")
