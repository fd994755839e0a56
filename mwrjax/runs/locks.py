"""One writer to a folder at a time, on any file system."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from mwrjax.messages import UserError

LEASE_SECONDS = 30.0


@contextlib.contextmanager
def locked(folder: Path, wait: bool = False, flag: str = "--workdir") -> Iterator[None]:
    """Holds a `folder`. Where another process does, it will `wait` or else refuse, naming the folder's `flag`.

    The lock ends with its process. A cluster's file system may have no such locks. There a lease takes their place,
    which its holder renews, so that one left by a dead node runs out.
    """
    folder.mkdir(parents=True, exist_ok=True)
    held: contextlib.AbstractContextManager[object]
    try:
        try:
            held = filelock.FileLock(folder / ".lock", fallback_to_soft=False).acquire(blocking=wait)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            lease = filelock.SoftFileLease(folder / ".lease", lease_duration=LEASE_SECONDS)
            held = lease.acquire(timeout=-1 if wait else 1.5 * LEASE_SECONDS)
    except filelock.Timeout:
        raise UserError(f"Another process is working in {folder}: wait for it, or choose another {flag}.") from None
    with held:
        yield
