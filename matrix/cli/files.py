"""Write a file so that a failure leaves the old one whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matrix.text.problem import InputError, Location, input_error

_LOCK_WAIT_S = 60


def write_file(path: Path, data: bytes, *, executable: bool = False) -> bool:
    """Replace the file atomically, and only if it differs. Returns whether it was written."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a device or a pipe must not be replaced
            return True
        return _replace(Path(os.path.realpath(path)), data, executable)
    except OSError as error:
        raise unwritable(error, path) from None


@contextmanager
def locked(path: Path, wait_s: float = _LOCK_WAIT_S, busy: str = "") -> Iterator[None]:
    """Let one process at a time read, change and write a file. `busy` words the refusal."""
    from filelock import FileLock, Timeout

    # The lock is a file of its own, since a write replaces `path`.
    target = Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=wait_s)
    try:
        lock.acquire()
    except Timeout:
        message = busy or f"another process has held the file for {wait_s:g} s"
        raise input_error(message, Location(str(path)), hint="try again", rule="output") from None
    except OSError as error:
        raise unwritable(error, path) from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def unwritable(error: OSError, path: Path) -> InputError:
    message = f"cannot write the file: {error.strerror}"
    return input_error(message, Location(str(path)), rule="output")


def _take_over(draft: Path, target: Path) -> bool:
    """Give the draft the target's owner and mode. False if a rename would still lose something."""
    old, new = target.stat(), draft.stat()
    try:
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(draft, old.st_uid, old.st_gid)
    except PermissionError:
        return False
    draft.chmod(stat.S_IMODE(old.st_mode))
    return old.st_nlink == 1


def _replace(target: Path, data: bytes, executable: bool) -> bool:
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    if mode is not None:
        if target.read_bytes() == data:
            return False
        # A rename would get around the file's own protection.
        if not mode & 0o222:
            raise PermissionError(0, "it is read-only")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".jobmatrix-{os.urandom(6).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(draft, flags, 0o777 if executable else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is None or _take_over(draft, target):
            draft.replace(target)
        else:
            target.write_bytes(data)  # the draft has shown that there is room
    finally:
        draft.unlink(missing_ok=True)
    return True
