"""Decoding any number of inputs, shared out among all hosts and devices; and scoring a split."""

import contextlib
import copy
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
_SMALL_SHARE, _SMALLEST = 8, 4  # A small batch is a full one over the first, or else the second.


class _Form(NamedTuple):
    """The settings that are compiled into a program."""

    method: str
    beam_size: int
    top_k: int
    n_best: int
    allow_unknown: bool


class _Dials(NamedTuple):
    """Those that are its arguments. One that would change nothing is None, and costs nothing."""

    temperature: Any
    length_penalty: Any
    top_p: Any
    repetition_penalty: Any


class Decoder:
    """One way of decoding. It compiles once for each shape, and shares that with its variants.

    `members` are one set of parameters or an ensemble, as `devices.replicate` gives them.
    """

    def __init__(self, pipeline: Pipeline, mode: Mode, settings: DecodeSettings) -> None:
        self.pipeline, self.settings = pipeline, settings
        self._compiled: Callable[[_Form, int], Callable] = cache(
            lambda *static: devices.parallel(mode.applied(partial(self._run, *static)))
        )
        self._compiled_nll = devices.parallel(mode.applied(self._nll))

    def variant(self, settings: DecodeSettings) -> "Decoder":
        other = copy.copy(self)
        other.settings = settings
        return other

    def __call__(
        self,
        members: Sequence[PyTree],
        prepared: Prepared,
        seed: int,
        temperature: float | None = None,
    ) -> list[Decoded]:
        """Each row's `[n_best]` sentences."""
        shared = *self._shared(members, temperature), devices.replicate(np.int32(seed))
        form = _Form._make(getattr(self.settings, name) for name in _Form._fields)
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
                    for rows in self._batches(stage):
                        local = rows[devices.local_share(len(rows))]
                        batch = devices.split((local, prepared.inputs(local)))
                        program = self._compiled(form, room)
                        decoded, ended = devices.unreplicate(program(*shared, *batch))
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
            for rows in self._batches(group):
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
        settings = self.settings
        dials = _Dials(
            np.float32(temperature or settings.temperature),
            np.float32(settings.length_penalty),
            *(
                None if x == 1 else np.float32(x)
                for x in (settings.top_p, settings.repetition_penalty)
            ),
        )
        return self.pipeline.base, list(members), devices.replicate(dials)

    def _with_length(self, group: LengthGroup) -> LengthGroup:
        wanted = min(self.settings.max_new_tokens, group.ceiling)
        return group._replace(max_length=wanted or group.max_length)

    def _rooms(self, group: LengthGroup) -> list[int]:
        """A batch is decoded until its longest row ends, so long rows get batches of their own.

        Rows that run out of room start again with four times as much. The sentences are the same.
        """
        most = group.max_length
        if group.fills_room or not self.pipeline.vocabulary.special.eos:
            return [most]
        rooms = (_FIRST_ROOM << 2 * stage for stage in itertools.count())
        return [*itertools.takewhile(lambda room: 2 * room <= most, rooms), most]

    def _batches(self, group: LengthGroup) -> Iterator[np.ndarray]:
        """Batches of one size, smaller for longer sentences. The last repeats its last row.

        Every size is compiled, so there are only two: a full one, and a small one for few rows. A
        small model's long batches are small already, and cost less than compiling another.
        """
        share = min(_USUAL_TOKENS / (group.width + group.max_length), 1)
        size = max(int(self.settings.batch_size * share), 1)
        if 2 * len(group.rows) <= size and (share == 1 or self.pipeline.fine_tuning):
            size = min(size, max(size // _SMALL_SHARE, _SMALLEST))
        size += -size % devices.count()
        for first in range(0, len(group.rows), size):
            yield group.rows[np.minimum(first + np.arange(size), len(group.rows) - 1)]

    def _run(
        self,
        form: _Form,
        max_length: int,
        base: PyTree,
        members: list,
        dials: _Dials,
        seed: Array,
        rows: Array,
        inputs: PyTree,
    ) -> tuple[Decoded, Array]:
        """The last result is true where more room would change nothing."""
        networks, is_beam = self._networks(base, members), form.method == "beam"
        beams = form.beam_size if is_beam else 1
        steps, states = zip(
            *(x.decoder(x.encode(inputs), max_length, beams=beams) for x in networks), strict=True
        )
        policy = networks[0].policy(temperature=dials.temperature, allow_unknown=form.allow_unknown)
        step, state = (ensemble(steps, policy), states) if members[1:] else (steps[0], states[0])
        if dials.repetition_penalty is not None:
            seen = jnp.zeros((len(rows), len(policy.allowed)), bool)
            if self.pipeline.fine_tuning and not self.pipeline.fine_tuning.model.has_encoder:
                seen = seen.at[jnp.arange(len(rows))[:, None], inputs.tokens].max(inputs.mask)
            step, state = with_repetition_penalty(
                step, state, seen, dials.repetition_penalty, on_log_probs=is_beam
            )
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), rows)
        bounds: dict[str, Any] = networks[0].bounds | {"max_length": max_length}
        if is_beam:
            bounds |= {"beam_size": beams, "length_penalty": dials.length_penalty}
            found = beam_search(step, state, policy, **bounds)
        else:
            bounds |= {"top_k": form.top_k, "top_p": 1.0 if dials.top_p is None else dials.top_p}
            bounds["drops_rows"] = max_length >= 2 * _FIRST_ROOM  # Else compiling takes longer.
            found = sample(keys, step, state, policy, greedy=form.method == "greedy", **bounds)
            found = take_rows(found, np.s_[:, None])
        ended = (~found.mask[..., -1] | is_any(found.tokens[..., -1], bounds["end"])).all(1)
        return gather_from_devices((take_rows(found, np.s_[:, : form.n_best]), ended))

    def _nll(
        self, base: PyTree, members: list, dials: _Dials, inputs: PyTree, text: Sequences
    ) -> Array:
        """`[rows, 2]`: each one's nats and tokens. An ensemble averages its members' chances."""
        networks = self._networks(base, members)
        policy = networks[0].policy(temperature=dials.temperature, allow_unknown=True)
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
    members = devices.replicate(list(members))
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
