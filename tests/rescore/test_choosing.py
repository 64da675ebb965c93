"""On synthetic lists: noisy copies of true sentences, with noisy costs."""

import gzip
import io
import json
import math
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import ldangram
from ldangram import NBest
from ldangram.jobs.rescore import features

from .. import corpora

KALDI = ["text", "--format", "kaldi", "--costs", "costs", "--boundaries", "utt2doc"]


def synthetic_lists(documents, seed):
    generator, lists = random.Random(seed), []
    oovs = [f"{subject}{rank}" for subject in (*corpora.SUBJECTS, "x") for rank in range(9)]
    for number, document in enumerate(corpora.planted(documents, seed)):
        for words in document:
            hypotheses = []
            for _ in range(5):
                heard = [generator.choice(oovs) if generator.random() < 0.2 else w for w in words]
                score = round(generator.gauss(-sum(map(str.__ne__, heard, words)), 1.5), 3)
                hypotheses.append({"text": " ".join(heard), "score": score})
            hypotheses.sort(key=lambda hypothesis: -hypothesis["score"])
            record = {"id": str(len(lists)), "document": f"d{number}", "reference": " ".join(words)}
            lists.append(record | {"hypotheses": hypotheses})
    return lists


LISTS = synthetic_lists(24, seed=3)
HYPOTHESES = [
    (record, f"{record['id']}-{n}", h)
    for record in LISTS
    for n, h in enumerate(record["hypotheses"], 1)
]
FILES = {
    "text": [f"{key} {h['text']}" for _, key, h in HYPOTHESES],
    "costs": [f"{key} {-h['score']}" for _, key, h in HYPOTHESES],
    "utt2doc": [f"{record['id']} {record['document']}" for record in LISTS],
    "ref": [f"{record['id']} {record['reference']}" for record in LISTS],
}


@pytest.fixture
def save(tmp_path):
    def save(name, lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))

    for name, lines in FILES.items():
        save(name, lines)
    return save


@pytest.fixture
def path(models):
    return models["shrinkage"]


def distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def rate(texts):
    pairs = [
        (text.split(), record["reference"].split())
        for text, record in zip(texts, LISTS, strict=True)
    ]
    return 100 * sum(distance(*pair) for pair in pairs) / sum(len(truth) for _, truth in pairs)


def test_tuned_weights_help_on_other_lists_and_the_rates_are_right(path):
    model = ldangram.load(path)
    weights = ldangram.tune_weights(model, synthetic_lists(40, seed=4))
    rates = ldangram.error_rates(model, LISTS, weights)
    assert rates.oracle < rates.full < rates.kneser_ney < rates.first_pass
    assert rates.full == pytest.approx(
        rate(record.best for record in ldangram.rescore(model, LISTS, weights))
    )
    assert rates.first_pass == pytest.approx(
        rate(record["hypotheses"][0]["text"] for record in LISTS)
    )
    low, high = rates.interval_against_first_pass
    assert low < rates.full - rates.first_pass < high < 0
    assert (rates.documents, rates.utterances) == (24, len(LISTS))


def test_tuning_does_not_depend_on_the_units_of_the_costs(path):
    model = ldangram.load(path)
    scaled = [
        record | {"hypotheses": [[h["text"], 50 * h["score"]] for h in record["hypotheses"]]}
        for record in LISTS
    ]
    plain, other = (ldangram.tune_weights(model, lists)["full"] for lists in (LISTS, scaled))
    assert other == pytest.approx(plain | {"cost": plain["cost"] / 50}, rel=1e-2, abs=1e-3)


def test_support_follows_its_definition(path):
    model, lists = ldangram.load(path), LISTS[:40]
    weights = dict.fromkeys(("kneser_ney", "kneser_ney_with_support", "full"), {"cost": 0.5})  # noqa: RUF024
    counts = []
    for record in lists:
        odds = [math.exp(h["score"]) for h in record["hypotheses"]]
        counts.append(Counter())
        for hypothesis, share in zip(record["hypotheses"], odds, strict=True):
            words = ["</s>", *hypothesis["text"].split(), "</s>"]
            for item in (*words[1:], *pairwise(words)):
                counts[-1][item] += share / sum(odds)

    def unigram(word):
        document = model.document(open_vocabulary=True)
        spelling = document.copy().score_word(word) - document.score_word(model.word_id(word))
        return np.load(path / "baseline/unigrams.npy")[model.word_id(word)] * 10**spelling

    for record, rescored in zip(lists, ldangram.rescore(model, lists, weights), strict=True):
        pairs = zip(lists, counts, strict=True)
        others = sum(
            (c for o, c in pairs if o is not record and o["document"] == record["document"]),
            Counter(),
        )
        words = ["</s>", *record["hypotheses"][0]["text"].split(), "</s>"]
        expected = Counter(bigram_support=sum(math.log1p(others[pair]) for pair in pairwise(words)))
        for word in words[1:]:
            name = "known_support" if word in model else "unknown_support"
            expected[name] += math.log1p(others[word] / (5000 * unigram(word)))
        for name in ("known_support", "unknown_support", "bigram_support"):
            assert rescored.features[name][0] == pytest.approx(expected[name], rel=1e-4, abs=1e-9)


