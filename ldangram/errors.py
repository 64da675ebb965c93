"""The exceptions that users are meant to see, and the logger of their warnings."""

import logging
from collections.abc import Sequence

log = logging.getLogger("ldangram")


class LdangramError(Exception):
    """A fault in the input, the settings or a store. Its one line names the cause and remedy."""


class Unworkable(LdangramError):
    """These settings can never work on this input, so there is no run worth resuming."""


class LoadError(LdangramError, OSError):
    """A model cannot be opened. KenLM's clients catch that as an `OSError`."""


def no_words(name: str) -> Unworkable:
    return Unworkable(f"no words in {name}; check that it is the right input")


def check_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise LdangramError(f"`{argument}` must be one of {', '.join(choices)}")
