"""Notice from its start that a text is not what it is being read as."""

import re

import regex

from ...errors import LdangramError

SAMPLE_CHARACTERS = 1 << 14

_MARKUP = {
    "jsonl": re.compile(r'\s*+\[?\s*+\{\s*+"[^"\s]++"\s*+:\s*+\S'),
    "sgml": re.compile(r'\s*+(<DOC id="|<doc (doc)?id=|<(src|ref|tst)set\b)'),
    "wet": re.compile(r"\s*+WARC/\d\.\d++\s++[\w-]++:"),
    "subtitles": re.compile(r"\s*+(WEBVTT\b|\d++\s++[\d:]{5,}+[,.]\d++ *+-->)"),
    "conllu": re.compile(r"\s*+(#.*+\s++)*+1(-\d++)?(\t[^\t\n]++){9}\n"),
}
RAW_WARC_TYPES = ("request", "response", "revisit", "resource", "metadata")
_RAW_WARC = re.compile(rf"^WARC-Type: *+({'|'.join(RAW_WARC_TYPES)})\b", re.MULTILINE)
ARPA_HEADER = re.compile(r"^\\data\\\s++ngram\s++1\s*+=", re.MULTILINE)
_UTTERANCE_ID = re.compile(r"(?=.*\d)(?=.*\D)[\w.-]{5,200}+", re.ASCII)
_MIN_LINES, _MAX_LINES = 3, 50
# Runs of letters that are longer than any word, in the scripts that are written without spaces.
_UNSEGMENTED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー]{8,}+|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{20,}+"
)
_UNSEGMENTED_SHARE = 0.3


def _has_utterance_ids(sample: str) -> bool:
    firsts = [words[0][:201] for line in sample.split("\n") if (words := line.split(None, 1))]
    firsts = firsts[:_MAX_LINES]
    are_ids = all(map(_UTTERANCE_ID.fullmatch, firsts))
    return are_ids and len(set(firsts)) == len(firsts) >= _MIN_LINES


def raw_warc(name: str) -> LdangramError:
    return LdangramError(
        f"{name} is raw WARC, which holds HTML and headers; extract the text first, "
        "as trafilatura or resiliparse does, or take the crawl's WET file"
    )


def check_not_raw_warc(sample: str, name: str) -> None:
    if _MARKUP["wet"].match(sample) and _RAW_WARC.search(sample):
        raise raw_warc(name)


def check_plain(sample: str, name: str, line: int) -> None:
    """Raise at what looks like another format, whose tags or ids would be read as words."""
    check_not_raw_warc(sample, name)
    for format, pattern in _MARKUP.items():
        if pattern.match(sample):
            raise LdangramError(
                f"{name}, line {line}: this looks like {format}; "
                f"pass `format='{format}'`, or `format='text'` to read it as it is"
            )
    if ARPA_HEADER.search(sample):
        raise LdangramError(f"{name} is an ARPA language model; expected text")
    if _has_utterance_ids(sample):
        raise LdangramError(
            f"each line of {name} starts with what looks like an id; "
            "pass `format='kaldi'`, or `format='text'` to read it as it is"
        )


def segmentation_warning(sample: str, name: str) -> str | None:
    """A warning if the words of `sample` seem to have no spaces between them, or else None."""
    if sum(map(len, _UNSEGMENTED.findall(sample))) <= _UNSEGMENTED_SHARE * len(sample):
        return None
    return (
        f"{name} seems to have no spaces between its words, so whole phrases are read as "
        "words; pass `tokenizer` with a SentencePiece model, or segment it first"
    )
