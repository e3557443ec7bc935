"""A phase's log, as JSON lines and for TensorBoard."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from nwsil.data.io.storage import is_remote, write_atomically, writing

_LINES, _EVENTS = "log.jsonl", "tensorboard/events.out.tfevents.{}.nwsil"
_UPLOAD_SECONDS = 30


class Log:
    """Writes `log.jsonl` and `tensorboard/` in `folder`. A bucket gets copies of local files."""

    def __init__(self, folder: Path, step: int, validated_step: int) -> None:
        """Drops the lines after those steps, as a resumed phase writes them again."""
        self._folder, self._uploaded = folder, time.monotonic()
        self._spool = tempfile.TemporaryDirectory() if is_remote(folder) else None
        self._local = Path(self._spool.name) if self._spool else folder
        self._events_name, path = _EVENTS.format(time.time_ns()), folder / _LINES
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        kept = (line for line in lines if _precedes(line, step, validated_step))
        write_atomically(self._local / _LINES, b"".join(kept))
        with writing(folder):
            (self._local / self._events_name).parent.mkdir(exist_ok=True)
            # Not its EventFileWriter, whose thread would meet a full disk with a traceback.
            self._board = RecordWriter((self._local / self._events_name).open("wb"))
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, split: str, values: Mapping[str, float]) -> None:
        scalars = [Summary.Value(tag=f"{split}/{x}", simple_value=values[x]) for x in values]
        self._event(step=step, summary=Summary(value=scalars))
        self._append({"step": step, "split": split, **values})

    def show(self, step: int, outputs: Sequence[Mapping[str, str]]) -> None:
        """Some of a validation's outputs. TensorBoard reads Markdown, so there they are code."""
        lines = [f"{name}: {text}" for one in outputs for name, text in one.items()]
        code = "".join(f"    {line}\n" for line in "\n".join(lines).splitlines())
        self._event(step=step, summary=text_pb("val/outputs", code))
        self._append({"step": step, "split": "outputs", "outputs": outputs})

    def warn(self, step: int, message: str) -> None:
        self._event(step=step, summary=text_pb("warning", message))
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
        with writing(self._folder):
            self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _append(self, record: Mapping[str, object]) -> None:
        with writing(self._folder), (self._local / _LINES).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(record) + "\n")
            self._board.flush()
        if time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            self.flush()


def _precedes(line: bytes, step: int, validated_step: int) -> bool:
    try:
        record = json.loads(line)
        return record["step"] <= (validated_step if record["split"] in ("val", "outputs") else step)
    except (ValueError, KeyError, TypeError):  # Cut short when the run was killed.
        return False
