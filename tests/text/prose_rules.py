"""The rules of `--tokenize` in plain Python, which the kernels must follow."""

import unicodedata
from itertools import pairwise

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
    """Under rules 1 and 2, whether a break is only there to keep the lines short."""
    if len(previous) > _LONGEST_WRAPPED_LINE:
        return False
    return len(previous) >= _SHORTEST_WRAPPED_LINE or line[0].islower()


def _ends_with_stop(line):
    return regex.sub(r"""[)\]}»”"'\s\x1c-\x1f]+$""", "", line)[-1:] in _STOPS


def _vote(line, below):
    last = line.split()[1:][-1:]
    is_particle = last and len(last[0]) <= 3 and all(map(str.islower, last[0]))
    inner = regex.findall(rf"(?<={_LETTER}{{4}})(.)(?=[\s\x1c-\x1f])", line)
    goes_on = below[0].islower() or line[-1] == "," or is_particle or _STOPS & {*inner}
    return 1 if goes_on else -below[0].isupper()


def _is_plainly_wrapped(run):
    votes = [_vote(line, below) for line, below in pairwise(run) if not _ends_with_stop(line)]
    is_prose = not run[0][:1].islower() or bool((_STOPS | _CONTINUERS) & {*"".join(run)})
    return bool(votes) and sum(votes) + _ends_with_stop(run[-1]) > 0 and is_prose


def _goes_on(lines, rules):
    """For each line, whether the break before it is a space."""
    if rules < 3:
        return [bool(line) and _is_wrapped(above, line) for above, line in pairwise(["", *lines])]
    runs = [lines[:1]]
    for line, below in pairwise(lines):
        reach = len(line) + 1 + len("".join(below.split()[:1]))
        fit = all(0 < len(each) <= _LONGEST_WRAPPED_LINE for each in (line, below))
        if fit and reach > 30 and reach >= 0.8 * max(map(len, [*runs[-1][-2:-1], below])):
            runs[-1].append(below)
        else:
            runs.append([below])
    return [n > 0 and _is_plainly_wrapped(run) for run in runs for n in range(len(run))]


def sentences(lines, rules):
    """Sentences with one space between words, and an empty string for each blank line."""
    sentence: list[str] = []
    stopped = False
    lines = list(map(str.strip, lines))
    for line, is_joined in zip(lines, _goes_on(lines, rules), strict=True):
        if sentence and not is_joined:
            yield " ".join(sentence)
            sentence, stopped = [], False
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
