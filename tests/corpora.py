"""Seeded synthetic text. A corpus is a list of documents, of sentences, of words."""

import random
from itertools import pairwise

SUBJECTS = ("sea", "кот", "山", "ضوء")
_COMMON = ["the", "of", "and", ",", "a", "in", "<script>", "#", "é", "😀"]


def planted(documents, seed=0, sentences=12):
    """Each document is on one of `SUBJECTS`, and its content words start with that."""
    generator = random.Random(seed)
    ranks, weights = range(150), [(rank + 1) ** -1.5 for rank in range(150)]

    def sentence(subject):
        words = []
        for rank in generator.choices(ranks, weights, k=generator.randint(1, 6)):
            if generator.random() < 0.6:
                words.append(
                    _COMMON[rank % 3 if generator.random() < 0.7 else generator.randrange(10)]
                )
            words.append(f"{subject}{rank}")
        return words

    return [
        [
            sentence(SUBJECTS[number % len(SUBJECTS)])
            for _ in range(generator.randint(1, 2 * sentences))
        ]
        for number in range(documents)
    ]


def as_text(corpus):
    return "".join(
        "".join(" ".join(words) + "\n" for words in document) + "\n" for document in corpus
    )


def of_sample(sample):
    """The corpus that a `Documents` holds."""
    words = [sample.words.word(number).decode() for number in sample.numbers]
    spans = pairwise([0, *sample.ends])
    texts = (" ".join(words[start:stop]).removesuffix("</s>") for start, stop in spans)
    return [[sentence.split() for sentence in text.split("</s>")] for text in texts]


def write(path, corpus):
    path.write_text(as_text(corpus), "utf-8")
    return path


TRAINING = planted(160)
ONE_SEGMENT_EACH = [document for document in TRAINING if sum(map(len, document)) >= 48]
HELD_OUT = planted(8, seed=1)
HELD_OUT[0][0] += ["never-seen", "the"]
GOOD = planted(300, seed=2, sentences=30)
