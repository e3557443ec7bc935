"""`results.json`, and the outputs of each finished phase."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from nwsil.data.io.files import read_json, write_json
from nwsil.errors import InputError
from nwsil.runs.checkpoints import Checkpoint
from nwsil.runs.manifest import FORMAT_VERSION
from nwsil.training.settings import RunSettings
from nwsil.training.step import Phase
from nwsil.training.task import Output, Task


class Results:
    """`examples` has each phase's outputs on the last split, as they are stored."""

    def __init__(self, folder: Path, task: Task, run: RunSettings, phases: Sequence[str]) -> None:
        self._folder, self._task, self._run, self._last = folder, task, run, phases[-1]
        self.splits = ("val", "test") if run.score_test else ("val",)
        self.examples: dict[str, list[dict[str, Any]]] = {}
        self._earlier: Any = {}
        with contextlib.suppress(InputError):
            self._earlier = read_json(folder / "results.json")

    @cached_property
    def content(self) -> dict[str, Any]:
        task, run = self._task, self._run
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": task.data_name}
        content |= {"notice": task.notice, "signature": task.signature, "seed": run.seed}
        content |= {"decode": dataclasses.asdict(run.decode), "phases": {}}
        for split in self.splits:
            for name, found in task.baselines(split).items():
                content.setdefault("baselines", {}).setdefault(name, {})[split] = found
        return content | ({"trade_offs": task.trade_offs} if task.trade_offs else {})

    def keep(self, phase: str, last: Checkpoint) -> bool:
        """Takes over a phase that an unfinished run has scored. A finished run is scored anew."""
        try:
            entry, decode = self._earlier["phases"][phase], self._earlier["decode"]
            if self._last in self._earlier["phases"] or decode != self.content["decode"]:
                return False
            retrained = entry["seconds"] != round(last.progress.seconds, 1)
            if retrained or ("test" in entry) != self._run.score_test:
                return False
            self.examples[phase] = read_json(self._outputs_path(phase, self.splits[-1]))
        except (KeyError, TypeError, InputError):
            return False
        self.content["phases"][phase] = entry
        return True

    def add(
        self,
        phase: Phase,
        last: Checkpoint,
        found: Mapping[str, tuple[dict[str, float], list[Output]]],
    ) -> None:
        """`found` has each split's scores and outputs. `results.json` is written last."""
        self.content["phases"][phase.name] = entry = {
            "objective": self._run.label(phase.settings),
            "best_step": last.progress.best_step,
            "seconds": round(last.progress.seconds, 1),
        }
        for split, (scores, outputs) in found.items():
            entry[split], self.examples[phase.name] = scores, list(map(_record, outputs))
            write_json(self._outputs_path(phase.name, split), self.examples[phase.name])
        if stored := phase.objective.stored(last.state.memory, phase.stream):
            write_json(self._folder / phase.name / "buffer.json", stored)
        write_json(self._folder / "results.json", self.content)

    def _outputs_path(self, phase: str, split: str) -> Path:
        return self._folder / phase / f"{split}_outputs.json"


def _record(output: Output) -> dict[str, Any]:
    n_best = [{"text": text, "log_prob": log_prob} for text, log_prob in output.n_best]
    record = output._asdict() | {"n_best": n_best}
    return {name: value for name, value in record.items() if value or isinstance(value, str)}
