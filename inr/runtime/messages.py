"""Other people's text, made safe for a terminal."""


def printable(text: object) -> str:
    """With control characters escaped, so that a file's name or contents cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def one_line(error: BaseException) -> str:
    """Another library's message, cut short, to go within one of ours."""
    return printable(" ".join(str(error).split())[:300].rstrip(".")) or type(error).__name__
