"""The rules of `--tokenize` as format version 1 stated them, which the kernel must follow."""

import unicodedata

import regex

_LETTER = r"[\p{L}\p{M}\p{N}_\u200c\u200d]"
_WORD = regex.compile(
    rf"""
      </?s> | <unk>
    | (?:https?://|www\.) [^\s<>"]* [\w/]
    | (?:\p{{L}}\.){{2,}} (?!{_LETTER})                                  # U.S.A. and e.g.
    | (?i:mrs?|ms|dr|prof|st|mt|jr|sr|vs|gen|gov|sen|rep|rev|lt|col|sgt|capt|fig|vol|approx)
      \.(?=\s|$)
    | (?i:nos?|pp?|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec) \.(?=\s\d)  # No. 5
    | (?<=\bet\s) al\.
    | {_LETTER}+ (?: (?: [-'@] | (?<=\d)[.,:](?=\d) ) {_LETTER}+ )*      # don't, 3.14, x-ray
    | \.{{2,}}
    | [^\s\x1c-\x1f]\p{{M}}*
    """,
    regex.VERBOSE,
)
_PLAIN_FORMS = str.maketrans({"’": "'", "\xad": None, "\u200b": " "})
# Full stops, question and exclamation marks: Latin, Arabic, Indic, Armenian, Ethiopic, CJK.
_STOPS = frozenset(".!?…؟۔।॥։።。！？\u037e") | {"..."}
_CLOSERS = frozenset(")]}»”")
_CONTINUERS = frozenset(",;:")
# A shorter line is a heading or the end of a paragraph, unless the next starts in lower case.
_SHORTEST_WRAPPED_LINE = 40
_LONGEST_WRAPPED_LINE = 200
_LONGEST_SENTENCE = 10_000


def words(text):
    plain = unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS)
    return (match[0] for match in _WORD.finditer(plain))


def _is_initial(word):
    return len(word) == 1 and word.isupper() and word != "I"


def _is_wrapped(previous, line):
    """Whether the break between two lines is only there to keep them short."""
    if len(previous) > _LONGEST_WRAPPED_LINE:
        return False
    return len(previous) >= _SHORTEST_WRAPPED_LINE or line[0].islower()


def sentences(lines):
    """Sentences with one space between words, and an empty string for each blank line."""
    sentence: list[str] = []
    stopped = False
    previous = ""
    for line in map(str.strip, lines):
        if sentence and not (line and _is_wrapped(previous, line)):
            yield " ".join(sentence)
            sentence, stopped = [], False
        previous = line
        if not line:
            yield ""
        for word in words(line):
            if stopped and (word in _CLOSERS or (word in "\"'" and sentence.count(word) % 2)):
                sentence.append(word)
                continue
            goes_on = word in _STOPS or word in _CONTINUERS or word == "</s>" or word[0].islower()
            if (stopped and not goes_on) or len(sentence) >= _LONGEST_SENTENCE:
                yield " ".join(sentence)
                sentence = []
            after_initial = word == "." and bool(sentence) and _is_initial(sentence[-1])
            stopped = word in _STOPS and not after_initial
            sentence.append(word)
    if sentence:
        yield " ".join(sentence)
