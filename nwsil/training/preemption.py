"""SIGTERM and Ctrl-C. They stop a run at once, unless it has steps that are not saved yet."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from nwsil.errors import StorageError

STOPPED = "Stopped. The same command resumes from the last checkpoint."
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 1.5


class Preemption:
    def __init__(self) -> None:
        self.signal = 0  # The one that came.
        self.unsaved = False  # While true, a signal is only noted, for the loop to save and stop.
        self.at_exit: list[Callable[[], None]] = []  # Called even if the process does not unwind.

    def saved(self, stop: bool) -> None:
        """`stop` says that another host had a signal."""
        self.unsaved = False
        if stop or self.signal:
            self.signal = self.signal or signal.SIGTERM
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def listening(self, *, owns_process: bool) -> Iterator[None]:
        """Python runs no handler while XLA compiles. If it `owns_process`, a thread then exits."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._clean_up)
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle))
            if owns_process:
                reader, writer = socket.socketpair()
                writer.setblocking(False)
                stack.enter_context(writer)
                stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
                threading.Thread(target=self._watch, args=[reader], daemon=True).start()
            yield

    def leave(self, status: int) -> NoReturn:
        """Without waiting for the compiler, or for other hosts."""
        self._clean_up()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):  # The signal may have ended a pipe's reader.
                stream.flush()
        os._exit(status)

    def _handle(self, number: int, frame: Any) -> None:
        first, self.signal = not self.signal, self.signal or number
        if first and not self.unsaved:
            raise KeyboardInterrupt

    def _watch(self, reader: socket.socket) -> None:
        with reader:  # It stays open, as each further signal is written to it.
            while (received := reader.recv(1)) and received[0] not in _SIGNALS:
                pass
            while received:
                idle = not self.unsaved
                time.sleep(_GRACE_SECONDS)
                if idle and not self.unsaved:
                    with contextlib.suppress(OSError):
                        print(f"\n{STOPPED}", file=sys.stderr)
                    self.leave(128 + received[0])

    def _clean_up(self) -> None:
        while self.at_exit:
            with contextlib.suppress(OSError, IndexError, StorageError):
                self.at_exit.pop()()
