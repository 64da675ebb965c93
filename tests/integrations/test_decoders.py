"""Against the real decoders, on made-up logits in which "山1" and "кот1" sound alike."""

import multiprocessing

import numpy as np
import pytest

import ldangram

from .. import corpora

LABELS = ["", " ", *"theofsaкот山0123456789"]
CLEAR = {"山": "山0 山2 山0", "кот": "кот0 кот2 кот0"}

NAME = "seat0"


def logits_of(text, noise=0.0, seed=0):
    frames = np.random.default_rng(seed).normal(0, noise, (2 * len(text), len(LABELS)))
    frames[np.arange(0, len(frames), 2), list(map(LABELS.index, text))] += 12
    frames[1::2, 0] += 12
    return (frames - np.log(np.exp(frames).sum(axis=1, keepdims=True))).astype(np.float32)


def ambiguous():
    frames = logits_of("кот1")
    frames[0, LABELS.index("山")] = frames[0, LABELS.index("к")]
    frames[2, 0] = frames[4, 0] = frames[2, LABELS.index("о")]
    return frames


NOISY = [
    logits_of(" ".join(word for word in words if set(word) <= set(LABELS)) or "the", 3, seed)
    for seed, words in enumerate(corpora.HELD_OUT[0][:8])
]


class Pyctcdecode:
    def __init__(self):
        self.library = pytest.importorskip("pyctcdecode")

    def ours(self, model, **options):
        from ldangram.integrations.pyctcdecode import LanguageModel

        lm = LanguageModel(model, **options)
        labels = self.library.Alphabet.build_alphabet(LABELS)
        return lm, self.library.BeamSearchDecoderCTC(labels, lm).decode

    def kenlms(self, model, arpa):
        return self.library.build_ctcdecoder(LABELS, arpa).decode


class Flashlight:
    def __init__(self):
        self.library = pytest.importorskip("flashlight.lib.text.decoder")

    def dictionary(self, model):
        from flashlight.lib.text.dictionary import Dictionary

        known = (word for word in model.words if set(word) <= set(LABELS))
        return Dictionary([*known, NAME, "<unk>"])

    def decoder(self, lm, words):
        library, unknown = self.library, words.get_index("<unk>")
        trie, start = library.Trie(len(LABELS), 1), lm.start(False)
        for index in range(unknown):
            spelling = [*map(LABELS.index, words.get_entry(index)), 1]
            trie.insert(spelling, index, lm.score(start, index)[1])
        trie.smear(library.SmearingMode.MAX)
        options = library.LexiconDecoderOptions(
            50, len(LABELS), 50, 1.5, 0, -np.inf, 0, False, library.CriterionType.CTC
        )
        decoder = library.LexiconDecoder(options, trie, lm, 1, 0, unknown, [], False)

        def decode(logits):
            logits = np.vstack((logits, logits_of(" ")))
            best = decoder.decode(logits.ctypes.data, *logits.shape)[0]
            return " ".join(words.get_entry(index) for index in best.words if index >= 0)

        decode.decoder = decoder
        return decode

    def ours(self, model, **options):
        from ldangram.integrations.flashlight import LanguageModel

        lm = LanguageModel(model, words := self.dictionary(model), **options)
        return lm, self.decoder(lm, words)

    def kenlms(self, model, arpa):
        from flashlight.lib.text.decoder.kenlm import KenLM

        return self.decoder(KenLM(arpa, words := self.dictionary(model)), words)


@pytest.fixture(params=[Pyctcdecode, Flashlight])
def library(request):
    return request.param()


def test_one_topic_gives_kenlms_transcripts(library, models, cli):
    pytest.importorskip("kenlm")
    cli("export", "arpa", models["baseline"], "-o", "model.arpa")
    model = ldangram.load(models["baseline"])
    (_, ours), theirs = library.ours(model, cache=False), library.kenlms(model, "model.arpa")
    transcripts = list(map(ours, NOISY))
    assert transcripts == list(map(theirs, NOISY))
    assert len(set(transcripts)) > 4


@pytest.mark.parametrize("cached", [False, True])
def test_earlier_utterances_settle_an_ambiguous_one(library, models, cached):
    lm, decode = library.ours(ldangram.load(models["shrinkage"]), cache=cached)
    for subject, text in CLEAR.items():
        lm.new_document()
        assert decode(logits_of(text)) == text
        lm.commit(text)
        assert decode(ambiguous()) == f"{subject}1"


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("text", [["a fee", NAME.upper()], f"a fee\nof the {NAME} and the sea3"])
def test_a_primed_name_wins_where_it_lost(library, models, cached, text):
    model = ldangram.load(models["classes"])
    lm, decode = library.ours(model, cache=cached)
    logits = logits_of(f"the {NAME} of")
    logits[14, 0] = logits[14, LABELS.index("t")] - 3  # It sounds a little like "sea0".
    assert NAME not in model
    assert decode(logits) == "the sea0 of"
    lm.prime(text)
    assert decode(logits) == f"the {NAME} of"
    assert decode(logits_of("the sea0 of")) == "the sea0 of"
    lm.new_document()
    assert decode(logits) == "the sea0 of"


