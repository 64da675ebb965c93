import io
import json
import pickle

import pytest
import sentencepiece
import tokenizers

import ldangram
from ldangram import LdangramError, TextOptions

from .. import corpora, stores

DOCUMENTS = [[" ".join(words).upper() for words in document] for document in corpora.TRAINING[:40]]
LINES = [line for document in DOCUMENTS for line in document]
HELD_OUT = [["SEA0 ΩΩ  THE\tКОТ1", "A 山0"], ["OF"]]


def train_sentencepiece(path):
    data = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=data, vocab_size=60, minloglevel=2
    )
    path.write_bytes(data.getvalue())
    return sentencepiece.SentencePieceProcessor(str(path), out_type=str).encode


def train_hugging_face(path):
    """Byte-level BPE, with the truncation that many published files have."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    merges = [("S", "E"), ("SE", "A"), ("Ġ", "SEA"), ("T", "H"), ("TH", "E")]
    vocab = {piece: n for n, piece in enumerate([*alphabet, *map("".join, merges)])}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": vocab, "merges": [" ".join(pair) for pair in merges]}
    fields = {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level, "model": model}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(fields))
    cut = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    path.write_text(json.dumps(fields | {"truncation": cut}))
    return (
        tokenizer.compile().tokenize
        if hasattr(tokenizer, "compile")
        else lambda line: tokenizer.encode(line).tokens
    )


@pytest.fixture(params=[train_sentencepiece, train_hugging_face])
def encode(request, tmp_path):
    return request.param(tmp_path / "tokenizer")


def test_a_mixture_takes_a_tokenizer_only_for_its_pieces_and_knows_its_text(encode, tmp_path, cli):
    documents = [[*document, "SEA0 ΩΩ"] for document in DOCUMENTS]
    ldangram.train(documents, "raw", topics=1, order=1, options=TextOptions(tokenizer="tokenizer"))
    ldangram.train([list(map(encode, LINES))], "pieces", topics=1, order=1)
    ldangram.train(DOCUMENTS, "words", topics=1, order=1)
    with pytest.raises(LdangramError, match="could never occur with `tokenizer`"):
        ldangram.mix(["raw", "words"], "mixed", weights=[0.5, 0.5])
    with pytest.raises(LdangramError, match="trained on 40 of the 40"):
        ldangram.mix(["raw", "pieces"], "mixed", tune_on=documents)


def test_raw_text_gives_what_its_pieces_do_at_both_ends(encode, tmp_path, cli):
    def pieces(documents):
        return [[encode(line) for line in document] for document in documents]

    (tmp_path / "raw").write_text("\n\n".join(map("\n".join, DOCUMENTS)))
    cli("index", "raw", "-o", "index", "--tokenizer", "tokenizer")
    assert stores.corpus(tmp_path / "index") == pieces(DOCUMENTS)
    (tmp_path / "tokenizer").unlink()
    ours = ldangram.load(ldangram.train(tmp_path / "index", tmp_path / "ours", topics=2))
    plain = ldangram.load(ldangram.train(pieces(DOCUMENTS), tmp_path / "plain", topics=2))
    assert ldangram.verify(ours.path) == []
    assert ours.evaluate(HELD_OUT, cache=True) == plain.evaluate(pieces(HELD_OUT), cache=True)
    for line in HELD_OUT[0]:
        assert pickle.loads(pickle.dumps(ours)).score(line) == plain.score(encode(line))
    again = ldangram.train(DOCUMENTS, tmp_path / "again", topics=1, vocab=ours.path)
    unseen = [list(map(" ".join, document)) for document in corpora.TRAINING[40:80]]
    ldangram.tune(
        again, [list(map(str.upper, document)) for document in unseen], tmp_path / "tuned"
    )
    assert ldangram.load(tmp_path / "tuned").score("OF") == ldangram.load(again).score("OF")


def test_bits_are_counted_over_the_raw_text(encode, tmp_path):
    sizes = [sum(len(" ".join(line.split()).encode()) + 1 for line in text) for text in HELD_OUT]
    for number, options in enumerate(
        ({"tokenizer": tmp_path / "tokenizer"}, {"tokenize": True}, {})
    ):
        path = ldangram.train(
            DOCUMENTS, tmp_path / str(number), topics=1, options=TextOptions(**options)
        )
        scores = ldangram.load(path).score_documents(HELD_OUT, open_vocabulary=True)
        assert [-s.log10_probability * 3.321928 / s.bits_per_byte for s in scores] == pytest.approx(
            sizes
        )


def test_another_tokenizer_is_refused(tmp_path):
    train_sentencepiece(tmp_path / "one")
    train_hugging_face(tmp_path / "other")
    one, other = (TextOptions(tokenizer=tmp_path / name) for name in ("one", "other"))
    model = ldangram.load(ldangram.train(DOCUMENTS, tmp_path / "model", topics=1, options=one))
    assert model.evaluate(HELD_OUT, options=one) == model.evaluate(HELD_OUT)
    with pytest.raises(LdangramError, match="another tokenizer"):
        model.evaluate(HELD_OUT, options=other)


@pytest.mark.parametrize("data", [b"", b"the 1\nof 2\n", json.dumps({"the": 0}).encode()])
def test_a_file_that_is_no_tokenizer(refused, tmp_path, data):
    (tmp_path / "vocab").write_bytes(data)
    assert "neither a SentencePiece" in refused(
        "index", "-o", "i", "--tokenizer", "vocab", stdin=b"a"
    )


def test_unsegmented_text_is_warned_of(cli):
    text = "吾輩は猫である名前はまだ無い。\nどこで生れたかとんと見当がつかぬ。\n"
    assert "--tokenizer" in cli("vocab", "-o", "raw", stdin=text.encode()).err
    assert "--tokenizer" not in cli("vocab", "-o", "split", stdin=" ".join(text).encode()).err
