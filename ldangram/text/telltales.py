"""Notice from its start that a text is not what it is being read as."""

import re

import regex

from ..errors import LdangramError

SAMPLE_CHARACTERS = 1 << 14

_MARKUP = {
    "jsonl": re.compile(r'\s*+\[?\s*+\{\s*+"[^"\s]++"\s*+:\s*+\S'),
    "sgml": re.compile(r'\s*+<DOC id="'),
}
_OTHER_MARKUP = re.compile(r"\s*+(<doc (doc)?id=|<(src|ref|tst)set\b)")
_ARPA = re.compile(r"^\\data\\\s++ngram\s++1\s*+=", re.MULTILINE)
_UTTERANCE_ID = re.compile(r"(?=.*\d)(?=.*\D)[\w.-]{5,200}+", re.ASCII)
_FEWEST_LINES, _MOST_LINES = 3, 50
# No word is so long, in the scripts that are written without spaces.
_UNSEGMENTED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー]{8,}+|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{20,}+"
)
_UNSEGMENTED_SHARE = 0.3


def _has_utterance_ids(sample: str) -> bool:
    firsts = [words[0][:201] for line in sample.split("\n") if (words := line.split(None, 1))]
    firsts = firsts[:_MOST_LINES]
    are_ids = all(map(_UTTERANCE_ID.fullmatch, firsts))
    return are_ids and len(set(firsts)) == len(firsts) >= _FEWEST_LINES


def check_plain(sample: str, name: str, line: int) -> str | None:
    """Raise at what is surely not plain text. Return a warning of what may not be."""
    for format, telltale in _MARKUP.items():
        if telltale.match(sample):
            raise LdangramError(
                f"{name}, line {line}: this looks like {format}; "
                f"pass --format {format}, or --format text to read it as it is"
            )
    if _ARPA.search(sample):
        raise LdangramError(f"{name} is an ARPA language model; expected text")
    remedy = "pass --format {}, or --format text to read it as it is"
    if _OTHER_MARKUP.match(sample):
        return f"{name} has <doc> tags, which are being read as words; {remedy.format('sgml')}"
    if _has_utterance_ids(sample):
        return f"each line of {name} seems to start with an id; {remedy.format('kaldi')}"
    return None


def check_segmented(sample: str, name: str) -> str | None:
    """A warning, if its words seem to run together."""
    if sum(map(len, _UNSEGMENTED.findall(sample))) <= _UNSEGMENTED_SHARE * len(sample):
        return None
    return (
        f"{name} seems to have no spaces between its words, so whole phrases are read as "
        "words; pass --tokenizer with a SentencePiece model, or segment it first"
    )
