import gzip

import numpy as np
import pytest

from .. import corpora, reference, stores

COUNTS = reference.count_ngrams(corpora.TRAINING, 3)
COUNTS[("<s>",)] = COUNTS[("</s>",)]


def parse(data):
    rows = (line.split("\t") for line in data.decode().splitlines())
    return {tuple(ngram.split(" ")): float(count) for ngram, count in rows}


def test_an_index_gives_the_corpus_counts_in_byte_order(index, cli, tmp_path, tiny_tasks):
    tiny_tasks(150_000)
    cli("export", "counts", index, "-o", "counts")
    lines = [f"{' '.join(ngram)}\t{count}\n".encode() for ngram, count in COUNTS.items()]
    assert (tmp_path / "counts").read_bytes() == b"".join(sorted(lines))


def test_mitlm_gets_one_boundary_unigram_and_no_comments(index, cli, tmp_path):
    cli("export", "counts", index, "-o", "counts", "--dialect", "mitlm")
    lines = (tmp_path / "counts").read_text().splitlines()
    assert len(lines) == len(COUNTS) - 1
    assert f" #\t{COUNTS['#',]}" in lines
    assert not [line for line in lines if line.startswith(("#", "<s>\t"))]


@pytest.mark.parametrize("method", ["shrinkage", "kulhanek"])
def test_topics_share_out_the_counts_and_discretise_by_equation_2_4(models, cli, tmp_path, method):
    cli("export", "counts", models[method], "-o", "all.txt.gz", "--fractional")
    topics = [
        parse(gzip.decompress((tmp_path / f"all.topic-{z}.txt.gz").read_bytes())) for z in range(4)
    ]
    totals = {ngram: sum(topic[ngram] for topic in topics) for ngram in topics[0]}
    assert totals == pytest.approx(dict(COUNTS), rel=2e-4)

    cli("export", "counts", models[method], "-o", "one", "--topic", 1)
    tokens = stores.manifest(models[method])["stages"]["topics"]["topic_tokens"]
    whole = parse((tmp_path / "one").read_bytes())
    assert whole == {
        ngram: max(1, np.floor(0.5 + count * sum(tokens) / tokens[1]))
        for ngram, count in topics[1].items()
    }
