"""Decoding any number of inputs, shared out among all hosts and devices."""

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
from nwsil.training.compilation import products_in
from nwsil.training.network import Network
from nwsil.training.settings import DecodeSettings
from nwsil.training.task import Group, Writer

Inputs = Callable[[np.ndarray], tuple[PyTree, Sequences | None]]
"""For some rows: what the model encodes, and any sentences whose likelihood is wanted."""


class Decoder:
    """One way of decoding, compiled once for each length."""

    def __init__(self, writer: Writer, precision: str, settings: DecodeSettings) -> None:
        self.writer, self.settings, self._precision = writer, settings, precision
        self._compiled: Callable[[int], Callable] = cache(
            lambda max_length: devices.parallel(partial(self._run, max_length))
        )

    def __call__(
        self,
        members: Sequence[PyTree],
        groups: Sequence[Group],
        inputs: Inputs,
        seed: int,
        temperature: float | None = None,
    ) -> list[tuple[Decoded, np.ndarray | None]]:
        """For each row, its `[n_best]` sentences, and the nats and tokens of its given one.

        `members` are one set of parameters, or an ensemble of several.
        """
        temperature = temperature or self.settings.temperature
        shared = devices.replicate((list(members), np.float32(temperature), np.int32(seed)))
        found: dict[int, tuple[Decoded, np.ndarray | None]] = {}
        for group in groups:
            for rows in self._batches(group, groups[0].max_length):
                own = rows[devices.own_share(len(rows))]
                batch, decode = devices.split((own, *inputs(own))), self._compiled(group.max_length)
                with products_in(self._precision):
                    results = devices.unreplicate(decode(*shared, *batch))
                # By row, so that one which pads a batch still counts once.
                found |= {row: take_rows(results, place) for place, row in enumerate(rows)}
        return [found[row] for row in range(len(found))]

    def texts(self, decoded: Decoded) -> list[tuple[str, float]]:
        """One row's sentences as text, with their log-probabilities."""
        entries = zip(*decoded, strict=True)
        return [(self.writer.text(t), float(p)) for t, mask, p in entries if mask.any()]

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
        seed: Array,
        rows: Array,
        inputs: PyTree,
        text: Sequences | None,
    ) -> tuple[Decoded, Array | None]:
        networks = [Network(self.writer.model, parameters) for parameters in members]
        states = tuple(network.start(network.encode(inputs), max_length) for network in networks)

        def decoder(allow_unknown: bool) -> tuple[Step, PyTree, Policy]:
            policy = self.writer.policy(temperature=temperature, allow_unknown=allow_unknown)
            if len(networks) == 1:
                return networks[0].step, states[0], policy
            return ensemble([network.step for network in networks], policy), states, policy

        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), rows)
        decoded = self._decode(*decoder(self.settings.allow_unknown), keys, max_length)
        if text is None:
            return devices.gather(decoded), None
        nats = jax.lax.cond(
            text.mask.any(),
            lambda: -followed_log_probs(*decoder(allow_unknown=True), text),
            lambda: jnp.zeros(len(rows)),
        )
        return devices.gather((decoded, jnp.column_stack([nats, text.lengths])))

    def _decode(
        self, step: Step, state: PyTree, policy: Policy, keys: Array, max_length: int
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
            keys,
            step,
            state,
            policy,
            max_length=max_length,
            top_k=settings.top_k,
            top_p=settings.top_p,
            greedy=settings.method == "greedy",
            end=self.writer.end,
        )
        return take_rows(decoded, (slice(None), None))
