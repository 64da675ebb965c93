"""The one exception that users are meant to see."""


class LdangramError(Exception):
    """A fault in the input, the settings or a store. Its one line names the cause and remedy."""
