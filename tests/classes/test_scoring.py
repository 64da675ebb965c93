import shutil

import numpy as np
import pytest

import ldangram
from ldangram import LdangramError
from ldangram.classes.training import PRUNED_FROM
from ldangram.scoring.classes import STRENGTH

from .. import corpora, reference, stores
from ..corpora import HELD_OUT, TRAINING

DOCUMENT = [*HELD_OUT[0][:3], ["the", "Qwyx", "of", "sea0"], ["Qwyx", "of"], *HELD_OUT[0][:2]]


class Naive:
    """The model's equations, from its classes, its posteriors and its gates."""

    def __init__(self, path):
        self.path, self.words = path, stores.words(path)
        numbers = np.load(path / "classes/of_words.npy")
        self.class_of = {
            word: word if word in self.words[:3] else f"c{number}"
            for word, number in zip(self.words, numbers, strict=True)
        }
        counts = reference.count_ngrams(TRAINING, 3)
        self.baseline = reference.KneserNey(counts, 3)
        in_classes = [self.in_classes(document) for document in TRAINING]
        self.classes = reference.KneserNey(
            reference.count_ngrams(in_classes, 5), 5, pruned_from=PRUNED_FROM
        )
        tokens = sum(counts[word,] for word in self.words)
        self.weights = {w: counts[w,] / tokens + self.unigram(w) for w in self.words[1:]}

    def in_classes(self, document):
        return [[self.class_of.get(word, "<unk>") for word in words] for words in document]

    def unigram(self, word):
        return self.baseline.probability((word,)) if word in self.class_of else 0

    def emission(self, word, posterior):
        """P(w | c) · π(w), and its sum over the class."""
        own = [other for other in self.weights if self.class_of[other] == self.class_of[word]]
        joint = {other: self.weights[other] * posterior(other) for other in own}
        return joint[word], sum(joint.values())

    def features(self, history):
        found = []
        for length in range(1, 5):
            own = history[-length:] if len(history) >= length else None
            after = self.classes.successors.get(own, {})
            is_there = own in (("<s>",), ("<unk>",)) or (
                own is not None and own[-1] in self.classes.successors.get(own[:-1], {})
            )
            backoff = self.classes.backoff(own) if is_there else 1
            found += [is_there, np.log(backoff), np.log1p(len(after))]
        return found

    def uncached(self, document, has_topics):
        """For each token: its features, P_kn, P(c | h), an emission, and the result."""
        rates, weights, _ = stores.gate(self.path)
        events = [
            tuple(word if word in self.class_of else "<unk>" for word in event)
            for event in reference.events(document, 3)
        ]
        followed = [([], np.empty((0, 1)))] * len(events)
        if has_topics:
            posteriors = stores.posteriors(self.path)
            followed = reference.shrinkage_experts(self.path, self.baseline, events)
        of_classes = reference.events(self.in_classes(document), 5)
        for event, in_classes, (by_rate, u) in zip(events, of_classes, followed, strict=True):
            emissions = [np.divide(*self.emission(event[-1], lambda word: 1))]
            if has_topics:
                joint, norm = self.emission(event[-1], lambda word: posteriors[word,])
                emissions += [*(u @ joint / (u @ norm))]
            whole, of_class = self.baseline.probability(event), self.classes.probability(in_classes)
            own = reference.history_features(self.baseline, event[:-1])
            more = self.features(in_classes[:-1])
            experts = np.r_[whole, by_rate, of_class * np.array(emissions)]
            result = reference.gate([*own, *more], weights, experts)
            yield own, more, whole, of_class, emissions[min(1, len(rates))], result


@pytest.fixture(scope="module")
def alone(index, folder):
    return ldangram.train(index, folder / "classes-alone", topics=1, classes=12)


