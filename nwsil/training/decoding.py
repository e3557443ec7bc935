"""Decoding any number of inputs, shared out among all hosts and devices; and scoring a split."""

import contextlib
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
from nwsil.models.generator import Network
from nwsil.progress import ProgressBar
from nwsil.runs import hosts
from nwsil.runs.results import Output
from nwsil.sampling.beam import beam_search
from nwsil.sampling.ensemble import ensemble
from nwsil.sampling.policy import Decoded
from nwsil.sampling.repetition import with_repetition_penalty
from nwsil.sampling.rollout import sample
from nwsil.training.compilation import Mode
from nwsil.training.pipeline import LengthGroup, Pipeline, Prepared
from nwsil.training.settings import DecodeSettings
from nwsil.training.task import HeldOutData

_FIRST_ROOM = 64
_USUAL_TOKENS = 256  # Of a source and its output, for which `decode.batch_size` holds.


class Decoder:
    """One way of decoding, compiled once for each length."""

    def __init__(self, pipeline: Pipeline, mode: Mode, settings: DecodeSettings) -> None:
        self.pipeline, self.settings = pipeline, settings
        self._compiled: Callable[[int], Callable] = cache(
            lambda max_length: devices.parallel(mode.applied(partial(self._run, max_length)))
        )
        self._compiled_nll = devices.parallel(mode.applied(self._nll))

    def __call__(
        self,
        members: Sequence[PyTree],
        prepared: Prepared,
        seed: int,
        temperature: float | None = None,
    ) -> list[Decoded]:
        """Each row's `[n_best]` sentences. `members` are one set of parameters, or an ensemble."""
        shared = *self._shared(members, temperature), devices.replicate(np.int32(seed))
        groups = list(map(self._with_length, prepared.groups))
        found: dict[int, Decoded] = {}
        total = sum(len(group.rows) for group in groups)
        with contextlib.closing(
            ProgressBar("Decoding", total, "output", shown=hosts.is_first())
        ) as bar:
            for group in groups:
                waiting = group.rows.tolist()
                for room in self._rooms(group):
                    stage, waiting = group._replace(rows=np.array(waiting), max_length=room), []
                    for rows in self._batches(stage, groups[0].max_length):
                        local = rows[devices.local_share(len(rows))]
                        batch = devices.split((local, prepared.inputs(local)))
                        decoded, ended = devices.unreplicate(self._compiled(room)(*shared, *batch))
                        # By row, so that one which pads a batch still counts once.
                        found |= {row: take_rows(decoded, place) for place, row in enumerate(rows)}
                        waiting += dict.fromkeys(rows[~ended].tolist())
                        bar.advance(len(set(rows[ended | (room == group.max_length)])))
        return [found[row] for row in range(total)]

    def nll(
        self,
        members: Sequence[PyTree],
        prepared: Prepared,
        texts: Callable[[np.ndarray], Sequences],
        temperature: float | None = None,
    ) -> float | None:
        """In nats for each token of the rows' `texts`, or None if all of those are absent."""
        shared = self._shared(members, temperature)
        found: dict[int, np.ndarray] = {}
        for group in prepared.groups:
            for rows in self._batches(group, prepared.groups[0].max_length):
                if texts(rows).mask.any():
                    local = rows[devices.local_share(len(rows))]
                    batch = devices.split((prepared.inputs(local), texts(local)))
                    sums = devices.unreplicate(self._compiled_nll(*shared, *batch))
                    found |= zip(rows.tolist(), sums.astype(float), strict=True)
        if not found:
            return None
        nats, tokens = sum(found.values(), np.zeros(2))
        return float(nats / tokens)

    def texts(self, decoded: Decoded) -> list[tuple[str, float]]:
        """One row's sentences as text, with their log-probabilities."""
        entries = zip(*decoded, strict=True)
        return [(self.pipeline.text(t[mask]), float(p)) for t, mask, p in entries if mask.any()]

    def unfinished(self, decoded: Iterable[Decoded]) -> int:
        """How many rows' best sentences ran out of room."""
        eos = self.pipeline.vocabulary.special.eos
        return sum(not np.isin(x.tokens[0][x.mask[0]], eos).any() for x in decoded) if eos else 0

    def _shared(self, members: Sequence[PyTree], temperature: float | None) -> tuple:
        heat = np.float32(temperature or self.settings.temperature)
        return self.pipeline.base, *devices.replicate((list(members), heat))

    def _with_length(self, group: LengthGroup) -> LengthGroup:
        wanted = min(self.settings.max_new_tokens, group.ceiling)
        return group._replace(max_length=wanted or group.max_length)

    def _rooms(self, group: LengthGroup) -> list[int]:
        """A batch is decoded until its longest row ends, so long rows get batches of their own.

        Rows that run out of room start again with four times as much. The sentences are the same.
        """
        most = group.max_length
        if not self.pipeline.vocabulary.special.eos:
            return [most]
        rooms = (_FIRST_ROOM << 2 * stage for stage in itertools.count())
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
    ) -> tuple[Decoded, Array]:
        """The last result is true where more room would change nothing."""
        settings, networks = self.settings, self._networks(base, members)
        is_beam = settings.method == "beam"
        beams = settings.beam_size if is_beam else 1
        steps, states = zip(
            *(x.decoder(x.encode(inputs), max_length, beams=beams) for x in networks), strict=True
        )
        policy = networks[0].policy(temperature=temperature, allow_unknown=settings.allow_unknown)
        step, state = (ensemble(steps, policy), states) if members[1:] else (steps[0], states[0])
        if settings.repetition_penalty != 1:
            seen = jnp.zeros((len(rows), len(policy.allowed)), bool)
            if self.pipeline.fine_tuning and not self.pipeline.fine_tuning.model.has_encoder:
                seen = seen.at[jnp.arange(len(rows))[:, None], inputs.tokens].max(inputs.mask)
            step, state = with_repetition_penalty(
                step, state, seen, settings.repetition_penalty, on_log_probs=is_beam
            )
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), rows)
        bounds: dict[str, Any] = networks[0].bounds | {"max_length": max_length}
        if is_beam:
            bounds |= {"beam_size": settings.beam_size, "length_penalty": settings.length_penalty}
            found = beam_search(step, state, policy, **bounds)
        else:
            bounds |= {"top_k": settings.top_k, "top_p": settings.top_p}
            found = sample(keys, step, state, policy, greedy=settings.method == "greedy", **bounds)
            found = take_rows(found, np.s_[:, None])
        ended = (~found.mask[..., -1] | is_any(found.tokens[..., -1], bounds["end"])).all(1)
        return gather_from_devices((take_rows(found, np.s_[:, : settings.n_best]), ended))

    def _nll(
        self, base: PyTree, members: list, temperature: float, inputs: PyTree, text: Sequences
    ) -> Array:
        """`[rows, 2]`: each one's nats and tokens. An ensemble averages its members' chances."""
        networks = self._networks(base, members)
        policy = networks[0].policy(temperature=temperature, allow_unknown=True)
        sentences = take_rows(text, np.s_[:, None])
        each = jnp.stack([x.token_log_probs(x.encode(inputs), sentences, policy) for x in networks])
        log_probs = jax.nn.logsumexp(each[:, :, 0], 0, b=1 / len(networks))
        nats = -jnp.where(text.mask, log_probs, 0).sum(1)
        return gather_from_devices(jnp.column_stack([nats, text.lengths]))

    def _networks(self, base: PyTree, members: list) -> list[Network]:
        return [self.pipeline.network(parameters, base).gathered() for parameters in members]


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
    found = decoder(members, task.split(split), seed, temperature)
    ids: list[Any] = [one.tokens[0][one.mask[0]] for one in found]
    scores, outputs = task.score(split, ids)
    texts = partial(task.held_out_text, split)
    if (nll := decoder.nll(members, task.held_out_inputs(split), texts, temperature)) is not None:
        scores["NLL"] = nll
    if decoder.settings.n_best > 1:
        for row, decoded in enumerate(found):
            outputs[row] = outputs[row]._replace(n_best=decoder.texts(decoded))
    return Evaluation(scores, outputs, ids, decoder.unfinished(found))
