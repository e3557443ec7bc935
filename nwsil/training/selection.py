"""How a phase chooses its best parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from nwsil import devices
from nwsil.algorithms.reward_tables import RewardSettings, compiled_reward
from nwsil.algorithms.settings import PhaseSettings
from nwsil.algorithms.text_function import TextFunctions, with_completion
from nwsil.arrays import PyTree
from nwsil.data.batches import Ragged
from nwsil.data.io.digests import content_digest
from nwsil.data.io.files import digest_of
from nwsil.evaluation.scales import OWN_REWARD
from nwsil.schema import recorded
from nwsil.training.compilation import Mode
from nwsil.training.decoding import Decoder, Evaluation, evaluate
from nwsil.training.settings import DecodeSettings, RunSettings
from nwsil.training.task import Task

ENOUGH_INPUTS = 100


class Selection(NamedTuple):
    """What `train_phase` asks of validation.

    Attributes:
      validate: from parameters to their scores and outputs on the validation split.
      metric: the one that chooses.
      criterion: a digest of that metric and the decoding. Scores are comparable while it lasts.
      judges_start: whether the phase's first parameters may be its best.
    """

    validate: Callable[[PyTree], Evaluation]
    metric: str
    criterion: str
    judges_start: bool


class Evaluator:
    """Decodes a split once for equal parameters, as a phase's best are the next one's start."""

    def __init__(self, task: Task, run: RunSettings) -> None:
        self._task, self._seed = task, run.seed
        self._decoder = Decoder(task.pipeline, Mode.of(run.layout, run.precision), run.decode)
        self._known: dict[tuple, Evaluation] = {}

    def __call__(
        self,
        decode: DecodeSettings,
        members: Sequence[PyTree],
        split: str,
        temperature: float | None = None,
    ) -> Evaluation:
        weights = _digest(members)
        if (key := (decode, weights, split, temperature)) not in self._known:
            arguments = self._decoder.variant(decode), self._seed, members, split, temperature
            self._known[key] = evaluate(self._task, *arguments)
        return self._known[key]

    def of_phase(
        self, phase: PhaseSettings, decode: DecodeSettings, others: Sequence[PyTree] = ()
    ) -> Callable[[PyTree, str], Evaluation]:
        """With the mean of the user's own rewards among the scores, if the phase has any."""

        def evaluated(parameters: PyTree, split: str) -> Evaluation:
            found = self(decode, [parameters, *others], split)
            if not has_own_reward(phase):
                return found
            own = {OWN_REWARD: _own_reward(self._task, phase, found, split)}
            return found._replace(scores=found.scores | own)

        return evaluated

    def selection(
        self, phase: PhaseSettings, decode: DecodeSettings, is_trained: bool
    ) -> Selection:
        """`is_trained` is false if the phase starts from random parameters, which are no rival."""
        is_old, keeps_last = self._task.past.is_version_1, phase.select_by == "last"
        usual = OWN_REWARD if has_own_reward(phase) and not is_old else self._task.main_metric
        metric = usual if keeps_last else phase.select_by or usual
        criterion = (
            "" if is_old else digest_of([metric, recorded(replace(decode, batch_size=1))])[:16]
        )
        evaluated = self.of_phase(phase, decode)
        judges_start = is_trained and not (keeps_last or is_old)
        return Selection(lambda x: evaluated(x, "val"), metric, criterion, judges_start)


def _digest(parameters: PyTree) -> bytes:
    """Of all hosts' parts, so that all agree on whether they have seen these parameters."""
    own = digest_of([content_digest(leaf) for leaf in devices.on_host(parameters)])
    return devices.of_every_host(np.frombuffer(bytes.fromhex(own), np.int32)).tobytes()


def has_own_reward(phase: PhaseSettings) -> bool:
    reward = getattr(phase, "reward", None)
    return bool(getattr(reward, "text_function", "") or getattr(reward, "function", ""))


def _own_reward(task: Task, phase: PhaseSettings, found: Evaluation, split: str) -> float:
    settings, total = getattr(phase, "reward"), 0.0  # noqa: B009
    if settings.text_function:
        each = zip(
            task.reward_columns(split, found.outputs), found.outputs, found.tokens, strict=True
        )
        rewards, _ = TextFunctions(settings)(
            [with_completion(x, y.text, ids) for x, y, ids in each]
        )
        applies = ~np.isnan(rewards)
        total += float(rewards[applies].sum() / max(applies.sum(), 1))
    if isinstance(settings, RewardSettings) and settings.function:
        groups, outputs = (
            task.reference_ids(split)[: len(found.tokens)],
            Ragged.of([ids.tolist() for ids in found.tokens]),
        )
        inputs, references = np.arange(len(groups)), Ragged.of([x for one in groups for x in one])
        places, present = Ragged.ranges(list(map(len, groups))).padded(
            inputs, max(map(len, groups))
        )
        tokens, mask = outputs.padded(inputs, length := outputs.lengths.max())
        truths, truths_mask = references.padded(places, references.lengths.max(), present)
        reward = compiled_reward(settings.function, task.pipeline.vocabulary.words, length)
        total += settings.own * float(jax.vmap(reward)(tokens, truths, mask, truths_mask).mean())
    return total
