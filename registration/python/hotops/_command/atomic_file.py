"""A file that appears whole or not at all."""

import contextlib
import errno
import io
import os
import secrets
import stat
from collections.abc import Iterator
from typing import Any

from .errors import InputError, cause


class _PatientFile(io.FileIO):
    """Keeps the first error and drops what follows, for torch's writer aborts the process if a
    write raises."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = view = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(view)


def _behind_links(path: str) -> str:
    """The file that writing to `path` would reach, whether or not it exists yet."""
    folder = os.path.realpath(os.path.dirname(path), strict=True)
    target = os.path.join(folder, os.path.basename(path))
    is_link = os.path.islink(target)
    return _behind_links(os.path.join(folder, os.readlink(target))) if is_link else target


class AtomicFile:
    """Collects bytes beside `path`, where they can be read as `staged`, until `commit`."""

    def __init__(self, path: str) -> None:
        self._path = path
        with self._naming_errors():
            mode = self._mode_of_old_file()
            self._target = _behind_links(path)
            folder = os.path.dirname(self._target)
            self._temporary = os.path.join(folder, f".hotops-{secrets.token_hex(8)}")
            try:
                os.stat("/proc/self/fd")
                self._descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
                self.staged = f"/proc/self/fd/{self._descriptor}"
            except OSError:  # NFS, for one, has no unnamed files.
                flags = os.O_CREAT | os.O_EXCL | os.O_RDWR
                self._descriptor = os.open(self._temporary, flags, 0o666)
                self.staged = self._temporary
        if mode is not None:
            with contextlib.suppress(OSError):  # Not every file system has permissions.
                os.fchmod(self._descriptor, mode)

    def __enter__(self) -> "AtomicFile":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temporary)

    @contextlib.contextmanager
    def stream(self) -> Iterator[io.FileIO]:
        """The bytes so far, to read and write. A failed write raises when the block ends."""
        with _PatientFile(self._descriptor, "r+", closefd=False) as file:
            try:
                yield file
            finally:
                with self._naming_errors():
                    if file.error:
                        raise file.error

    def commit(self) -> None:
        with self._naming_errors():
            os.fsync(self._descriptor)
            if self.staged != self._temporary:
                # With a folder's descriptor, which an absolute path ignores, Python calls the
                # `linkat` that follows the link in /proc.
                os.link(self.staged, self._temporary, src_dir_fd=self._descriptor)
            os.rename(self._temporary, self._target)

    def _mode_of_old_file(self) -> int | None:
        try:
            mode = os.stat(self._path or os.curdir).st_mode
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(mode):
            raise OSError("not a regular file")
        if not os.access(self._path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return mode & 0o777

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{self._path}: cannot write: {cause(error)}") from None
