"""The two ways in which the command fails, and wording that its messages share."""

from collections.abc import Iterable

LONGEST_CAUSE = 600
LONGEST_LISTING = 12


class InputError(Exception):
    """A bad argument, or a file that cannot be read or written. The exit status is 2."""


class ModelError(Exception):
    """A model raised, or the two differ. The exit status is 1."""


def cause(error: BaseException) -> str:
    """What went wrong, in one line and without torch's backtraces and debugging hints."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error)
    for trailer in "\nException raised from", "\n\nWhile executing", "\nSet TORCHDYNAMO_VERBOSE":
        text = text.partition(trailer)[0]
    line = " ".join(text.split()) or type(error).__name__
    return line if len(line) <= LONGEST_CAUSE else line[:LONGEST_CAUSE] + "..."


def listing(names: Iterable[object]) -> str:
    texts = [str(name) for name in names]
    rest = len(texts) - LONGEST_LISTING
    return (", ".join(texts[:LONGEST_LISTING]) or "none") + (f" and {rest} more" * (rest > 0))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
