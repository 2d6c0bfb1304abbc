"""The one exception that users are meant to see."""


class InrError(ValueError):
    """Bad input, a bad option or a target out of reach. The message is one line: the cause and the way out."""
