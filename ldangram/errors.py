"""The exceptions that users are meant to see."""

from collections.abc import Sequence


class LdangramError(Exception):
    """A fault in the input, the settings or a store. Its one line names the cause and remedy."""


class Unworkable(LdangramError):
    """These settings can never work on this input, so there is no run worth resuming."""


class LoadError(LdangramError, OSError):
    """A model cannot be opened. KenLM's clients catch that as an `OSError`."""


def check_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise LdangramError(f"`{argument}` must be one of {', '.join(choices)}")