def test_every_form_of_the_lists_gives_the_same_choices(path, cli, save, tmp_path, monkeypatch):
    def best(*arguments):
        return cli("rescore", path, *arguments, "--best").out.splitlines()

    expected = [
        f"{record.id} {record.best}" for record in ldangram.rescore(ldangram.load(path), LISTS)
    ]
    assert best(*KALDI) == expected
    monkeypatch.setattr(features, "_BATCH_CHARACTERS", 500)
    save("utt2doc", [f"{line} 0.0 2.5" for line in FILES["utt2doc"]])
    (tmp_path / "costs").write_bytes(gzip.compress("\r\n".join(FILES["costs"][::-1]).encode()))
    assert best(*KALDI, "--threads", 3) == expected

    symbols = {
        word: n for n, word in enumerate(sorted({*" ".join(FILES["text"]).split(), "<eps>"}))
    }
    save("words.txt", [f"{word} {n}" for word, n in symbols.items()])
    numbered = (
        [key, *(symbols[w] for w in ["<eps>", *h["text"].split()])] for _, key, h in HYPOTHESES
    )
    save("text", (" ".join(map(str, fields)) for fields in numbered))
    assert best(*KALDI, "--words", "words.txt") == expected

    save(
        "moses",
        [
            f"{record['id']} ||| {h['text']} ||| F= 1 ||| {h['score']}"
            for record, _, h in HYPOTHESES
        ],
    )
    assert best("moses", "--boundaries", "utt2doc") == expected
    columns = [
        record
        | {"hypotheses": [h["text"] for h in record["hypotheses"]]}
        | {"scores": [h["score"] for h in record["hypotheses"]]}
        for record in LISTS
    ]
    flat = [
        {"id": int(record["id"]), "document": record["document"], **h}
        for record, _, h in HYPOTHESES
    ]
    for records in (LISTS, columns, flat):
        save("lists", map(json.dumps, records))
        assert best("lists", "--format", "jsonl") == expected


@pytest.mark.parametrize("cache", [[], ["--cache"]])
def test_the_command_tunes_and_reports(path, cli, refused, save, tmp_path, cache):
    command = ("rescore", path, *KALDI, "--references", "ref")
    tuned = cli(*command, *cache, "--tune", "weights.json").out
    assert "95% interval" in tuned and "oracle" in tuned
    assert cli(*command, "--weights", "weights.json").out == tuned
    (tmp_path / "other.json").write_text("{}")
    assert "--force" in refused(*command, "--tune", "other.json")
    both = cli(*command, "--weights", "weights.json", "--best", "--json")
    chosen = (line.partition(" ")[2] for line in both.out.splitlines())
    assert json.loads(both.err)["full"] == pytest.approx(rate(chosen))

    save(
        "moses",
        [
            f"{record['id']} ||| {h['text']} ||| F= 1 ||| {h['score']}"
            for record, _, h in HYPOTHESES
        ],
    )
    save("plain", [record["reference"] for record in LISTS])
    moses = ("rescore", path, "moses", "--boundaries", "utt2doc", "--weights", "weights.json")
    assert (
        cli(*moses, "--references", "plain").out == cli(*moses, "--references", "ref").out == tuned
    )
    firsts = [line.split(" ||| ")[1] for line in cli(*moses).out.splitlines()[::5]]
    assert firsts == [line.partition(" ")[2] for line in both.out.splitlines()]


def test_mappings_are_written_as_json_lines_and_tuned_with_the_callers_resources(path, tmp_path):
    model, stream = ldangram.load(path), io.StringIO()
    tuned, resources = tmp_path / "w.json", ldangram.Resources(profile=tmp_path / "profile.json")
    rates = ldangram.write_rescored(model, LISTS, stream, tune=tuned, resources=resources)
    assert json.loads(tuned.read_text()) == ldangram.tune_weights(model, LISTS)
    assert rates == ldangram.error_rates(model, LISTS, tuned)
    assert resources.profile.exists() and not stream.getvalue()
    assert ldangram.write_rescored(model, LISTS, stream, weights=tuned) is None
    written = [json.loads(line)["hypotheses"] for line in stream.getvalue().splitlines()]
    assert [[hypothesis["total"] for hypothesis in listed] for listed in written] == [
        utterance.totals for utterance in ldangram.rescore(model, LISTS, tuned)
    ]
    with pytest.raises(ldangram.LdangramError, match="give `weight` or `best`"):
        ldangram.write_rescored(model, LISTS, stream, weight=0, best=True)