def test_only_primed_words_escape_pyctcdecodes_penalties(tmp_path):
    text, options = ["The sea. A sea."], ldangram.TextOptions(tokenize=True, lowercase=True)
    model = ldangram.load(ldangram.train(text, tmp_path / "model", topics=1, options=options))
    lm, _ = Pyctcdecode().ours(model, unigrams=["the"])
    lm.prime("Ask Kowalczyk, at sea.")

    def penalty(word):
        scores = []
        for lm.unk_score_offset in (0.0, -10.0):
            scores.append(lm.score(lm.get_start_state(), word)[0])
        return scores[0] - scores[1]

    assert [word for word in ("KOWALCZYK", "sea", "a", "kowal") if penalty(word)] == ["a", "kowal"]
    assert [lm.score_partial_token(start) for start in ("KOW", "kowalczyk", "kox")] == [0, 0, -10]
    start = lm.get_start_state()
    assert lm.score(start, "x")[0] == lm.score(start, "unprimed-and-long")[0]


def test_pyctcdecode_keeps_apart_the_histories_that_classes_tell_apart(models):
    model = ldangram.load(models["classes"])
    lm, _ = Pyctcdecode().ours(model)

    def state_after(words):
        state = lm.get_start_state()
        for word in words:
            _, state = lm.score(state, word)
        return state

    assert (model.order, lm.order) == (3, 5)
    sentences = [words for own in corpora.TRAINING[:20] for words in own if len(words) >= 5]
    for kept, is_enough in ((model.order - 1, False), (lm.order - 1, True)):
        same = [state_after(words) == state_after(["of", *words[-kept:]]) for words in sentences]
        assert all(same) == is_enough


@pytest.mark.parametrize("kind", ["shrinkage", "classes"])
def test_flashlight_decoders_take_turns_with_one_adapter(models, kind):
    flashlight, model = Flashlight(), ldangram.load(models[kind])
    lm, alone = flashlight.ours(model)
    lm.commit(CLEAR["山"])
    first = alone.decoder

    def results(decoder):
        return [(best.score, best.words) for best in decoder.get_all_final_hypothesis()]

    second = flashlight.decoder(lm, flashlight.dictionary(model)).decoder
    for logits in NOISY[:3]:
        logits = np.vstack((logits_of("the sea0 of the sea1 "), logits, logits_of(" ")))
        first.decode(logits.ctypes.data, *logits.shape)
        expected = results(first)
        first.decode_begin()
        for frame in logits:
            first.decode_step(frame.ctypes.data, 1, len(frame))
            second.decode(logits.ctypes.data, 4, len(frame))
        first.decode_end()
        assert results(first) == expected


@pytest.mark.parametrize("bos", [False, True])
def test_a_flashlight_state_outlives_another_decoders_commit(models, bos):
    model = ldangram.load(models["classes"])
    lm, _ = Flashlight().ours(model)
    words, view = Flashlight().dictionary(model), model.document(cache=True).decoding_view()
    state, said = lm.start(not bos), []
    for word in ["the", "sea0", "of", "the", "sea1", "sea0", "sea0"]:
        for follower in (lm, view):
            follower.commit(CLEAR["кот"])
        state, log10 = lm.score(state, words.get_index(word))
        before = view.score(said, bos, eos=False)
        said.append(word)
        assert log10 == pytest.approx(view.score(said, bos, eos=False) - before, abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pool_that_was_forked_before_a_commit_is_refused(models):
    lm, decode = Pyctcdecode().ours(ldangram.load(models["shrinkage"]))
    lm.commit(CLEAR["山"])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert decode.__self__.decode_batch(pool, [ambiguous()]) == ["山1"]
        lm.commit(CLEAR["кот"])
        with pytest.raises(ldangram.LdangramError, match="make a new Pool"):
            decode.__self__.decode_batch(pool, [ambiguous()])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_childs_commit_leaves_its_parent_decoding(models):
    lm, decode = Pyctcdecode().ours(ldangram.load(models["shrinkage"]))
    lm.commit(CLEAR["山"])
    child = multiprocessing.get_context("fork").Process(target=lm.commit, args=[CLEAR["кот"]])
    child.start()
    child.join()
    assert (child.exitcode, decode(ambiguous())) == (0, "山1")


@pytest.mark.parametrize(("own", "other"), [(str.lower, str.upper), (str.upper, str.lower)])
def test_labels_in_the_other_case_score_as_the_models_words(tmp_path, own, other):
    pytest.importorskip("pyctcdecode"), pytest.importorskip("flashlight.lib.text.decoder")
    from ldangram.integrations import flashlight, pyctcdecode

    text = [own(corpora.as_text([document])) for document in corpora.TRAINING[:9]]
    model = ldangram.load(ldangram.train(text, tmp_path / "model", topics=1))

    def scores(case):
        first = pyctcdecode.LanguageModel(model)
        second = flashlight.LanguageModel(model, [case("sea0")])
        first.commit(case("the sea0"))
        second.commit([case("the"), case("sea0")])
        whole, _ = first.score(first.get_start_state(), case("sea0"), is_last_word=True)
        return whole, first.score_partial_token(case("se")), second.score(second.start(False), 0)[1]

    assert scores(other) == scores(own)
    assert scores(own)[1] == 0
