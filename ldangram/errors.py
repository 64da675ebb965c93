"""The exceptions that users are meant to see."""


class LdangramError(Exception):
    """A fault in the input, the settings or a store. Its one line names the cause and remedy."""


class Unworkable(LdangramError):
    """These settings can never work on this input, so there is no run worth resuming."""


class LoadError(LdangramError, OSError):
    """A model cannot be opened. KenLM's clients catch that as an `OSError`."""
