"""Notice at the start that the hypotheses, the model and the references write words differently."""

from collections.abc import Callable, Iterable
from itertools import islice

from ..errors import LdangramError
from ..scoring.model import Model
from .nbest import Utterance

_MOST_WORDS = 2000
_FEWEST_WORDS = 3
_CLEAR_GAP = 0.3  # in the share of words that match, between one way to write them and another


def _sample(texts: Iterable[str], lowercase: bool) -> list[str]:
    words = (word for text in texts for word in (text.lower() if lowercase else text).split())
    return list(islice(words, _MOST_WORDS))


def _helps(change: Callable[[str], str], words: list[str], known: Callable[[str], bool]) -> bool:
    gained = sum(known(change(word)) - known(word) for word in words)
    return len(words) >= _FEWEST_WORDS and gained > _CLEAR_GAP * len(words)


def _mismatch(model: Model, utterances: list[Utterance], lowercase: bool) -> str | None:
    words = _sample((utterance.texts[utterance.first] for utterance in utterances), lowercase)
    known = model.__contains__ if not model._encoder.tokenizer.subwords else lambda word: True
    if _helps(str.lower, words, known):
        return "the hypotheses have capitals where the model has none; pass --lowercase"
    if _helps(str.upper, words, known):
        remedy = "leave out --lowercase" if lowercase else "put the hypotheses in upper case"
        return f"the model's words are in upper case; {remedy}"
    if len(words) >= _FEWEST_WORDS and all(map(str.isdigit, words)):
        unknown = sum(not known(word) for word in words)
        if unknown > _CLEAR_GAP * len(words):
            return "the hypotheses look like word ids; name the symbol table with --words"
    references = _sample((utterance.reference or "" for utterance in utterances), lowercase)
    heard, folded = set(words), set(map(str.lower, words))
    gained = sum((word.lower() in folded) - (word in heard) for word in references)
    if len(references) >= _FEWEST_WORDS and gained > _CLEAR_GAP * len(references):
        remedy = "pass --lowercase"
        if _helps(str.upper, list(map(str.lower, words)), known):
            remedy = "put the references in upper case, as the model's words are"
        return f"the references and the hypotheses differ in case; {remedy}"
    return None


def check_words(model: Model, utterances: list[Utterance], lowercase: bool) -> None:
    if mismatch := _mismatch(model, utterances, lowercase):
        raise LdangramError(mismatch)
