"""Decoding a split and scoring it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import PyTree, Sequences, take_rows
from nwsil.sampling.beam import beam_search
from nwsil.sampling.ensemble import ensemble
from nwsil.sampling.policy import Decoded, Policy, Step
from nwsil.sampling.prefixes import followed_log_probs
from nwsil.sampling.rollout import sample
from nwsil.training import devices
from nwsil.training.network import Network
from nwsil.training.settings import DecodeSettings
from nwsil.training.task import Group, Output, Task


class Evaluator:
    """One way of decoding, compiled once for each of the task's lengths."""

    def __init__(self, task: Task, settings: DecodeSettings, seed: int) -> None:
        self.task, self.settings, self.seed = task, settings, seed
        self._decoder: Callable[[int], Callable] = cache(
            lambda max_length: devices.parallel(partial(self._run, max_length))
        )

    def __call__(
        self, members: Sequence[PyTree], split: str, temperature: float | None = None
    ) -> tuple[dict[str, float], list[Output]]:
        """The scores and outputs of one set of parameters, or of an ensemble of several."""
        temperature = temperature or self.settings.temperature
        shared = devices.replicate((list(members), np.float32(temperature)))
        groups = self.task.groups(split)
        found: dict[int, Decoded] = {}
        held_out: dict[int, np.ndarray] = {}
        for group in groups:
            for rows in self._batches(group, groups[0].max_length):
                batch = rows, self.task.inputs(split, rows), self.task.held_out_text(split, rows)
                decoder = self._decoder(group.max_length)
                decoded, surprise = devices.unsplit(decoder(*shared, *devices.split(batch)))
                held_out |= {} if surprise is None else dict(zip(rows, surprise, strict=True))
                found |= {row: Decoded(*own) for row, *own in zip(rows, *decoded, strict=True)}
        lists = [found[row] for row in range(len(found))]
        scores, outputs = self.task.score(split, [np.asarray(one.tokens[0]) for one in lists])
        if held_out:
            nats, tokens = np.array(list(held_out.values()), float).sum(0)
            scores["NLL"] = float(nats / tokens)
        if self.settings.n_best > 1:
            for row, decoded in enumerate(lists):
                entries = zip(*decoded, strict=True)
                n_best = [(self.task.text(t), float(p)) for t, mask, p in entries if mask.any()]
                outputs[row] = outputs[row]._replace(n_best=n_best)
        return scores, outputs

    def _batches(self, group: Group, shortest: int) -> Iterator[np.ndarray]:
        """Batches of one size, smaller for longer sentences. The last repeats its last row."""
        size = max(self.settings.batch_size * shortest // group.max_length, 1)
        size = min(size, max(1 << (len(group.rows) - 1).bit_length(), 16))
        size += -size % devices.count()
        for first in range(0, len(group.rows), size):
            yield group.rows[np.minimum(first + np.arange(size), len(group.rows) - 1)]

    def _run(
        self,
        max_length: int,
        members: list,
        temperature: float,
        rows: Array,
        inputs: PyTree,
        text: Sequences | None,
    ) -> tuple[Decoded, Array | None]:
        """`[rows, n_best]` sentences, and the nats and tokens of each row of `text`."""
        networks = [Network(self.task.model, parameters) for parameters in members]
        states = tuple(network.start(network.encode(inputs), max_length) for network in networks)

        def decoder(allow_unknown: bool) -> tuple[Step, PyTree, Policy]:
            policy = self.task.policy(temperature=temperature, allow_unknown=allow_unknown)
            if len(networks) == 1:
                return networks[0].step, states[0], policy
            return ensemble([network.step for network in networks], policy), states, policy

        decoded = self._decode(*decoder(self.settings.allow_unknown), rows, max_length)
        if text is None:
            return decoded, None
        nats = jax.lax.cond(
            text.mask.any(),
            lambda: -followed_log_probs(*decoder(allow_unknown=True), text),
            lambda: jnp.zeros(len(rows)),
        )
        return decoded, jnp.column_stack([nats, text.lengths])

    def _decode(
        self, step: Step, state: PyTree, policy: Policy, rows: Array, max_length: int
    ) -> Decoded:
        settings = self.settings
        if settings.method == "beam":
            decoded = beam_search(
                step,
                state,
                policy,
                max_length=max_length,
                beam_size=settings.beam_size,
                length_penalty=settings.length_penalty,
            )
            return take_rows(decoded, (slice(None), slice(settings.n_best)))
        decoded = sample(
            jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(self.seed), rows),
            step,
            state,
            policy,
            max_length=max_length,
            top_k=settings.top_k,
            top_p=settings.top_p,
            greedy=settings.method == "greedy",
            end=self.task.end,
        )
        return take_rows(decoded, (slice(None), None))
