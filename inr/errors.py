"""The exceptions that users are meant to see."""

DIVERGED = "the fit diverged; lower the learning rate, train.lr"


class InrError(ValueError):
    """Bad input, a bad option or a target out of reach. The message is one line: the cause and the way out."""


class Interrupted(KeyboardInterrupt):
    """A fit was stopped by Ctrl-C or SIGTERM."""

    def __init__(self, signal: int, checkpoint: object = None) -> None:
        super().__init__("interrupted" + (f"; add --resume to go on from {checkpoint}" if checkpoint else ""))
        self.signal = signal
