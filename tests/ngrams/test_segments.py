from itertools import pairwise

import numpy as np
import pytest

from ldangram import Resources
from ldangram.corpus import tokens as corpus
from ldangram.engine import Engine
from ldangram.store import DiskArray
from ldangram.text.symbols import END


def naive_segments(tokens, documents, length, joined):
    pairs = pairwise(documents)
    ends = {stop for start, stop in pairs if start // joined != stop // joined} | {len(tokens)}
    cuts = [0]
    for stop, token in enumerate(tokens, 1):
        size = stop - cuts[-1]
        if stop in ends or size >= length + corpus.OVERRUN_TOKENS * (token != END):
            cuts.append(stop)
    return cuts


@pytest.mark.parametrize("block", [3, 50, 1 << 19])
@pytest.mark.parametrize("joined", [1, 48])
def test_segments_however_the_documents_are_shared_out(tmp_path, monkeypatch, block, joined):
    monkeypatch.setattr(corpus, "_BLOCK", block)
    generator = np.random.default_rng(block)
    sizes = np.r_[generator.choice([1, 2, 5, 30, 47, 48, 200], 100), [1] * 100, 2]
    documents = np.r_[0, np.cumsum(sizes)]
    tokens = np.where(generator.random(documents[-1]) < 0.1, END, 9).astype(np.int32)
    tokens[documents[1:] - 1] = END
    stored = [DiskArray.save(tmp_path / f"{n}.npy", a) for n, a in enumerate((tokens, documents))]
    engine = Engine.start(Resources(threads=3))
    found = corpus.write_segments(engine, *stored, 60, tmp_path / "segments.npy", joined)
    assert found.read().tolist() == naive_segments(tokens, documents.tolist(), 60, joined)
