import pickle
from itertools import product

import numpy as np
import pytest

import ldangram
from ldangram.numeric import RankBitVector
from ldangram.packed import rounding
from ldangram.packed import succinct as encoding
from ldangram.packed.file import read_packed
from ldangram.packed.rounding import Census, Codebook
from ldangram.packed.succinct import BitPacked, FrameOfReference
from ldangram.store.arrays import ArrayWriter, DiskArray
from ldangram.store.marks import Marks

from .. import backoff, corpora, damage

SENTENCES = [words for document in corpora.HELD_OUT for words in document]


@pytest.fixture(scope="module")
def packed(models, folder):
    return ldangram.pack(models["shrinkage"], folder / "shrinkage.ldangram")


@pytest.mark.parametrize("size", [1, 63, 64, 65, 1000])
def test_compact_arrays_give_back_what_was_written(tmp_path, monkeypatch, size):
    monkeypatch.setattr(encoding, "_BLOCK", 128)
    generator, one, two = np.random.default_rng(size), tmp_path / "1.npy", tmp_path / "2.npy"

    def saved(values):
        return DiskArray.save(tmp_path / "values.npy", values)

    def read(array):
        return [type(array).at(array, index) for index in range(size)]

    for width in (2, 17, 31):
        values = generator.integers(0, 1 << width, size)
        data = ArrayWriter(one, np.uint8)
        encoding.append_bits(saved(values), width, data)
        data.append(np.zeros(encoding.PADDING))
        assert read(BitPacked(data.finish().map(), 0, 0, width, width)) == values.tolist()
    values = np.cumsum(
        generator.choice([0, 0, 1, 9, 1 << 22], size) * (np.arange(size) % 300 > 128)
    )
    encoding.write_steps(saved(values), one, two)
    assert (
        read(FrameOfReference(DiskArray.open(one).map(), DiskArray.open(two).map()))
        == values.tolist()
    )
    marked = generator.random(size) < 0.5
    marks = Marks.write(saved(marked.astype("u1")), one).view(size // 3, size)
    assert marks.read(0, len(marks)).tolist() == marked[size // 3 :].tolist()
    assert marks.all_numbers == (marked[: size // 3].sum(), marked.sum())
    assert (
        read(RankBitVector(DiskArray.open(one).map()))
        == np.where(marked, marked.cumsum() - 1, -1).tolist()
    )


def test_a_text_of_many_distinct_words_finds_them_in_a_packed_vocabulary(packed):
    model = ldangram.load(packed)
    oovs = [f"stranger{number}" for number in range(5000)]
    result = model.evaluate([[list(model.words)[3:], oovs]])
    assert (result.oovs, result.sentences) == (len(oovs), 2)


def test_a_book_holds_common_values_closely_and_stray_ones_too():
    values = np.r_[-999, -99, -20, np.sort(np.random.default_rng(0).normal(-3, 0.7, 20_000))]
    values = values.astype(np.float32)
    book = Codebook.fit(Census(values, np.ones(len(values)), interpolated=False), 8)
    errors = np.abs(book.rounded(values) - values)
    assert book.bits == 8 and book.is_close_enough()
    assert errors[:3].max() == 0 and errors.max() < 0.03 and errors.mean() < 0.005


@pytest.mark.parametrize(("order", "topics"), [(1, 1), (1, 2), (3, 1), (5, 20)])
def test_a_packed_model_scores_nearly_as_its_folder_does(tmp_path, held_out, order, topics):
    folder = ldangram.train(corpora.TRAINING, tmp_path / "model", order=order, topics=topics)
    exact, small = ldangram.load(folder), ldangram.load(ldangram.pack(folder, tmp_path / "file"))
    assert list(small.words) == list(exact.words)
    found, expected = (
        np.array(
            [score for words in SENTENCES + corpora.TRAINING[0] for score in m.full_scores(words)]
        )
        for m in (small, exact)
    )
    assert np.array_equal(found[:, 1:], expected[:, 1:])
    errors = np.abs(found - expected)[:, 0]
    assert errors.mean() < 0.005 and errors.max() < 0.15
    found, expected = (
        m.evaluate(held_out, cache=True, open_vocabulary=True) for m in (small, exact)
    )
    assert found.perplexity == pytest.approx(expected.perplexity, rel=0.003)
    assert np.abs(np.array(backoff.sums(small, SENTENCES[:8])) - 1).mean() < 0.002


def in_bins_of_equal_population(model):
    """As `build_binary -q 8 -b 8` rounds it."""
    rounded = {ngram: list(numbers) for ngram, numbers in model.items()}
    for order, column in product(range(2, 6), range(2)):
        ngrams = [g for g in model if len(g) == order and model[g][column]]
        bins = np.array_split(sorted(model[g][column] for g in ngrams), 256)
        means = np.array([part.mean() for part in bins if len(part)])
        for ngram in ngrams:
            rounded[ngram][column] = means[np.abs(means - model[ngram][column]).argmin()]
    return rounded


@pytest.mark.parametrize("make", [backoff.random_model, backoff.wild_model])
def test_a_backoff_model_stays_under_one_and_is_closer_than_in_kenlm(tmp_path, make):
    words = [f"w{number}" for number in range(150)]
    model = make(3, 1, words) | {("w1", "w2"): (-99, 0)}
    packed = ldangram.pack(backoff.write(tmp_path / "model.arpa", model), tmp_path / "file")
    texts = [[w for w in ngram if w[0] == "w"] for ngram in model if len(ngram) > 1][::3]
    found = np.array(backoff.scores(ldangram.load(packed), texts))
    exact, theirs = (
        np.minimum(backoff.expected_scores(m, texts), 0)
        for m in (model, in_bins_of_equal_population(model))
    )
    assert found.max() <= 0
    assert 0 < np.abs(found - exact).max() < min(0.1, np.abs(theirs - exact).max())


def test_an_order_gets_more_bits_until_its_sums_hold(models, tmp_path, monkeypatch):
    def widths(name):
        _, sections = read_packed(ldangram.pack(models["baseline"], tmp_path / name))
        return sections["packed/bit_fields"].read()[1, 1:, 2]

    monkeypatch.setattr(rounding, "_kenlm_error", lambda census: np.inf)
    assert widths("usual").max() == 8
    monkeypatch.setattr(rounding, "MAX_SUM_ERROR", 1e-6)
    assert widths("strict").max() > 8
    sums = backoff.sums(ldangram.load(tmp_path / "strict"), SENTENCES[:8])
    assert np.allclose(sums, 1, rtol=0, atol=1e-5)


def test_whatever_only_scores_takes_a_packed_file(
    cli, refused, models, packed, held_out, tiny_tasks
):
    for command in ("perplexity", "score"):
        cli(command, packed, held_out, "--cache")
    assert "is sound" in cli("verify", packed).out and "topics" in cli("info", packed).out
    cli("report", packed, "-o", "page.html")
    model = ldangram.load(packed)
    assert pickle.loads(pickle.dumps(model)).score("the sea0") == model.score("the sea0")
    for command in (
        ("topics", packed),
        ("tune", packed, held_out, "-o", "x"),
        ("export", "arpa", packed, "-o", "x"),
        ("export", "counts", packed, "-o", "x"),
        ("pack", packed, "-o", "x"),
        ("train", held_out, "--base", packed, "-o", "x"),
    ):
        assert "can only score" in refused(*command)
    assert "shrinkage" in refused("pack", models["kulhanek"], "-o", "x")
    tiny_tasks()
    assert ldangram.pack(models["shrinkage"], "again").read_bytes() == packed.read_bytes()


def test_a_damaged_truncated_or_newer_file_is_refused(packed, tmp_path):
    data, path = packed.read_bytes(), tmp_path / "file"
    flipped = [data[:i] + bytes([data[i] ^ 4]) + data[i + 1 :] for i in range(12, len(data), 997)]
    for broken in (
        *flipped,
        *(data[:size] for size in (8, 63, 64, 500, len(data) - 1)),
        data + b"x",
    ):
        path.write_bytes(broken)
        with pytest.raises(ldangram.LdangramError, match="pack the model again"):
            ldangram.load(path)
    path.write_bytes(data[:8] + b"\4" + data[9:])
    with pytest.raises(ldangram.LdangramError, match=r"format version 4.*upgrade"):
        ldangram.load(path)


def test_a_wrongly_written_file_gives_an_error_or_a_score(packed, tmp_path):
    outcomes = []
    for number, broken in enumerate(damage.variants(packed.read_bytes(), 150)):
        (path := tmp_path / str(number)).write_bytes(broken)
        try:
            with np.errstate(all="ignore"):
                ldangram.load(path).score(" ".join(map(" ".join, SENTENCES)))
            outcomes.append("score")
        except ldangram.LdangramError as error:
            outcomes.append("rules" if "breaks the rules" in str(error) else "error")
    assert set(outcomes) == {"score", "rules", "error"}
