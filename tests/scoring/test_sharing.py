"""Threads and forks, through the public API alone."""

import multiprocessing
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import ldangram

from ..corpora import TRAINING

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SENTENCES = [" ".join(words) for document in TRAINING for words in document]
THREADS = 6


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def started_document(models, **options):
    document = ldangram.load(models["shrinkage"]).document(cache=True, **options)
    for sentence in SENTENCES[:20]:
        document.score(sentence)
    return document


def scores_of_a_copy(document, seed):
    """Some sentences are longer than the cache can undo, so that copies must part ways."""
    generator, copy = random.Random(seed), document.copy()
    return [
        copy.score(" ".join(generator.choices(SENTENCES, k=generator.choice([1, 2, 80]))))
        for _ in range(3)
    ]


@contextmanager
def in_the_background(work):
    """Threads call `work` with new seeds until the block ends."""
    stop = threading.Event()

    def repeat(seed):
        while not stop.is_set():
            work(seed := seed + 1)

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(repeat, seed) for seed in (0, 1000)]
        try:
            yield
        finally:
            stop.set()
    for thread in running:
        thread.result()


def in_a_child(work):
    """What `work` returns in a forked process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    try:
        assert receiver.poll(20), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("open_vocabulary", [False, True])
def test_copies_on_threads_score_as_they_do_alone(models, open_vocabulary):
    document, seeds = started_document(models, open_vocabulary=open_vocabulary), range(60)
    expected = [scores_of_a_copy(document, seed) for seed in seeds]
    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(lambda seed: scores_of_a_copy(document, seed), seeds)) == expected


def test_threads_share_a_view_and_a_state_while_copies_move_on(models):
    document, model = started_document(models), ldangram.load(models["shrinkage"])
    view, state = document.decoding_view(), document.state

    def scores(sentence):
        word = model.BaseScore(state, sentence.split()[0], ldangram.State())
        return view.score(sentence), word, document.likeliest_next_words(sentence, 1)

    expected = list(map(scores, SENTENCES[:100]))
    with (
        in_the_background(lambda seed: scores_of_a_copy(document, seed)),
        ThreadPoolExecutor(THREADS) as pool,
    ):
        assert list(pool.map(scores, SENTENCES[:100])) == expected


def test_a_child_forked_while_threads_use_the_cache_scores_rightly(models):
    document, text = started_document(models), " ".join(SENTENCES[:100])
    view, expected = document.decoding_view(), scores_of_a_copy(document, 0)
    with in_the_background(lambda _: view.score(text)):
        for _ in range(6):
            assert in_a_child(lambda: scores_of_a_copy(document, 0)) == expected


def test_a_child_forked_during_a_models_first_calls_scores_rightly(models):
    def first_score(_=None):
        return ldangram.load(models["baseline"]).document(open_vocabulary=True).score("unheard")

    expected = first_score()
    with in_the_background(first_score):
        for _ in range(6):
            assert in_a_child(first_score) == expected
