import json

import pytest

import ldangram
from ldangram import TextOptions
from ldangram.text.tokenize.subwords import SubwordModel

from .test_subwords import train_sentencepiece

PIECES = ["[UNK]", "a", "b", "ab", "##b", "c"]
IDS = {piece: number for number, piece in enumerate(PIECES)}
SCORED = [[piece, -1.0] for piece in PIECES]
BPE = {"type": "BPE", "vocab": IDS, "merges": ["a b"]}
WORD_PIECE = {"type": "WordPiece", "vocab": IDS, "unk_token": "[UNK]"} | {
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
}
LINE = "AB ЖЮ я, cb aΩωb [SEP] c"
# For each kind of model, what scoring reads in LINE.
KINDS = {
    "WordPiece": (WORD_PIECE, "ab жю я , c ##b aωωb [SEP] c"),
    "WordLevel": (
        {"type": "WordLevel", "vocab": IDS, "unk_token": "[UNK]"},
        "ab жю я , cb aωωb [SEP] c",
    ),
    "BPE": (BPE | {"unk_token": "[UNK]"}, "ab ж ю я , c b a ω ω b [SEP] c"),
    "fused BPE": (BPE | {"unk_token": "[UNK]", "fuse_unk": True}, "ab жю я , c b a ωω b [SEP] c"),
    "BPE with no unknown piece": (BPE, "ab ж ю я , c b a ω ω b [SEP] c"),
    "Unigram": ({"type": "Unigram", "vocab": SCORED, "unk_id": 0}, "ab жю я , c b a ωω b [SEP] c"),
    "Unigram with no unknown piece": (
        {"type": "Unigram", "vocab": SCORED, "unk_id": None},
        "ab жю я , c b a ωω b [SEP] c",
    ),
}
UNKNOWN_SCRIPT = "ყოველი დილა ახალი ამბავია"


def tokenizer_json(model, **fields):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": len(PIECES), "content": "[SEP]", "special": True, **flags}]
    steps = {"normalizer": {"type": "Lowercase"}, "pre_tokenizer": {"type": "Whitespace"}}
    return json.dumps({"version": "1.0", "added_tokens": added, "model": model} | steps | fields)


@pytest.mark.parametrize(("model", "spelled"), KINDS.values(), ids=KINDS)
def test_an_unknown_piece_is_unk_or_the_text_that_it_stands_for(model, spelled):
    subwords = SubwordModel(tokenizer_json(model).encode(), "it")
    assert subwords.split(LINE, spell_unknown=True) == spelled
    counted = [piece if piece in (*PIECES, "[SEP]") else "<unk>" for piece in spelled.split()]
    assert subwords.split(LINE).split() == counted


def test_a_character_that_is_a_piece_only_at_a_words_start_stays_unknown():
    model = BPE | {"merges": [], "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    subwords = SubwordModel(tokenizer_json(model).encode(), "it")
    assert subwords.split("cbc", spell_unknown=True) == "c ##b c\ufffd"


@pytest.fixture(params=["WordPiece", "SentencePiece"])
def options(request, tmp_path):
    path = tmp_path / "tokenizer"
    if request.param == "WordPiece":
        path.write_text(tokenizer_json(WORD_PIECE))
    else:
        train_sentencepiece(path)
    return TextOptions(tokenizer=path)


def check_pays_for_unknown_text(model):
    result = model.evaluate([UNKNOWN_SCRIPT], open_vocabulary=True)
    assert result.oovs >= 4 and result.bits_per_byte > 5
    assert sum(oov for _, _, oov in model.full_scores(UNKNOWN_SCRIPT)) == result.oovs
    alone = model.document(open_vocabulary=True).score(UNKNOWN_SCRIPT)
    assert alone == pytest.approx(result.log10_probability)


def test_unknown_text_is_unknown_in_training_and_paid_for_in_scoring(options, tmp_path):
    text = ["A B ᚠᚢ ᚦᚨ ᚱᚲ"] * 20
    model = ldangram.load(ldangram.train(text, tmp_path / "model", topics=1, options=options))
    assert not {"[UNK]", "ᚠᚢ"} & set(model.words)
    check_pays_for_unknown_text(model)
    assert model.evaluate(["ყ" * 30_000], open_vocabulary=True).bits_per_byte > 5


def test_a_model_that_has_the_unknown_piece_as_a_word_pays_too(tmp_path, monkeypatch):
    (tmp_path / "tokenizer").write_text(tokenizer_json(WORD_PIECE))
    options, split = TextOptions(tokenizer=tmp_path / "tokenizer"), SubwordModel.split
    with monkeypatch.context() as patch:  # as format version 2 was trained
        patch.setattr(SubwordModel, "split", lambda *given: split(*given).replace("<unk>", "[UNK]"))
        path = ldangram.train(["a b ᚠ ᚦ ᚱ"] * 20, tmp_path / "model", topics=1, options=options)
    model = ldangram.load(path)
    assert "[UNK]" in model.words and model.word_id("[UNK]") == model.word_id("<unk>")
    check_pays_for_unknown_text(model)
