"""Only the report goes to standard output, and the rest to standard error."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator

STDOUT, STDERR = 1, 2
ERASE_LINE = "\r\x1b[K"
LOG_INTERVAL_SECONDS = 10


def restart_if_streams_are_closed() -> None:
    """A new file takes the lowest free descriptor. If that is a closed standard stream's, whatever
    is printed lands in the file. Importing torch may have opened such files already, as a GPU's
    driver does, so the command starts again, with the null device for those streams."""
    streams = sys.__stdin__, sys.__stdout__, sys.__stderr__
    if closed := [descriptor for descriptor, stream in enumerate(streams) if stream is None]:
        null = os.open(os.devnull, os.O_RDWR)
        os.set_inheritable(null, True)
        for descriptor in closed:
            os.dup2(null, descriptor)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def printable(text: str) -> str:
    """Escapes what could steer a terminal, since names come from files."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def write(descriptor: int, text: str) -> bool:
    """Returns whether it could. It has no buffer, so nothing is left to fail at exit."""
    data = text.encode()
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        return False
    return True


@contextlib.contextmanager
def output_diverted() -> Iterator[None]:
    """Sends what a model or a compiler prints to standard error."""
    saved = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, STDOUT)
        os.close(saved)


class Progress:
    """Shows the current step: in place on a terminal, and now and then in a log."""

    def __init__(self) -> None:
        self._step = ""
        self._on_terminal = os.isatty(STDERR)
        self._done = threading.Event()

    def __call__(self, step: str) -> None:
        self._step = printable(step)
        if self._on_terminal:
            write(STDERR, ERASE_LINE + self._step)

    def __enter__(self) -> "Progress":
        if not self._on_terminal:
            threading.Thread(target=self._log, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self("")

    def _log(self) -> None:
        while not self._done.wait(LOG_INTERVAL_SECONDS):
            write(STDERR, f"hotops: {self._step}\n")
