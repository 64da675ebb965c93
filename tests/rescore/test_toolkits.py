"""Lists as Marian, Nematus, fairseq, ESPnet and Whisper write them. All are synthetic."""

import json
import math

import pytest

import ldangram
from ldangram import NBest


@pytest.fixture
def path(models):
    return models["baseline"]


@pytest.fixture
def read(path, tmp_path):
    def read(text, **options):
        (tmp_path / "list").write_text(text, "utf-8")
        return list(ldangram.rescore(ldangram.load(path), NBest(tmp_path / "list", **options)))

    return read


@pytest.mark.parametrize("more", ["0-0 1-1", "WordScores= -1 -0.5", "0.9,0.1 ||| WordScores= -1"])
def test_marians_total_is_last_and_our_feature_joins_its_features(path, read, cli, more):
    line = f"0 ||| the sea0 ||| {more} ||| F0= -3 ||| -1.5"
    assert read(line)[0].features["cost"] == [1.5]
    score = math.log(10) * ldangram.load(path).score("the sea0")
    start, total = cli("rescore", path, "list", "--weight", 2).out.rsplit(" ||| ", 1)
    assert start.startswith(f"0 ||| the sea0 ||| {more} ||| F0= -3 LdaNgram0= ")
    assert float(total) == pytest.approx(2 * score - 1.5, abs=1e-4)


@pytest.mark.parametrize("sign", ["", "-"])
def test_nematus_gives_a_cost_or_a_log_probability(path, read, cli, sign):
    (utterance,) = read(f"0 ||| the sea0 ||| {sign}0.25\n0 ||| sea0 the ||| {sign}2\n")
    assert utterance.features["cost"] == [0.25, 2]
    assert read(cli("rescore", path, "list").out)[0].features["cost"] == [0.25, 2]


FAIRSEQ = """\
2031-02-03 04:05:06 | INFO | fairseq_cli.generate | loading
S-1\tdas Meer
T-1\tthe se@@ a1
H-1\t-1.0\tthe se@@ a1
D-1\t-1.0\tthe sea1
P-1\t-1.0 -0.5 -1.5 -1.0
A-1\t0-0 1-1
H-1\t-1.5\t
D-1\t-1.5\t
P-1\t-1.5
S-0\tvom Meer
T-0\tof sea0
H-0\t-0.5\t17 4
D-0\t-0.5\tof sea0
P-0\t-0.5 -0.5 -0.5
Generate test with beam=2: BLEU4 = 1.00
"""


def test_fairseqs_sentences_come_in_order_with_their_whole_scores_in_nats(path, read, cli):
    first, second = read(FAIRSEQ, format="fairseq")
    assert (first.id, first.hypotheses, second.hypotheses) == ("0", ["of sea0"], ["the sea1", ""])
    assert second.features["cost"] == pytest.approx([4 * math.log(2), 1.5 * math.log(2)])
    rates = json.loads(cli("rescore", path, "list", "--format", "fairseq", "--rates", "--json").out)
    assert (rates["first_pass"], rates["words"]) == (0, 4)  # It chose by the mean.
    as_moses = read(cli("rescore", path, "list", "--format", "fairseq").out)
    assert as_moses[1].totals == pytest.approx(second.totals, abs=1e-4)


def test_fairseqs_h_lines_are_enough(read):
    kept = "".join(line for line in FAIRSEQ.splitlines(True) if line.startswith("H-1"))
    (utterance,) = read(kept, format="fairseq")
    assert utterance.hypotheses == ["the sea1", ""]
    assert utterance.features["cost"] == pytest.approx([4 * math.log(2), 1.5 * math.log(2)])


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        (FAIRSEQ, "jsonl", "--format fairseq"),
        (FAIRSEQ.split("\n", 1)[1], "jsonl", "--format fairseq"),
        ("0 ||| a ||| F= 1 ||| 1", "fairseq", "--format moses"),
        (FAIRSEQ * 2, "fairseq", "line 19: sentence 1 came earlier"),
        ("H-0\tthe sea0", "fairseq", "line 1: expected"),
        ("P-0\t-1", "fairseq", "line 1: expected"),
        ("0 ||| a ||| F= 1", "moses", "line 1: expected"),
        ("u-1 ||| a ||| F= 1", "moses", "line 1: expected 'id |||"),
        ("0 ||| a ||| 0-0 ||| F= 1", "moses", "line 1: expected"),
    ],
)
def test_a_refusal_names_the_cause(path, refused, text, format, message):
    assert message in refused("rescore", path, "--format", format, "--best", stdin=text.encode())


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("fairseq", f"a warning\n{FAIRSEQ}"),
        ("jsonl", '\n{"id": "u-1", "text": "the sea0", "score": -1}\n'),
        ("kaldi", "u-10 sea0 the\nu-1 the sea0\n"),
    ],
)
def test_a_list_is_read_and_written_in_its_format_without_being_told(path, cli, format, text):
    told = cli("rescore", path, "--format", format, stdin=text.encode()).out
    assert cli("rescore", path, stdin=text.encode()).out == told != ""


def test_espnets_scores_are_higher_for_the_better(path, read, refused, tmp_path):
    scores = tmp_path / "score"
    scores.write_text("u-1 tensor(-1.25)\nu-2 tensor(-3., device='cuda:0')\nu-3 -4e1\n")
    (utterance,) = read("u-1 the sea0\nu-2 of sea0\nu-3\n", format="kaldi", scores=scores)
    assert utterance.features["cost"] == [1.25, 3, 40]
    command = "rescore", path, "list", "--best"
    assert "--scores" in refused(*command, "--format", "kaldi", "--costs", scores)
    assert "--scores needs --format kaldi" in refused(*command, "--scores", scores)


def test_whispers_mean_becomes_a_sum_and_still_gives_the_first_pass(path):
    hypotheses = [
        {"text": " sea0", "avg_logprob": -0.5},
        {"text": " the sea0", "avg_logprob": -0.25, "tokens": [5, 6, 7, 8, 9]},
    ]
    model = ldangram.load(path)
    lists = [{"id": 1, "reference": "the sea0", "hypotheses": hypotheses}]
    assert next(ldangram.rescore(model, lists)).features["cost"] == [1, 1.5]
    assert ldangram.error_rates(model, lists).first_pass == 0


@pytest.mark.parametrize("pieces", ["the s@@ ea@@ 0 of@@", "▁the ▁ s ea 0 ▁of", "the ▁sea 0 ▁of"])
def test_pieces_are_joined_unless_the_model_is_of_pieces(path, tmp_path, pieces):
    def rescored(model, text):
        return next(ldangram.rescore(ldangram.load(model), [{"id": 1, "text": text, "score": 0}]))

    assert rescored(path, pieces) == rescored(path, "the sea0 of")
    of_pieces = ldangram.train([pieces] * 3, tmp_path / "pieces", topics=1)
    utterance = rescored(of_pieces, pieces)
    assert (utterance.best, utterance.features["unknown_words"]) == (pieces, [0])


def test_kaldis_lists_cannot_be_reranked(path, refused):
    assert "no totals" in refused("rescore", path, "--weight", 1, stdin=b"u-1 the sea0\n")
