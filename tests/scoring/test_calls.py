import copy
import os
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError, State, TextOptions
from ldangram.scoring import calls

from ..corpora import HELD_OUT, TRAINING
from ..text.test_splitter import SPACES

CACHE = pytest.mark.parametrize("cached", [False, True])


def walk(scorer, words, state=None):
    if state is None:
        scorer.BeginSentenceWrite(state := State())
    scores = []
    for word in words:
        scores.append(scorer.BaseScore(state, word, after := State()))
        state = after
    return scores, state


@pytest.mark.parametrize("tokenize", [False, True])
def test_one_call_reads_a_sentence_as_a_batch_does(tmp_path, tokenize):
    options = TextOptions(tokenize=tokenize, lowercase=tokenize)
    model = ldangram.load(ldangram.train(TRAINING[:20], tmp_path / "m", topics=2, options=options))
    generator, pieces = random.Random(0), ["the", "sea0", "山1", "<s>", "</s>", "<unk>", "É", "."]
    for size in [*range(60), calls.MAX_BYTES // 4, calls.MAX_BYTES]:
        gaps = generator.choices([*SPACES, "", "\ufeff "], k=size)
        text = "".join(generator.choice(pieces) + gap for gap in gaps)
        for eos in (False, True):
            tokens = model._encoder.sentence(text, eos)
            expected = model._scorer.score(model._scorer.start(), tokens).final[0]
            assert [s for s, _, _ in model.full_scores(text, eos=eos)] == pytest.approx(expected)
            assert model.score(text.encode(), eos=eos) == pytest.approx(expected.sum())


def test_a_word_may_be_a_string_bytes_or_an_id(model):
    words = ["the", "山0", "unheard", "</s>"]
    ids = [model.word_id(word) for word in words]
    assert [model.words[i] for i in ids] == ["the", "山0", "<unk>", "</s>"]
    assert walk(model, words) == walk(model, map(str.encode, words)) == walk(model, np.array(ids))
    for bad in (-1, len(model.words)):
        with pytest.raises(LdangramError, match="no word with the id"):
            model.BaseScore(State(), bad, State())


def test_kenlms_whole_surface(models, tmp_path):
    kenlm, path = pytest.importorskip("kenlm"), models["baseline"]
    for name in set(dir(kenlm)) - set(dir(os)) - {"os"}:
        if not name.startswith("_"):
            members = {m for m in dir(getattr(kenlm, name)) if not m.startswith("_")}
            assert members <= set(dir(getattr(ldangram, name))), name
    assert {m.name: m for m in ldangram.LoadMethod}.items() <= vars(kenlm.LoadMethod).items()
    config = ldangram.Config()
    config.load_method = ldangram.LoadMethod.READ
    model = ldangram.LanguageModel(os.fsencode(path), config)
    assert model.path == path
    assert pickle.loads(pickle.dumps(model)).score("the") == model.score("the")
    with pytest.raises(OSError, match="does not exist") as failure:
        ldangram.Model(tmp_path / "absent")
    assert isinstance(failure.value, LdangramError)


def test_full_scores_and_ordered_states(model):
    model.BeginSentenceWrite(state := State())
    states, words = [State(), copy.deepcopy(state)], [*TRAINING[0][0], "unheard"]
    for word, expected in zip(words, model.full_scores(words, eos=False), strict=True):
        found = model.BaseFullScore(state, word, state)
        assert (found.log_prob, found.ngram_length, found.oov) == pytest.approx(expected)
        states.append(copy.copy(state))
    ordered = sorted(states)
    assert all(a <= b and not a > b for a, b in zip(ordered, ordered[1:], strict=False))  # noqa: RUF007
    random.Random(0).shuffle(states)
    assert ordered == sorted(states)


@CACHE
def test_a_view_sums_to_one_and_moves_only_at_a_commit(model, cached):
    document = model.document(cache=cached)
    view, alike = document.decoding_view(), document.copy()
    for words in HELD_OUT[0][:3]:
        before = document.state
        scores, _ = walk(view, [*words, "</s>"])
        _, state = walk(view, words[:2])
        total = sum(10 ** view.BaseScore(state, i, State()) for i in range(len(model.words)))
        assert total == pytest.approx(1, abs=1e-5)
        assert view.score(words) == pytest.approx(sum(scores))
        assert document.state == before
        view.commit(words)
        first, *_ = alike.full_scores(words)
        assert scores[0] == pytest.approx(first[0])
        assert document.state == alike.state


def test_a_view_holds_the_topics_fixed_within_a_sentence(models):
    view = ldangram.load(models["shrinkage"]).document().decoding_view()
    ending = ["the", "of", "山0"]
    plain = walk(view, ["sea0", *ending])[0][-1]
    assert walk(view, ["山0", "山1", *ending])[0][-1] == plain
    view.commit("山0 山1 山0")
    assert walk(view, ["sea0", *ending])[0][-1] > plain + 0.2


@CACHE
def test_states_of_a_view_merge_as_kenlms_do(models, cli, cached):
    kenlm = pytest.importorskip("kenlm")
    cli("export", "arpa", models["shrinkage"], "-o", "model.arpa")
    peer, view = (
        kenlm.Model("model.arpa"),
        ldangram.load(models["shrinkage"]).document(cache=cached),
    )
    view, generator, pairs = view.decoding_view(), random.Random(0), set()
    view.commit(TRAINING[0][0])
    for _ in range(2000):
        words = generator.choices([*TRAINING[0][0], "山0", "山40", "of", "unheard"], k=4)
        peer.BeginSentenceWrite(theirs := kenlm.State())
        for word in words:
            peer.BaseScore(theirs, word, after := kenlm.State())
            theirs = after
        pairs.add((walk(view, words)[1], theirs))
    ours, theirs = map(set, zip(*pairs, strict=True))
    assert len(pairs) == len(ours) == len(theirs) < 100


def test_a_state_from_elsewhere_never_reaches_the_tables(models):
    model, other = (ldangram.load(models[kind]) for kind in ("shrinkage", "kulhanek"))
    view = model.document(cache=True).decoding_view()
    _, stale = walk(view, ["the"])
    view.commit("the sea0")
    oovs = [(view, stale), (model, stale), (view, walk(model, [])[1])]
    oovs += [(view, walk(other.document(cache=True).decoding_view(), [])[1])]
    for scorer, state in [*oovs, (model, other.document(cache=True).state)]:
        with pytest.raises(LdangramError, match="another model, view or sentence"):
            scorer.BaseScore(state, "the", State())


def test_markers_written_out_score_as_in_kenlm(models, cli):
    kenlm = pytest.importorskip("kenlm")
    cli("export", "arpa", models["baseline"], "-o", "model.arpa")
    arpa = Path("model.arpa")  # lmplz gives <s> a log10 probability of 0.
    arpa.write_text(re.sub(r"-99\S*\t<s>", "0\t<s>", arpa.read_text()))
    peer, model = kenlm.Model("model.arpa"), ldangram.load(models["baseline"])
    plain = " ".join(TRAINING[0][0])
    marked, view = f"<s> {plain} </s>", model.document().decoding_view()
    for text in (marked, f"<s> {plain}", f"{plain} </s>", "<s>", "<s> </s>"):
        theirs = np.array(list(peer.full_scores(text, False, False)))
        ours = np.array(list(model.full_scores(text, False, False)))
        assert ours == pytest.approx(theirs, abs=1e-5)
        for scorer in (model, view):
            assert scorer.score(text, False, False) == pytest.approx(theirs[:, 0].sum(), abs=1e-5)
    for score in (model.score, model.document().score, view.score):
        assert score(marked) == pytest.approx(peer.score(plain), abs=1e-5)
    assert model.perplexity(marked) == pytest.approx(peer.perplexity(plain), rel=1e-5)
    for scorer in (model, view):
        scorer.NullContextWrite(state := State())
        first, *rest = walk(scorer, marked.split(), state)[0]
        assert (first, sum(rest)) == pytest.approx((-99, peer.score(plain)), abs=1e-5)
