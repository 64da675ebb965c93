import sys

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError, Resources, TextOptions
from ldangram.corpus import subwords
from ldangram.ngrams import indexing
from ldangram.store import Manifest

from .. import corpora

TEXT = [corpora.as_text([document]).title() for document in corpora.TRAINING[:60]]
SMALL = {"topics": 1, "order": 2, "subwords": 340}


def arrays(path):
    return Manifest.read(path).fingerprint()


def test_it_is_kept_as_if_given_and_is_the_same_at_any_thread_count(tmp_path, cli):
    (tmp_path / "text").write_text("\n\n".join(TEXT))
    train = ["train", "text", "--topics", "1", "--lowercase", "-o"]
    for threads in "12":
        cli(*train, threads, "--subwords", "340", "--threads", threads)
    (tmp_path / "pieces").write_bytes(np.load(tmp_path / "1/tokenizer/file.npy").tobytes())
    cli(*train, "given", "--tokenizer", "pieces")
    assert arrays(tmp_path / "1") == arrays(tmp_path / "2") == arrays(tmp_path / "given")
    assert ldangram.verify("1") == [] and "▁the" in ldangram.load("1").words
    (tmp_path / "text").touch()
    assert "already finished" in cli(*train, "1", "--subwords", "340").err


def test_a_stopped_run_goes_on_with_its_tokenizer(tmp_path, monkeypatch):
    whole = ldangram.train(TEXT, tmp_path / "whole", **SMALL)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(indexing, "write_spool", None)
        ldangram.train(TEXT, tmp_path / "model", **SMALL)
    with pytest.raises(LdangramError, match="subwords was 340"):
        ldangram.train(TEXT, tmp_path / "model", **SMALL | {"subwords": 341})
    monkeypatch.setattr(subwords, "_train", None)
    resumed = ldangram.train(TEXT, tmp_path / "model", **SMALL, resources=Resources(threads=1))
    assert Manifest.read(resumed).identity == Manifest.read(whole).identity


def test_unseen_characters_pay_for_each_byte(tmp_path):
    model = ldangram.load(ldangram.train(TEXT, tmp_path / "model", **SMALL))
    word = "ამბავია"
    assert model.score(word * 2) - model.score(word) < -2 * len(word.encode())


def test_a_script_with_more_characters_than_pieces_and_no_spaces(tmp_path):
    codes = 0x4E00 + np.random.default_rng(0).zipf(1.3, 30_000) % 5000  # synthetic
    model = ldangram.load(ldangram.train(["".join(map(chr, codes))], tmp_path / "m", **SMALL))
    assert {"丁", "丁丁", "<0xE4>"} <= set(model.words)


def test_the_sample_is_even_bounded_and_seeded():
    blocks = [[f"{block}{line:03}" for line in range(1000)] for block in range(10)]
    one, again, other = (subwords.even_sample(blocks, 20_000, seed) for seed in (0, 0, 1))
    assert one == again != other and len(set(one)) == 1000
    assert np.bincount([int(line[0]) for line in one]) == pytest.approx([100] * 10, abs=30)


def test_what_is_refused(tmp_path, monkeypatch, models, refused):
    index = ldangram.index(TEXT[:2], tmp_path / "index", order=1)
    for text, given, message in (
        (TEXT, {"subwords": 50_000}, r"too little .* `subwords=\d+` or less"),
        (["a b"], {}, "use more text$"),
        ([" "], {}, "no words"),
        (TEXT, {"subwords": 299}, "from 300"),
        (iter(TEXT), {}, "twice"),
        (TEXT, {"options": TextOptions(tokenizer="pieces")}, "not both"),
        (TEXT, {"vocab": ["a"]}, "leave out `subwords`"),
        (TEXT, {"base": models["shrinkage"], "order": None}, "leave out `subwords`"),
        (index, {}, "needs the text"),
    ):
        with pytest.raises(LdangramError, match=message):
            ldangram.train(text, tmp_path / "model", **SMALL | given)
        assert not list(tmp_path.glob("model*"))
    assert "pipe" in refused("train", "-o", "model", "--subwords", "340", stdin=b"a b")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(LdangramError, match="extra 'subwords'"):
        ldangram.train(TEXT, tmp_path / "model", **SMALL)