def test_a_second_kind_of_cost_gets_a_weight(path, save, tmp_path, cli, refused):
    errors = [
        distance(h["text"].split(), record["reference"].split()) for record, _, h in HYPOTHESES
    ]
    save("graph", [f"{key} {count}" for (_, key, _), count in zip(HYPOTHESES, errors, strict=True)])
    assert "--tune" in refused("rescore", path, *KALDI, "--costs", "graph", "--best")
    costs = [tmp_path / "costs", tmp_path / "graph"]
    lists = NBest(tmp_path / "text", format="kaldi", costs=costs, references=tmp_path / "ref")
    model = ldangram.load(path)
    rates = ldangram.error_rates(model, lists, ldangram.tune_weights(model, lists))
    lists = NBest(tmp_path / "text", format="kaldi", costs=costs[:1], references=tmp_path / "ref")
    without = ldangram.error_rates(model, lists, ldangram.tune_weights(model, lists))
    assert rates.full - rates.oracle < (without.full - without.oracle) / 4
    assert rates.interval_against_kneser_ney is None


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("costs", lambda lines: lines[:7] + lines[8:], "costs has no line for 1-3"),
        ("costs", lambda lines: [*lines, "extra-1 2"], "extra-1 is not in the n-best list"),
        (
            "costs",
            lambda lines: [lines[0], *lines],
            "0-1 is not in the n-best list, or is here twice",
        ),
        ("costs", lambda lines: ["0-1 1,5", *lines[1:]], "costs, line 1: expected"),
        ("costs", lambda lines: ["0-1 nan", *lines[1:]], "a score of 0 is not finite"),
        ("ref", lambda lines: lines[1:], "ref has no line for 0"),
        ("ref", lambda lines: [*lines, "extra the"], "extra is not in the n-best list"),
        ("ref", lambda lines: map(str.upper, lines), "differ in case; pass --lowercase"),
        ("text", lambda lines: map(str.upper, lines), "have capitals"),
        ("text", lambda lines: [f"{line.split()[0]} 5 17" for line in lines], "--words"),
        ("utt2doc", lambda lines: lines[:-1], f"gives no document for {len(LISTS) - 1}"),
    ],
)
def test_files_that_do_not_go_together(path, save, refused, name, change, message):
    save(name, change(FILES[name]))
    assert message in refused("rescore", path, *KALDI, "--references", "ref")


def test_lowercase_mends_a_mismatch(path, save, cli):
    command = ("rescore", path, *KALDI, "--references", "ref", "--lowercase")
    expected = cli(*command).out
    save("text", map(str.upper, FILES["text"]))
    assert cli(*command).out == expected


@pytest.mark.parametrize(
    ("weights", "message"),
    [("{", "is not JSON"), ("[]", "expected weights"), ('{"wrods": 1}', "no feature 'wrods'")],
)
def test_bad_weights(path, save, refused, weights, message):
    systems = ("kneser_ney", "kneser_ney_with_support", "full")
    save("w", ["{" + ", ".join(f'"{s}": {weights}' for s in systems) + "}"])
    assert message in refused("rescore", path, *KALDI, "--weights", "w", "--best")


def support_of(path, lists, name):
    return [record.features[name][0] for record in ldangram.rescore(ldangram.load(path), lists)]


def test_support_does_not_grow_with_an_endless_document(path):
    def highest(utterances):
        lists = [{"id": n, "hypotheses": [["the sea0 of sea1", 0]]} for n in range(utterances)]
        return max(support_of(path, lists, "known_support"))

    assert highest(2000) == pytest.approx(highest(200))


@pytest.mark.parametrize(
    ("word", "is_supported"), [("Qwyx", True), ("<unk>", False), ("<UNK>", False)]
)
def test_a_decoders_own_unknown_word_is_no_name(path, word, is_supported):
    lists = [{"id": n, "hypotheses": [[f"the {word}", 0]]} for n in range(2)]
    assert all(support_of(path, lists, "unknown_support")) == is_supported
    document = ldangram.load(path).document(cache=True, open_vocabulary=True)
    first, second = document.score_word(word), document.score_word(word)
    assert (second > first + 3) == is_supported


def test_a_nemo_manifest_has_its_reference_in_text(path):
    lists = [{"audio_filepath": "a.wav", "text": "the sea0", "pred_text": "the sea1", "score": -1}]
    assert ldangram.error_rates(ldangram.load(path), lists).full == 50


def test_scattered_documents_and_moses_references_in_any_order(path, save, cli):
    save("moses", [f"{n} ||| the sea{n} ||| F= 1 ||| 0" for n in range(3)])
    save("ref", ["1 the sea1", "2 the sea2", "0 the sea0"])
    save("utt2doc", ["0 a", "1 b", "2 a"])
    outcome = cli(
        "rescore", path, "moses", "--references", "ref", "--boundaries", "utt2doc", "--json"
    )
    assert json.loads(outcome.out)["full"] == 0
    assert "of a are not together" in outcome.err