@pytest.mark.parametrize("has_topics", [False, True])
def test_prediction_follows_the_equations(models, alone, has_topics):
    path = models["classes"] if has_topics else alone
    naive, model = Naive(path), ldangram.load(path)

    def scores(**options):
        (scored,) = model.score_documents([DOCUMENT], detail="words", **options)
        return 10 ** np.array([word.log10_probability for word in scored.words])

    expected = list(naive.uncached(DOCUMENT, has_topics))
    assert scores() == pytest.approx([token[-1] for token in expected], rel=1e-4)
    words = [event[-1] for event in reference.events(DOCUMENT, 1)]
    for is_open in (False, True):
        keys = [word if is_open or word in model else None for word in words]
        tokens, of_classes = [], []
        for t, spelled in enumerate(scores(open_vocabulary=is_open) / scores()):
            own, more, whole, of_class, emission, result = expected[t]
            tokens.append((keys[t], own, whole * spelled, result * spelled))
            mates = {
                key
                for key in keys[:t]
                if naive.class_of.get(key, "<unk>") == naive.class_of.get(keys[t], "<unk>")
            }
            counts = {
                key: reference.cache_counts(keys[:t], key, naive.unigram)[0][0] for key in mates
            }
            above = counts.get(keys[t], np.zeros(3)) + STRENGTH * emission * spelled
            of_classes.append((more, of_class * above / sum(counts.values(), STRENGTH)))
        cached = reference.with_cache(tokens, naive.unigram, stores.gate(path)[2][0], of_classes)
        assert scores(cache=True, open_vocabulary=is_open) == pytest.approx(list(cached), rel=1e-4)


def test_classes_help_on_sentences_alone(models, alone):
    sentences = [[words] for document in corpora.GOOD[:40] for words in document]
    result = ldangram.load(alone).evaluate(sentences)
    assert (
        result.baseline_perplexity
        == ldangram.load(models["baseline"]).evaluate(sentences).perplexity
    )
    assert result.perplexity < 0.9 * result.baseline_perplexity


def test_every_edit_keeps_the_classes_and_the_sums(models, tmp_path):
    whole, options = models["classes"], {"topics": 2, "passes": 2, "classes": 5}
    pruned = ldangram.prune(whole, tmp_path / "pruned", ngrams=1500)
    stages = stores.manifest(pruned)["stages"]
    sizes = stages["ngrams"]["sizes"], stages["classes"]["ngrams"]["sizes"]
    assert 1450 < sum(map(sum, sizes)) <= 1500
    assert min(own[1] for own in sizes) > 20
    bare = ldangram.prune(whole, tmp_path / "bare", ngrams=sizes[0][0] + sizes[1][0])
    # Most of the base's words are not in this text, and one of the text's is not in the base.
    based = ldangram.train(HELD_OUT[:2], tmp_path / "based", base=pruned, **options)
    packed = ldangram.pack(whole, tmp_path / "packed")
    for path, error in ((pruned, 1e-4), (bare, 1e-4), (based, 1e-4), (packed, 0.02)):
        assert ldangram.verify(path) == []
        document = ldangram.load(path).document(cache=True)
        document.score(HELD_OUT[0][0])
        for history in ("", "the", "of the sea0 the", "never-seen"):
            assert document.next_word_probabilities(history).sum() == pytest.approx(1, abs=error)
    exact, rounded = (ldangram.load(path).evaluate(HELD_OUT).perplexity for path in (whole, packed))
    assert rounded == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize("text", ["a", "a b\nb a", "<unk> <unk>", "a a a a a a a a"])
def test_there_may_be_more_classes_than_words(tmp_path, text):
    path = ldangram.train([text], tmp_path / "model", topics=1, classes=300)
    assert ldangram.verify(path) == []
    same = ldangram.prune(path, tmp_path / "same", ngrams=10**6)  # Some orders are empty.
    for own in (same, ldangram.pack(path, tmp_path / "packed")):
        document = ldangram.load(own).document()
        assert document.next_word_probabilities("a a a a").sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"method": "kulhanek"}, "shrinkage"), ({"order": 1}, "bigrams"), ({"classes": -1}, "0 to")],
)
def test_what_cannot_work_is_refused(tmp_path, options, words):
    with pytest.raises(LdangramError, match=words):
        ldangram.train(TRAINING, tmp_path / "model", **{"classes": 4} | options)
    assert not list(tmp_path.iterdir())


def test_a_word_in_no_class_is_refused_on_loading(alone, tmp_path):
    copy = shutil.copytree(alone, tmp_path / "copy")
    path = copy / "classes/of_words.npy"
    path.write_bytes(path.read_bytes()[:-2] + b"\x00\x70")
    with pytest.raises(LdangramError, match="in no class"):
        ldangram.load(copy)
