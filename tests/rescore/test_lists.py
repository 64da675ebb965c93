import math

import pytest

import ldangram
from ldangram.jobs.rescore import features

from .. import corpora

MOSES = """\
0 ||| sea0 the sea1 ||| TM0= -1 -2 ||| -3 ||| 0-0 1-1
0 ||| 山0 the 山1 ||| TM0= -1 -1 ||| -2.5 ||| 0-1 1-0
1 ||| sea0 sea2 ||| TM0= -1 -2 ||| -3
1 ||| 山0 山2 ||| TM0= -1 -2 ||| -3.1
1 |||  ||| TM0= -1 -2 ||| -99
"""
KALDI = "talk-a-1 山0 the 山1\ntalk-a-2 sea0\ntalk-b-1 山0 山2\ntalk-b-2\n"


@pytest.fixture(params=["shrinkage", "kulhanek"])
def model(request, models):
    return ldangram.load(models[request.param])


def after(model, earlier, sentence):
    document = model.document()
    for words in earlier:
        document.score(words)
    return document.score(sentence) * math.log(10)


def test_moses_lists_gain_a_feature_that_follows_the_best_hypothesis(model, cli):
    lines = cli("rescore", model.path, stdin=MOSES.encode()).out.splitlines()
    for line, original in zip(lines, MOSES.splitlines(), strict=True):
        number, text, features, *rest = line.split(" ||| ")
        kept, score = features.split(" LdaNgram0= ")
        assert " ||| ".join((number, text, kept, *rest)) == original
        assert float(score) == pytest.approx(
            after(model, ["山0 the 山1"] * int(number), text), abs=1e-5
        )


def test_no_feature_is_added_for_words_in_the_wrong_case(models, refused):
    assert "--lowercase" in refused("rescore", models["baseline"], stdin=MOSES.upper().encode())


def test_a_weight_reranks(model, cli):
    lines = cli("rescore", model.path, "--weight", 0.5, stdin=MOSES.encode()).out.splitlines()
    _, text, _, total = lines[2].split(" ||| ")
    best = lines[0].split(" ||| ")[1]
    assert text[0] == best[0]
    assert float(total) == pytest.approx(
        (-3.1 if "山" in text else -3) + 0.5 * after(model, [best], text), abs=1e-5
    )


@pytest.mark.parametrize(
    ("boundaries", "earlier"),
    [
        ("talk-a\ntalk-b\n", []),
        ("talk-a 1\ntalk-b 2\n", []),
        ("\ufefftalk-a 1\r\ntalk-b 1", ["山0 the 山1"]),
    ],
)
def test_kaldi_costs_restart_at_the_boundaries(model, cli, tmp_path, boundaries, earlier):
    (tmp_path / "starts").write_text(boundaries)
    output = cli(
        "rescore", model.path, "--format", "kaldi", "--boundaries", "starts", stdin=KALDI.encode()
    ).out
    costs = dict(line.split("\t") for line in output.splitlines())
    assert list(costs) == ["talk-a-1", "talk-a-2", "talk-b-1", "talk-b-2"]
    assert float(costs["talk-b-1"]) == pytest.approx(-after(model, earlier, "山0 山2"), abs=1e-5)
    assert float(costs["talk-b-2"]) == pytest.approx(-after(model, earlier, ""), abs=1e-5)


def test_hypotheses_out_of_order_are_refused(models, refused):
    lines = MOSES + MOSES.splitlines()[0]
    assert "line 6: 0 came earlier" in refused("rescore", models["baseline"], stdin=lines.encode())


def test_phrase_marks_are_not_scored(model, cli):
    line = cli("rescore", model.path, stdin=b"0 ||| the |0-0| sea0 |1-2| ||| ||| 0").out
    assert float(line.split()[-3]) == pytest.approx(after(model, [], "the sea0"), abs=1e-5)


def test_the_wrong_format_names_the_right_one(models, refused):
    command = ("rescore", models["baseline"])
    assert "--format kaldi" in refused(*command, "--format", "jsonl", stdin=KALDI.encode())
    assert "--format moses" in refused(*command, "--format", "kaldi", stdin=MOSES.encode())


