"""Names and terms, on synthetic lists."""

import math

import pytest

import ldangram
from ldangram import NBest

from .test_choosing import LISTS

HEARD = [["the sea0", -1], ["the qwyx", -2], ["the zorv", -2], ["the <unk>", -2]]
TWO = [{"id": name, "document": name, "hypotheses": HEARD} for name in "ab"]


@pytest.fixture
def model(models):
    return ldangram.load(models["shrinkage"])


@pytest.mark.parametrize("cache", [False, True])
def test_a_new_name_wins_only_in_the_documents_that_list_it(model, cache):
    def best(**priming):
        return [u.best[4:] for u in ldangram.rescore(model, NBest(TWO, **priming), cache=cache)]

    assert best() == best(prime=[]) == best(prime=["", "<unk>", "other"]) == ["sea0", "sea0"]
    assert best(prime=["Qwyx"]) == ["qwyx", "qwyx"]
    assert best(prime_each={"b": ["qwyx"]}) == ["sea0", "qwyx"]
    assert best(prime=["zorv"], prime_each={"a": "the qwyx"}) == ["qwyx", "zorv"]


def test_the_feature_follows_its_definition(model):
    texts = ["", "of", "sea0", "of sea0 sea0", "sea0 of", "sea0 qwyx", "sea1 <unk>", "<unk>"]
    lists = [{"id": 1, "hypotheses": [[text, 0] for text in texts]}]
    phrases = ["of sea0", "qwyx", "<s> x <unk> </s>"]
    features = next(ldangram.rescore(model, NBest(lists, prime=phrases))).features
    costs = features["unigram"]
    of, sea = (math.log1p(math.exp(cost - costs[0]) / 5000) for cost in costs[1:3])
    expected = [0, of, sea, of + 2 * sea + 1, sea + of, sea + 8, 0, 0]
    assert features["primed"] == pytest.approx(expected)


def test_the_command_takes_files(model, cli, refused, tmp_path):
    lines = [f"{n} ||| {text} ||| F= 0 ||| {score}\n" for n in "01" for text, score in HEARD]
    files = {"list": "".join(lines), "docs": "0 a\n1 b\n", "all": "\ufeffZorv\r\n\r\n"}
    for name, text in (files | {"each": "b\tThe Qwyx\n\nc zorv\n"}).items():
        (tmp_path / name).write_text(text, "utf-8")
    command = "rescore", model.path, "list", "--boundaries", "docs", "--prime", "all"
    outcome = cli(*command, "--prime-each", "each", "--best")
    assert outcome.out == "0 the zorv\n1 the qwyx\n"
    assert "such as c, are not in the list" in outcome.err
    assert "LdaNgram0Primed= 8.000000" in cli(*command, "--features").out.splitlines()[2]
    assert "--best" in refused(*command)


def test_tuning_fits_its_weight_and_other_weights_get_the_default(model):
    truths = {}
    for record in LISTS:
        truths.setdefault(record["document"], []).append(record["reference"])
    primed = NBest(LISTS, prime_each=truths)
    plain, tuned = (ldangram.tune_weights(model, lists) for lists in (LISTS, primed))
    assert "primed" not in plain["full"] and tuned["full"]["primed"] < 0
    without = ldangram.error_rates(model, LISTS, plain)
    for weights in (plain, tuned):
        rates = ldangram.error_rates(model, primed, weights)
        assert rates.full < without.full and rates.kneser_ney == without.kneser_ney
