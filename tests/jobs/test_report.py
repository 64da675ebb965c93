from html.parser import HTMLParser

import ldangram

from .. import corpora

HOSTILE = ["<script>alert(1)</script>", '"><img/src=x>', "&amp;"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text.append(data)


def test_words_stay_text_and_nothing_is_fetched(cli, tmp_path):
    corpus = [[HOSTILE] * 9, *corpora.TRAINING[:8]] * 6
    model = ldangram.train(corpus, tmp_path / "<b>model", topics=5)
    cli("report", model, corpora.write(tmp_path / "text", corpus), "-o", "page.html")
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "img", "b", "link"}
    assert not page.attributes & {"src", "href"}
    assert {*HOSTILE, "<b>model"} <= set(page.text)
    assert any(all(word in text for word in HOSTILE) for text in page.text)  # as a topic's words


def test_every_kind_of_model_has_a_report(model, cli, tmp_path):
    cli("report", model.path, "-o", "page.html")
    page = Page(tmp_path / "page.html")
    assert "Time and memory" in page.text
    assert ("Topics" in page.text) == ("Convergence" in page.text) == (model.topics > 1)
