import json
from collections import Counter

import numpy as np
import pytest

import ldangram
from ldangram.jobs.inspect import classes

from .. import corpora, stores


def test_the_list_the_table_and_the_report_agree(models, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(classes, "_WORDS_PER_READ", 50)
    path = models["classes"]
    cli("classes", path, "-o", "table")
    lines = [line.split("\t") for line in (tmp_path / "table").read_text("utf-8").splitlines()]
    stored = zip(stores.words(path), np.load(path / "classes/of_words.npy"), strict=True)
    assert lines == [[word, str(number)] for word, number in stored]
    counts = Counter(w for text in corpora.TRAINING for words in text for w in [*words, "</s>"])
    listed = json.loads(cli("classes", path, "--json", "--words", 3).out)
    page = ldangram.report(path, tmp_path / "page.html").read_text("utf-8")
    assert len(listed) == 12
    assert "<script>" not in page
    for own in listed:
        members = [word for word, number in lines if int(number) == own["number"]]
        assert (own["size"], own["words"][0]) == (len(members), members[0])
        assert len(own["words"]) == min(3, len(members))
        assert own["share"] == pytest.approx(sum(map(counts.get, members)) / counts.total())
        assert " ".join(own["words"]).replace("<script>", "&lt;script&gt;") in page


def test_an_export_says_that_it_leaves_the_classes_out(models, cli, tmp_path):
    assert "leaves them out" in cli("export", "arpa", models["classes"], "-o", "with.arpa").err
    assert "classes" not in cli("export", "arpa", models["shrinkage"], "-o", "without.arpa").err
    assert (tmp_path / "with.arpa").read_bytes() == (tmp_path / "without.arpa").read_bytes()
