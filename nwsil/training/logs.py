"""A phase's log, as JSON lines and for TensorBoard."""

import importlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from nwsil.data.files import write_atomically


class Log:
    """Writes `log.jsonl` and `tensorboard/` in `folder`, going on from `step`."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "log.jsonl"
        # Steps after the checkpoint will run again, so their lines must go.
        lines = self._path.read_text("utf-8", "replace").splitlines() if self._path.exists() else []
        write_atomically(
            self._path, "".join(f"{line}\n" for line in lines if _step_of(line) <= step)
        )
        self._board = _tensorboard().SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, split: str, values: Mapping[str, float]) -> None:
        self._append({"step": step, "split": split, **values})
        for name, value in values.items():
            self._board.add_scalar(f"{split}/{name}", value, step)
        self._board.flush()

    def warn(self, step: int, message: str) -> None:
        self._append({"step": step, "split": "warning", "message": message})
        self._board.add_text("warning", message, step)

    def close(self) -> None:
        self._board.close()

    def _append(self, record: Mapping[str, object]) -> None:
        with self._path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(record) + "\n")


def _tensorboard() -> ModuleType:
    """tensorboardX loads PyTorch wherever it is installed: 400 MB, for its type hints."""
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("tensorboardX")
    finally:
        if hidden:
            del sys.modules["torch"]


def _step_of(line: str) -> float:
    try:
        return json.loads(line)["step"]
    except (ValueError, KeyError, TypeError):  # Cut short when the run was killed.
        return float("inf")
