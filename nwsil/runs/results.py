"""`results.json`, and the outputs of each finished phase."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nwsil.data.io.files import read_json, write_json
from nwsil.data.io.storage import write_atomically
from nwsil.errors import InputError
from nwsil.evaluation.statistics import Statistics, by_item
from nwsil.runs.checkpoints import Progress
from nwsil.runs.finished import PICTURES_VERSION

UNTOUCHED = "untouched"


class Output(NamedTuple):
    """A decoded sentence as people read it, with its share of the split's `Statistics`."""

    id: str
    input: str
    text: str
    references: Sequence[str]
    statistics: Mapping[str, Any]
    n_best: Sequence[tuple[str, float]] = ()


def outputs_of(
    inputs: Iterable[str],
    texts: Sequence[str],
    references: Iterable[Sequence[str]],
    statistics: Statistics,
    ids: Iterable[str] | None = None,
) -> list[Output]:
    """Without `ids`, the outputs are numbered as lines are."""
    ids = ids or map(str, itertools.count(1))
    each = by_item(statistics) or [{}] * len(texts)
    return list(map(Output, ids, inputs, texts, references, each))


class Results:
    """`header` makes the file's content without its phases. It scores baselines, so it runs late.

    `examples` has each phase's outputs on the last split, as they are stored.
    """

    def __init__(
        self, folder: Path, header: Callable[[], dict], splits: Sequence[str], phases: Sequence[str]
    ) -> None:
        self._folder, self._header, self._splits, self._last = folder, header, splits, phases[-1]
        self.examples: dict[str, list[dict[str, Any]]] = {}
        self._earlier: Any = {}
        with contextlib.suppress(InputError):
            self._earlier = read_json(folder / "results.json")

    @cached_property
    def content(self) -> dict[str, Any]:
        return self._header()

    def keep(self, phase: str, progress: Progress) -> bool:
        """Takes over a phase that an unfinished run has scored. A finished run is scored anew."""
        try:
            entry, decode = self._earlier["phases"][phase], self._earlier["decode"]
            if self._last in self._earlier["phases"] or decode != self.content["decode"]:
                return False
            retrained = entry["seconds"] != round(progress.seconds, 1)
            if retrained or ("test" in entry) != ("test" in self._splits):
                return False
            self.examples[phase] = read_json(self._outputs_path(phase, self._splits[-1]))
        except (KeyError, TypeError, InputError):
            return False
        self.content["phases"][phase] = entry
        self.add_untouched(self._earlier.get("baselines", {}).get(UNTOUCHED, {}))
        return True

    def has_untouched(self) -> bool:
        return UNTOUCHED in self.content.get("baselines", {})

    def add_untouched(self, scores: dict[str, dict[str, float]]) -> None:
        """A pretrained model's before any training, by split. The next `add` writes them."""
        if scores:
            self.content.setdefault("baselines", {})[UNTOUCHED] = scores

    def add(
        self,
        phase: str,
        objective: str,
        progress: Progress,
        found: Mapping[str, tuple[dict[str, float], list[Output]]],
        replay_sample: dict[str, Any] | None,
        notes: Mapping[str, Any],
    ) -> None:
        """`found` has each split's scores and outputs. `results.json` is written last."""
        self.content["phases"][phase] = entry = {
            "objective": objective,
            "best_step": progress.best_step,
            "seconds": round(progress.seconds, 1),
            **notes,
        }
        if progress.state_bytes_per_device:  # Checkpoints before version 3 lack it.
            entry["state_bytes_per_device"] = progress.state_bytes_per_device
        for split, (scores, outputs) in found.items():
            entry[split], self.examples[phase] = scores, list(map(_record, outputs))
            write_json(self._outputs_path(phase, split), self.examples[phase])
        if replay_sample:
            write_json(self._folder / phase / "buffer.json", replay_sample)
        write_json(self._folder / "results.json", self.content)

    def add_pictures(self, phase: str, split: str, pictures: Mapping[str, Any]) -> None:
        content = {"format_version": PICTURES_VERSION, "pictures": pictures}
        write_atomically(self._folder / phase / f"{split}_pictures.json", json.dumps(content))

    def _outputs_path(self, phase: str, split: str) -> Path:
        return self._folder / phase / f"{split}_outputs.json"


def _record(output: Output) -> dict[str, Any]:
    n_best = [{"text": text, "log_prob": log_prob} for text, log_prob in output.n_best]
    record = output._asdict() | {"n_best": n_best}
    return {name: value for name, value in record.items() if value or isinstance(value, str)}
