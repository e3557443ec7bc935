"""Decoding any number of inputs, shared out among all hosts and devices; and scoring a split."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import gather_from_devices
from nwsil.arrays import PyTree, Sequences, take_rows
from nwsil.runs.results import Output
from nwsil.sampling.beam import beam_search
from nwsil.sampling.ensemble import ensemble
from nwsil.sampling.policy import Decoded, Policy, Step
from nwsil.sampling.prefixes import followed_log_probs
from nwsil.sampling.rollout import sample
from nwsil.training import devices
from nwsil.training.compilation import Mode
from nwsil.training.settings import DecodeSettings
from nwsil.training.task import LengthGroup, Pipeline, Prepared, Task

HeldOut = Callable[[np.ndarray], Sequences | None]
"""For some rows, any sentences whose likelihood is wanted."""


class Decoder:
    """One way of decoding, compiled once for each length."""

    def __init__(self, pipeline: Pipeline, mode: Mode, settings: DecodeSettings) -> None:
        self.pipeline, self.settings = pipeline, settings
        self._compiled: Callable[[int], Callable] = cache(
            lambda max_length: devices.parallel(mode.applied(partial(self._run, max_length)))
        )

    def __call__(
        self,
        members: Sequence[PyTree],
        prepared: Prepared,
        seed: int,
        temperature: float | None = None,
        held_out: HeldOut = lambda rows: None,
    ) -> list[tuple[Decoded, np.ndarray | None]]:
        """For each row, its `[n_best]` sentences, and the NLL and length of its `held_out` one.

        `members` are one set of parameters, or an ensemble of several.
        """
        temperature = temperature or self.settings.temperature
        shared = devices.replicate((list(members), np.float32(temperature), np.int32(seed)))
        shared = self.pipeline.base, *shared
        found: dict[int, tuple[Decoded, np.ndarray | None]] = {}
        for group in (groups := prepared.groups):
            for rows in self._batches(group, groups[0].max_length):
                local = rows[devices.local_share(len(rows))]
                batch = devices.split((local, prepared.inputs(local), held_out(local)))
                results = devices.unreplicate(self._compiled(group.max_length)(*shared, *batch))
                # By row, so that one which pads a batch still counts once.
                found |= {row: take_rows(results, place) for place, row in enumerate(rows)}
        return [found[row] for row in range(len(found))]

    def texts(self, decoded: Decoded) -> list[tuple[str, float]]:
        """One row's sentences as text, with their log-probabilities."""
        entries = zip(*decoded, strict=True)
        return [(self.pipeline.text(t[mask]), float(p)) for t, mask, p in entries if mask.any()]

    def _batches(self, group: LengthGroup, shortest: int) -> Iterator[np.ndarray]:
        """Batches of one size, smaller for longer sentences. The last repeats its last row."""
        size = max(self.settings.batch_size * shortest // group.max_length, 1)
        size = min(size, max(1 << (len(group.rows) - 1).bit_length(), 16))
        size += -size % devices.count()
        for first in range(0, len(group.rows), size):
            yield group.rows[np.minimum(first + np.arange(size), len(group.rows) - 1)]

    def _run(
        self,
        max_length: int,
        base: PyTree,
        members: list,
        temperature: float,
        seed: Array,
        rows: Array,
        inputs: PyTree,
        text: Sequences | None,
    ) -> tuple[Decoded, Array | None]:
        networks = [self.pipeline.network(parameters, base) for parameters in members]
        steps, states = zip(
            *(x.decoder(x.encode(inputs), max_length) for x in networks), strict=True
        )

        def decoder(allow_unknown: bool) -> tuple[Step, PyTree, Policy]:
            policy = networks[0].policy(temperature=temperature, allow_unknown=allow_unknown)
            if len(networks) == 1:
                return steps[0], states[0], policy
            return ensemble(steps, policy), states, policy

        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), rows)
        bounds: dict[str, Any] = networks[0].bounds | {"max_length": max_length}
        step, state, policy = decoder((settings := self.settings).allow_unknown)
        if settings.method == "beam":
            bounds |= {"beam_size": settings.beam_size, "length_penalty": settings.length_penalty}
            found = beam_search(step, state, policy, **bounds)
            decoded = take_rows(found, np.s_[:, : settings.n_best])
        else:
            bounds |= {"top_k": settings.top_k, "top_p": settings.top_p}
            found = sample(keys, step, state, policy, greedy=settings.method == "greedy", **bounds)
            decoded = take_rows(found, np.s_[:, None])
        if text is None:
            return gather_from_devices(decoded), None
        nats = jax.lax.cond(
            text.mask.any(),
            lambda: -followed_log_probs(*decoder(allow_unknown=True), text, start=bounds["start"]),
            lambda: jnp.zeros(len(rows)),
        )
        return gather_from_devices((decoded, jnp.column_stack([nats, text.lengths])))


def evaluate(
    task: Task,
    decoder: Decoder,
    seed: int,
    members: Sequence[PyTree],
    split: str,
    temperature: float | None = None,
) -> tuple[dict[str, float], list[Output]]:
    """A split's scores and outputs, for one set of parameters or an ensemble of several."""
    held_out = partial(task.held_out_text, split)
    found = decoder(members, task.split(split), seed, temperature, held_out)
    scores, outputs = task.score(split, [one.tokens[0][one.mask[0]] for one, _ in found])  # type: ignore[misc]
    if found[0][1] is not None:
        nats, tokens = np.array([nll for _, nll in found], float).sum(0)
        scores["NLL"] = float(nats / tokens)
    if decoder.settings.n_best > 1:
        for row, (decoded, _) in enumerate(found):
            outputs[row] = outputs[row]._replace(n_best=decoder.texts(decoded))
    return scores, outputs
