"""One live run for each workdir. A killed run leaves nothing to clean up."""

import contextlib
import itertools
import threading
import time
import uuid
from pathlib import Path

import filelock

from nwsil.data.io.storage import is_remote, write_atomically, writing
from nwsil.errors import InputError

_BEAT_SECONDS = 5.0
_MISSED_BEATS = 4


class TakenError(InputError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"Another run is using {folder}. Stop it, or choose another --workdir.")
        self.folder = folder


class WorkdirLock:
    """The system's lock where there is one. Elsewhere, a file that its owner keeps changing."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lease = folder, folder / ".lease"
        self._lock: filelock.BaseFileLock | None = None
        self._beating: threading.Thread | None = None
        self._released = threading.Event()

    def acquire(self) -> None:
        if self._lock or self._beating:
            return
        if not is_remote(self._folder):
            # Some cluster file systems have no locks.
            with contextlib.suppress(NotImplementedError), writing(self._folder):
                self._folder.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(self._folder / ".lock", thread_local=False)
                try:
                    lock.acquire(blocking=False)
                except filelock.Timeout:
                    raise TakenError(self._folder) from None
                self._lock = lock
                return
        self._take_lease()

    def release(self) -> None:
        if self._lock:
            self._lock.release()
        if self._beating:
            self._released.set()
            self._beating.join()
            self._lease.unlink(missing_ok=True)

    def _take_lease(self) -> None:
        """Watches the lease for a change, so that no two hosts' clocks need agree."""
        if seen := self._read():
            for _ in range(5 * _MISSED_BEATS):
                time.sleep(_BEAT_SECONDS / 5)
                if self._read() not in (seen, ""):
                    raise TakenError(self._folder)
        write_atomically(self._lease, owner := uuid.uuid4().hex)
        time.sleep(_BEAT_SECONDS / 5)
        if self._read() != owner:
            raise TakenError(self._folder)
        self._beating = threading.Thread(target=self._beat, args=[owner], daemon=True)
        self._beating.start()

    def _beat(self, owner: str) -> None:
        for beat in itertools.count():
            if self._released.wait(_BEAT_SECONDS):
                return
            with contextlib.suppress(Exception):  # One failed request must not end the beats.
                write_atomically(self._lease, f"{owner} {beat}")

    def _read(self) -> str:
        try:
            return self._lease.read_bytes().decode(errors="replace")
        except FileNotFoundError:
            return ""
