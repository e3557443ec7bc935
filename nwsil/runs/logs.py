"""A phase's log, as JSON lines and for TensorBoard."""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from nwsil.data.io.storage import is_remote, write_atomically, writing

_LINES, _EVENTS = "log.jsonl", "tensorboard/events.out.tfevents.{}.nwsil"
_UPLOAD_SECONDS = 30


class Log:
    """Writes `log.jsonl` and `tensorboard/` in `folder`. A bucket gets copies of local files."""

    def __init__(self, folder: Path, step: int, validated_step: int) -> None:
        """Lines after those steps go, as they will be written again."""
        self._folder, self._uploaded = folder, time.monotonic()
        self._spool = tempfile.TemporaryDirectory() if is_remote(folder) else None
        self._local = Path(self._spool.name) if self._spool else folder
        self._events_name, path = _EVENTS.format(time.time_ns()), folder / _LINES
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        kept = (line for line in lines if _precedes(line, step, validated_step))
        write_atomically(self._local / _LINES, b"".join(kept))
        with writing(folder):
            (self._local / self._events_name).parent.mkdir(exist_ok=True)
            # Not its SummaryWriter, whose thread would meet a full disk with a traceback.
            self._board = _board("record_writer").RecordWriter(str(self._local / self._events_name))
        self._event(file_version="brain.Event:2")
        restart = _board("proto.event_pb2").SessionLog
        self._event(step=step + 1, session_log=restart(status=restart.START))

    def write(self, step: int, split: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._event(step=step, summary=_board("summary").scalar(f"{split}/{name}", value))
        self._append({"step": step, "split": split, **values})

    def warn(self, step: int, message: str) -> None:
        self._event(step=step, summary=_board("summary").text("warning", message))
        self._append({"step": step, "split": "warning", "message": message})

    def flush(self) -> None:
        """Before a checkpoint, which must never be ahead of the log."""
        for name in (_LINES, self._events_name) if self._spool else ():
            write_atomically(self._folder / name, (self._local / name).read_bytes())
        self._uploaded = time.monotonic()

    def close(self) -> None:
        with writing(self._folder):
            self._board.close()
        if self._spool:
            self._spool.cleanup()

    def _event(self, **fields: Any) -> None:
        event = _board("proto.event_pb2").Event(wall_time=time.time(), **fields)
        with writing(self._folder):
            self._board.write(event.SerializeToString())

    def _append(self, record: Mapping[str, object]) -> None:
        with writing(self._folder), (self._local / _LINES).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(record) + "\n")
            self._board.flush()
        if time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            self.flush()


def _board(module: str) -> ModuleType:
    """tensorboardX loads PyTorch wherever it is installed: 400 MB, for its type hints."""
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module(f"tensorboardX.{module}")
    finally:
        if hidden:
            del sys.modules["torch"]


def _precedes(line: bytes, step: int, validated_step: int) -> bool:
    try:
        record = json.loads(line)
        return record["step"] <= (validated_step if record["split"] == "val" else step)
    except (ValueError, KeyError, TypeError):  # Cut short when the run was killed.
        return False
