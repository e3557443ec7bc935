"""Decoding a split and scoring it."""

from collections.abc import Sequence

import numpy as np

from nwsil.arrays import PyTree, Sequences
from nwsil.training.decoder import Decoder
from nwsil.training.settings import DecodeSettings, RunSettings
from nwsil.training.task import Output, Task


class Evaluator:
    def __init__(self, task: Task, run: RunSettings, settings: DecodeSettings) -> None:
        self.task, self._seed = task, run.seed
        self._decoder = Decoder(task, run.precision, settings)

    def __call__(
        self, members: Sequence[PyTree], split: str, temperature: float | None = None
    ) -> tuple[dict[str, float], list[Output]]:
        """The scores and outputs of one set of parameters, or of an ensemble of several."""
        task, decoder = self.task, self._decoder

        def inputs(rows: np.ndarray) -> tuple[PyTree, Sequences | None]:
            return task.inputs(split, rows), task.held_out_text(split, rows)

        found = decoder(members, task.groups(split), inputs, self._seed, temperature)
        scores, outputs = task.score(split, [np.asarray(one.tokens[0]) for one, _ in found])
        if found[0][1] is not None:
            nats, tokens = np.array([surprise for _, surprise in found], float).sum(0)
            scores["NLL"] = float(nats / tokens)
        if decoder.settings.n_best > 1:
            for row, (decoded, _) in enumerate(found):
                outputs[row] = outputs[row]._replace(n_best=decoder.texts(decoded))
        return scores, outputs
