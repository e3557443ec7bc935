"""Runs on each worker of a pod, in nwsil's folder there: keeps one trainer, and reports on it.

python3 launch/worker.py start COMMAND... | status | log [LINES] | stop

It uses the standard library alone, and no newer Python than the worker's own.
"""

import collections
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

_LOG = Path("train.log")
_LOCK = Path("train.lock")  # Held while the trainer lives, so that no stale id is ever signalled.
_PID = Path("train.pid")
_STATUS = Path("train.status")
_FIRST_UPDATE = "the first update is done"
_STOP_SECONDS = 600


def is_running() -> bool:
    with _LOCK.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def start(command: list[str]) -> None:
    if is_running():
        sys.exit("error: a run is under way on this worker. Stop it first.")
    with _LOCK.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for stale in (_STATUS, _PID):
            stale.unlink(missing_ok=True)
        if _LOG.exists():
            _LOG.replace("train.before.log")
        with _LOG.open("w") as log:
            subprocess.Popen(
                [sys.executable, __file__, "supervise", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )


def supervise(command: list[str]) -> None:
    trainer = subprocess.Popen(command, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    _PID.write_text(str(trainer.pid))
    status = trainer.wait()
    _STATUS.write_text(str(128 - status if status < 0 else status))


def state() -> str:
    if is_running():
        with _LOG.open(errors="replace") as log:
            return "training" if any(_FIRST_UPDATE in line for line in log) else "running"
    if not _STATUS.exists():
        return "failed, without a status" if _LOG.exists() else "idle"
    status = int(_STATUS.read_text())
    return {0: "finished", 143: "stopped"}.get(status, f"failed, with the status {status}")


def stop() -> None:
    """Asks the trainer to save and exit, and waits until it has."""
    deadline = time.monotonic() + _STOP_SECONDS
    signalled = False
    while is_running():
        if time.monotonic() > deadline:
            sys.exit("error: the trainer has not stopped yet. It may still be saving.")
        if not signalled and _PID.exists() and _PID.read_text():
            signalled = True
            os.kill(int(_PID.read_text()), signal.SIGTERM)
        time.sleep(0.2)


def main(verb: str, *arguments: str) -> None:
    name = f"worker {socket.gethostname()}"
    if verb == "supervise":
        supervise(list(arguments))
    elif verb == "start":
        start(list(arguments))
    elif verb == "log" and _LOG.exists():
        with _LOG.open(errors="replace") as log:
            lines = collections.deque(log, int(arguments[0]))
        print("".join(f"{name}| {line.rstrip()}\n" for line in lines), end="")
    elif verb == "stop":
        stop()
    if verb in ("status", "stop"):
        sys.stdout.write(f"{name}: {state()}\n")  # In one piece, as all workers write at once.


if __name__ == "__main__":
    main(*sys.argv[1:])