@pytest.mark.parametrize(
    "text",
    [
        "the |0-0,wa=0-0 ,total=-1.5,LM0= -2 TM0= -1 -3| sea0 |1-2,wa=0-0 1-0 ,total=-2,LM0= -1|",
        "the|DT|the sea0|NN|sea |0-1|",
    ],
)
def test_rich_marks_and_factors_are_not_scored(model, cli, text):
    line = cli("rescore", model.path, stdin=f"0 ||| {text} ||| ||| 0".encode()).out
    assert line.startswith(f"0 ||| {text} |||")
    assert float(line.split()[-3]) == pytest.approx(after(model, [], "the sea0"), abs=1e-5)


@pytest.mark.parametrize("small_parts", [False, True])
def test_the_cache_is_a_documents(model, cli, monkeypatch, small_parts):
    if small_parts:
        monkeypatch.setattr(features, "_DOCUMENT_CHARACTERS", 50)
    candidates = [[words, words[::-1] * 60, words[1:]] for words in corpora.HELD_OUT[0]]
    lines = [
        f"u{u}-{n} {' '.join(w)}\n"
        for u, hypotheses in enumerate(candidates)
        for n, w in enumerate(hypotheses)
    ]
    printed = cli(
        "rescore", model.path, "--format", "kaldi", "--cache", stdin="".join(lines).encode()
    )
    document, expected = model.document(cache=True), []
    for hypotheses in candidates:
        expected += [-math.log(10) * document.copy().score(words) for words in hypotheses]
        document.score(hypotheses[0])
    assert list(map(float, printed.out.split()[1::2])) == pytest.approx(expected, abs=1e-4)


def test_every_feature_has_a_name_and_one_value_as_moses_needs(model, cli):
    outcome = cli("rescore", model.path, "--features", "--name", "my_lm", stdin=MOSES.encode())
    added = outcome.out.split(" ||| ")[2].split()[3:]
    values = dict(zip(added[::2], map(float, added[1::2]), strict=True))
    assert len(values) == 9 and all(name.startswith("my_lm") and name[-1] == "=" for name in values)
    assert values["my_lm="] == pytest.approx(after(model, [], "sea0 the sea1"), abs=1e-5)
    assert values["my_lmWords="] == -3
    assert "sparse feature" in outcome.err


def listed(text, **more):
    return {"id": "a", "hypotheses": [[text, -1]], **more}


def single(text, /, **more):
    return {"audio_filepath": "a", "pred_text": text, "score": -1, **more}


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([listed("x", document="1"), listed("y", document="2")], ["x", "y"]),
        ([listed("x"), listed("y"), single("z")], ["x", "y", "z"]),
        ([listed("x"), listed("y", id="b"), listed("z")], ["x", "y", "z"]),
        ([single("x", text="r"), single("y", text="r"), single("z")], ["x y z"]),
        ([single("x", offset=0), single("y", offset=0), single("z", offset=2.5)], ["x y", "z"]),
        ([single("x", document="1"), single("y", document="2")], ["x", "y"]),
        ([single("x", text="r"), single("y", text="s")], ["x", "y"]),
    ],
)
def test_records_that_share_an_id_group_only_as_hypotheses(models, records, expected):
    rescored = ldangram.rescore(ldangram.load(models["baseline"]), records)
    assert [" ".join(utterance.hypotheses) for utterance in rescored] == expected


def test_scattered_single_hypotheses_are_refused(models):
    records = [single("x", offset=0), single("y", offset=1), single("z", offset=0)]
    with pytest.raises(ldangram.LdangramError, match="item 3: a came earlier"):
        list(ldangram.rescore(ldangram.load(models["baseline"]), records))


def test_the_first_pass_of_a_kaldi_list_is_its_lowest_rank(model, cli, tmp_path):
    (tmp_path / "text").write_text("u-10 山0 山1\nu-2 sea0 sea1\nv-1 sea0\n")
    printed = cli("rescore", model.path, "text", "--format", "kaldi").out.split()
    assert printed[::2] == ["u-10", "u-2", "v-1"]
    assert float(printed[-1]) == pytest.approx(-after(model, ["sea0 sea1"], "sea0"), abs=1e-5)
    for name, text in (("costs", "u-10 2\nu-2 1\nv-1 1\n"), ("ref", "u sea0 sea1\nv sea0\n")):
        (tmp_path / name).write_text(text)
    lists = ldangram.NBest("text", format="kaldi", costs="costs", references="ref")
    assert ldangram.error_rates(model, lists).first_pass == 0


def test_a_repeated_kaldi_key_is_refused(models, refused):
    command = "rescore", models["baseline"], "--format", "kaldi"
    assert "line 3: u-1 came earlier" in refused(*command, stdin=b"u-1 a\nu-2 of\nu-1 the\n")
