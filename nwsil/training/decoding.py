"""Decoding any number of inputs, shared out among all hosts and devices; and scoring a split."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil import devices
from nwsil.arrays import PyTree, Sequences, is_any, take_rows
from nwsil.device_axis import gather_from_devices
from nwsil.runs.results import Output
from nwsil.sampling.beam import beam_search
from nwsil.sampling.ensemble import ensemble
from nwsil.sampling.policy import Decoded, Policy, Step
from nwsil.sampling.prefixes import followed_log_probs
from nwsil.sampling.rollout import sample
from nwsil.training.compilation import Mode
from nwsil.training.pipeline import LengthGroup, Pipeline, Prepared
from nwsil.training.settings import DecodeSettings
from nwsil.training.task import HeldOutData

_FIRST_ROOM = 64
_USUAL_TOKENS = 256  # Of a source and its output, for which `decode.batch_size` holds.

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
        for group in prepared.groups:
            waiting = group.rows.tolist()
            for room in self._rooms(group, held_out):
                stage, waiting = group._replace(rows=np.array(waiting), max_length=room), []
                for rows in self._batches(stage, prepared.groups[0].max_length):
                    local = rows[devices.local_share(len(rows))]
                    batch = devices.split((local, prepared.inputs(local), held_out(local)))
                    results, ended = devices.unreplicate(self._compiled(room)(*shared, *batch))
                    # By row, so that one which pads a batch still counts once.
                    found |= {row: take_rows(results, place) for place, row in enumerate(rows)}
                    waiting += dict.fromkeys(rows[~ended].tolist())
        return [found[row] for row in range(len(found))]

    def texts(self, decoded: Decoded) -> list[tuple[str, float]]:
        """One row's sentences as text, with their log-probabilities."""
        entries = zip(*decoded, strict=True)
        return [(self.pipeline.text(t[mask]), float(p)) for t, mask, p in entries if mask.any()]

    def unfinished(self, decoded: Iterable[Decoded]) -> int:
        """How many rows' best sentences ran out of room."""
        eos = self.pipeline.vocabulary.special.eos
        return sum(not np.isin(x.tokens[0][x.mask[0]], eos).any() for x in decoded) if eos else 0

    def _rooms(self, group: LengthGroup, held_out: HeldOut) -> list[int]:
        """A step costs as much as its room, so long text gets more only as it needs it.

        Rows that run out of room start again with twice as much. The sentences are the same.
        """
        most = group.max_length
        if not self.pipeline.vocabulary.special.eos or held_out(group.rows[:1]) is not None:
            return [most]
        rooms = (_FIRST_ROOM << doublings for doublings in itertools.count())
        return [*itertools.takewhile(lambda room: 2 * room <= most, rooms), most]

    def _batches(self, group: LengthGroup, shortest: int) -> Iterator[np.ndarray]:
        """Batches of one size, smaller for longer sentences. The last repeats its last row."""
        share = min(
            shortest / group.max_length, _USUAL_TOKENS / (group.width + group.max_length), 1
        )
        size = max(int(self.settings.batch_size * share), 1)
        fewest = (
            16 if group.max_length <= _FIRST_ROOM else 1
        )  # Short rows cost less than compiling.
        size = min(size, max(1 << (len(group.rows) - 1).bit_length(), fewest))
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
    ) -> tuple[tuple[Decoded, Array | None], Array]:
        """The last result is true where more room would change nothing."""
        networks = [self.pipeline.network(parameters, base).gathered() for parameters in members]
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
        else:
            bounds |= {"top_k": settings.top_k, "top_p": settings.top_p}
            found = sample(keys, step, state, policy, greedy=settings.method == "greedy", **bounds)
            found = take_rows(found, np.s_[:, None])
        decoded = take_rows(found, np.s_[:, : settings.n_best])
        ended = (~found.mask[..., -1] | is_any(found.tokens[..., -1], bounds["end"])).all(1)
        if text is None:
            return gather_from_devices(((decoded, None), ended))
        nats = jax.lax.cond(
            text.mask.any(),
            lambda: -followed_log_probs(*decoder(allow_unknown=True), text, start=bounds["start"]),
            lambda: jnp.zeros(len(rows)),
        )
        return gather_from_devices(((decoded, jnp.column_stack([nats, text.lengths])), ended))


class Evaluation(NamedTuple):
    """A split's scores and outputs, the outputs' ids, and how many ran out of room."""

    scores: dict[str, float]
    outputs: list[Output]
    tokens: list[np.ndarray]
    unfinished: int


def evaluate(
    task: HeldOutData,
    decoder: Decoder,
    seed: int,
    members: Sequence[PyTree],
    split: str,
    temperature: float | None = None,
) -> Evaluation:
    """For one set of parameters or an ensemble of several."""
    held_out = partial(task.held_out_text, split)
    found = decoder(members, task.split(split), seed, temperature, held_out)
    ids: list[Any] = [one.tokens[0][one.mask[0]] for one, _ in found]
    scores, outputs = task.score(split, ids)
    if found[0][1] is not None:
        nats, tokens = np.array([nll for _, nll in found], float).sum(0)
        scores["NLL"] = float(nats / tokens)
    if decoder.settings.n_best > 1:
        for row, (decoded, _) in enumerate(found):
            outputs[row] = outputs[row]._replace(n_best=decoder.texts(decoded))
    return Evaluation(scores, outputs, ids, decoder.unfinished(one for one, _ in found))
