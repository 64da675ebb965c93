"""Backoff models as dicts from an n-gram to its log10 probability and backoff. All synthetic."""

import math
import random
from itertools import product

WORDS = ["a", "b", "c", "d", "é", "\\x", "1.5", "x\xa0y"]


def probability(model, history, word):
    """By the ARPA format's own rule. `history` and `word` are in the model's vocabulary."""
    if (*history, word) in model:
        return 10 ** model[(*history, word)][0]
    return 10 ** model.get(history, (0, 0))[1] * probability(model, history[1:], word)


def vocabulary(model):
    return [ngram[0] for ngram in model if len(ngram) == 1]


def sentence_scores(model, words):
    order, known = max(map(len, model)), set(vocabulary(model))
    tokens = ["<s>", *(word if word in known else "<unk>" for word in words), "</s>"]
    return [
        math.log10(probability(model, tuple(tokens[max(0, t - order + 1) : t]), tokens[t]))
        for t in range(1, len(tokens))
    ]


def random_model(order, seed=0, words=WORDS, closed=True):
    """It sums to one, as a Katz model does. Unless `closed`, some suffixes and histories lack."""
    generator, targets = random.Random(seed), [*words, "</s>", "<unk>"]
    shares = [generator.random() + 0.05 for _ in targets]
    model = {
        (w,): (math.log10(share / sum(shares)), 0) for w, share in zip(targets, shares, strict=True)
    }
    model["<s>",] = (-99, 0)
    for n in range(2, order + 1):
        for history in product(["<s>", *words, "<unk>"], *[[*words, "<unk>"]] * (n - 2)):
            if history not in model:
                continue
            possible = [w for w in targets if not closed or (*history[1:], w) in model]
            seen = generator.sample(possible, generator.randint(0, min(len(possible), 5)))
            shares = [generator.random() + 0.02 for _ in range(len(seen) + 1)]
            for word, share in zip(seen, shares, strict=False):
                model[(*history, word)] = (math.log10(share / sum(shares)), 0)
            rest = 1 - sum(probability(model, history[1:], word) for word in seen)
            model[history] = (model[history][0], math.log10(shares[-1] / sum(shares) / rest))
    return model


def wild_model(order, seed, words=WORDS):
    """Backoffs from 10⁻²⁰ to 10²⁰, and probabilities that owe nothing to them."""
    generator, model = random.Random(seed), random_model(order, seed, words)
    return {
        ngram: (
            -99 if ngram == ("<s>",) else round(generator.uniform(-12, 0), 4),
            round(generator.uniform(-20, 20), 4) * (len(ngram) < order and ngram[-1] != "</s>"),
        )
        for ngram in model
    }


def steep_model(gain):
    """It sums to one. After "a" come all the likely words, so its backoff is about `gain`."""
    rare = 0.25 / gain
    model = {("<s>",): 1e-99, ("a",): 0.5, ("b",): 0.3, ("</s>",): 0.2 - 2 * rare}
    model |= {("c",): rare, ("<unk>",): rare, ("a", "a"): 0.1, ("a", "b"): 0.3, ("a", "</s>"): 0.1}
    return {g: (math.log10(p), math.log10(gain) * (g == ("a",))) for g, p in model.items()}


def as_arpa(model):
    order = max(map(len, model))
    sections = [[ngram for ngram in model if len(ngram) == n] for n in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {n}={len(s)}" for n, s in enumerate(sections, 1))]
    for n, section in enumerate(sections, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in section:
            log10, backoff = model[ngram]
            lines.append(f"{log10:.7g}\t{' '.join(ngram)}" + f"\t{backoff:.7g}" * bool(backoff))
    return "\n".join([*lines, "", "\\end\\", ""])


def write(path, model):
    path.write_text(as_arpa(model), "utf-8")
    return path


def sentences(count=60, seed=0, words=WORDS):
    generator = random.Random(seed)
    return [generator.choices([*words, "strange"], k=generator.randint(1, 9)) for _ in range(count)]


def scores(loaded, texts):
    return [score for words in texts for score, _, _ in loaded.full_scores(words)]


def expected_scores(model, texts):
    return [score for words in texts for score in sentence_scores(model, words)]


def sums(loaded, texts):
    """Of the next word's probabilities, as a document reads `texts`."""
    document, found = loaded.document(), []
    for words in texts:
        found += [document.next_word_probabilities(words[:t]).sum() for t in range(len(words) + 1)]
        document.score(words)
    return found
