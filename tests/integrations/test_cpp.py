import subprocess
from pathlib import Path

import numpy as np
import pytest

import ldangram
from ldangram.scoring.adaptation import Adaptation

from .. import backoff, corpora, damage
from ..text.test_subwords import train_hugging_face

SCORE = Path(__file__).parents[2] / "integrations/cpp/score.cpp"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
SANITISED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# The sanitiser does not watch a mapped file, so this puts the file on the heap.
ON_THE_HEAP = """
#include <stdlib.h>
#include <unistd.h>
extern "C" void* __wrap_mmap(void*, size_t size, int, int, int file, off_t) {
  void* bytes = nullptr;
  if (posix_memalign(&bytes, 64, size) || pread(file, bytes, size, 0) < 0) abort();
  return bytes;
}
extern "C" int __wrap_munmap(void* bytes, size_t) { return free(bytes), 0; }
"""
DOCUMENTS = corpora.HELD_OUT + corpora.TRAINING[:2]


def compiled(path, *arguments):
    subprocess.run(["g++", "-std=c++17", *STRICT, *arguments, "-o", path], check=True)
    return path


def run(program, model, documents=DOCUMENTS):
    text = corpora.as_text(documents).encode()
    return subprocess.run([program, model], input=text, capture_output=True)


@pytest.fixture(scope="module")
def score(folder):
    return compiled(folder / "score", "-O2", SCORE)


@pytest.fixture(scope="module")
def packed(models, folder):
    return ldangram.pack(models["shrinkage"], folder / "for-cpp.ldangram")


def check_agreement(score, model, documents):
    packed = ldangram.pack(model, model.with_name("packed"))
    loaded, expected = ldangram.load(packed), []
    for document in documents:
        view = loaded.document().decoding_view()
        for words in document:
            expected.append(view.score(words))
            view.commit(words)
    found = np.array(run(score, packed, documents).stdout.split(), float)
    assert found == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("order", "topics", "rates"), [(1, 1, 0), (3, 1, 0), (1, 3, 1), (2, 20, 3), (5, 7, 6)]
)
def test_it_agrees_with_the_decoding_view(score, tmp_path, monkeypatch, order, topics, rates):
    generator, usual = np.random.default_rng(order), Adaptation.default("shrinkage", topics)
    drawn = generator.uniform([0.1, 0.8], [5, 1], (rates, 2))
    gate = usual._replace(rates=drawn, topics=generator.normal(0, 0.3, (8, rates + 1)))
    monkeypatch.setattr(Adaptation, "default", lambda *_: gate)
    model = ldangram.train(corpora.TRAINING, tmp_path / "model", order=order, topics=topics)
    check_agreement(score, model, DOCUMENTS)


def test_it_agrees_where_many_topics_store_few_corrections(score, many_topics):
    check_agreement(score, many_topics, DOCUMENTS)


def test_it_agrees_on_a_model_with_negative_masses(score, tmp_path):
    base, texts = backoff.random_model(4, closed=False), backoff.sentences(2000)
    documents = [sorted(texts)[start : start + 50] for start in range(0, len(texts), 50)]
    arpa = backoff.write(tmp_path / "base.arpa", base)
    check_agreement(
        score, ldangram.train(documents, tmp_path / "model", topics=3, base=arpa), documents[::8]
    )


@pytest.mark.parametrize("option", ["tokenize", "lowercase", "tokenizer"])
def test_a_model_that_changes_its_text_needs_prepared_words(score, tmp_path, option):
    train_hugging_face(tokenizer := tmp_path / "tokenizer")
    options = ldangram.TextOptions(**{option: tokenizer if option == "tokenizer" else True})
    model = ldangram.train(corpora.TRAINING[:9], tmp_path / "model", topics=1, options=options)
    packed = ldangram.pack(model, tmp_path / "packed")
    refused = run(score, packed)
    assert refused.returncode == 1 and f"made with --{option}, which" in refused.stderr.decode()
    done = subprocess.run([score, "--prepared", packed], input=b"a\n", capture_output=True)
    assert float(done.stdout) == pytest.approx(ldangram.load(packed).score("a"), abs=5e-5)


def test_threads_share_a_model_and_equal_histories_merge(packed, tmp_path):
    program = compiled(tmp_path / "threads", "-pthread", Path(__file__).with_name("threads.cpp"))
    assert run(program, packed).returncode == 0


def test_it_also_compiles_as_moses_does():
    assert subprocess.run(["g++", "-std=c++11", *STRICT, "-fsyntax-only", SCORE]).returncode == 0


def test_a_damaged_or_newer_file_is_an_error(score, packed, tmp_path):
    data, path = packed.read_bytes(), tmp_path / "file"
    for broken, message in (
        (b"", b"is not a packed model"),
        (data[:20], b"is truncated"),
        (data[:-1], b"is truncated"),
        (data[:999] + bytes([data[999] ^ 1]) + data[1000:], b"fails its checksum"),
        (data[:8] + b"\4" + data[9:], b"format version 4"),
    ):
        path.write_bytes(broken)
        done = run(score, path)
        assert done.returncode == 1 and message in done.stderr
    assert b"No such file" in run(score, tmp_path / "absent").stderr
    assert b"is not a packed model" in run(score, tmp_path).stderr


def test_a_wrongly_written_file_gives_an_error_or_a_score_and_no_bad_read(packed, tmp_path):
    (heap := tmp_path / "heap.cpp").write_text(ON_THE_HEAP)
    program = compiled(tmp_path / "score", *SANITISED, SCORE, heap, "-Wl,--wrap=mmap,--wrap=munmap")
    statuses, path = set(), tmp_path / "file"
    for broken in damage.variants(packed.read_bytes(), 400):
        path.write_bytes(broken)
        done = run(program, path)
        assert done.stderr.startswith(b"error: ") if done.returncode else not done.stderr, (
            done.stderr
        )
        statuses.add(done.returncode)
    assert statuses == {0, 1}
