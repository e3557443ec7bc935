"""Decoding a split and scoring it."""

import jax
import numpy as np
from jax import Array

from nwsil.arrays import PyTree
from nwsil.sampling.beam import beam_search
from nwsil.sampling.policy import Policy
from nwsil.sampling.rollout import sample
from nwsil.training import devices
from nwsil.training.network import Network
from nwsil.training.settings import RunSettings
from nwsil.training.task import Output, Task


class Evaluator:
    """Compiles the run's decoder once, for all of its phases."""

    def __init__(self, task: Task, run: RunSettings) -> None:
        self.task, self.run = task, run
        self._parallel_decode = devices.parallel(self._decode)

    def __call__(self, parameters: PyTree, split: str) -> tuple[dict[str, float], list[Output]]:
        parameters, size = devices.replicate(parameters), self.task.size(split)
        batch_size = -(-self.run.decode.batch_size // devices.count()) * devices.count()
        decoded = []
        for first in range(0, size, batch_size):
            rows = np.minimum(first + np.arange(batch_size), size - 1)
            batch = devices.split((rows, self.task.inputs(split, rows)))
            decoded.append(self._parallel_decode(parameters, *batch))
        return self.task.score(split, np.concatenate(devices.unsplit(decoded))[:size])

    def _decode(self, parameters: PyTree, rows: Array, inputs: PyTree) -> Array:
        settings, max_length = self.run.decode, self.run.max_length
        network = Network(self.task.model, parameters)
        state = network.start(network.encode(inputs), max_length)
        policy = Policy.over_words(
            len(self.task.vocabulary),
            temperature=settings.temperature,
            allow_unknown=settings.allow_unknown,
        )
        if settings.method == "beam":
            return beam_search(
                network.step,
                state,
                policy,
                max_length=max_length,
                beam_size=settings.beam_size,
                length_penalty=settings.length_penalty,
            ).tokens[:, 0]
        return sample(
            jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(self.run.seed), rows),
            network.step,
            state,
            policy,
            max_length=max_length,
            top_k=settings.top_k,
            top_p=settings.top_p,
            greedy=settings.method == "greedy",
        ).tokens
