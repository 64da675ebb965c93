import pytest

import ldangram
from ldangram import TextOptions


@pytest.fixture
def documents(models):
    """Each document's id, and its words with a | after each sentence."""

    def read(text, **options):
        scores = ldangram.load(models["baseline"]).score_documents(
            text, detail="words", options=TextOptions(**options)
        )
        return [(s.id, " ".join(w.word for w in s.words).replace(" </s>", "|")) for s in scores]

    return read
