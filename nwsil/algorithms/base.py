"""The records that pass between the stages of an update: roll out, reward, learn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nwsil.algorithms.settings import DiscriminatorTraining
from nwsil.arrays import Metrics, PyTree, Sequences, mean, take_rows
from nwsil.rewards.wasserstein_f import SentenceCuts
from nwsil.sampling.policy import Policy

if TYPE_CHECKING:  # `wsil_step` is part of the library, which loads no Flax.
    from nwsil.models.generator import Network

Example = Callable[[int], tuple[str, Sequence[str]]]
"""One of a batch's `ids` as people read it, with its references."""

Keywords = Callable[[int], dict[str, Any]]
"""For one of a batch's `ids`, what a user's reward on text gets besides the completion."""


class Batch(NamedTuple):
    """One device's examples of one step, on the leading axis.

    Attributes:
      ids: `[batch]`, each input's row in the replay buffer, or -1 in a row of padding.
      inputs: what the model encodes.
      references: `[batch, count, length]`, whole and with EOS. A word outside the vocabulary has
        a distinct id, past the model's last.
      target: `[batch, length]`, the reference to learn by likelihood, in the model's ids.
      bucket: `[batch]`, the number of the length bucket that the batch fits, if there are any.
      learnt: like the target's mask, but false on a chat's turns that are not the assistant's.
        None if every token bears a loss.
    """

    ids: Array | np.ndarray
    inputs: PyTree
    references: Sequences
    target: Sequences
    bucket: Array | np.ndarray | None = None
    learnt: Array | np.ndarray | None = None

    @property
    def loss_mask(self) -> Array:
        return jnp.asarray(self.target.mask if self.learnt is None else self.learnt)

    @property
    def present(self) -> Array:
        """`[batch]`, false on rows that only pad the batch, which have no target or reference."""
        return jnp.asarray(self.ids) >= 0


class Groups(NamedTuple):
    """Each input's sentences, or numbers about them, by where the sentences came from.

    Every group is a pytree of `[batch, count, ...]` arrays with a count of its own, or None.

    Attributes:
      stored: read from the replay buffer.
      samples: drawn from the policy.
      beams: found by beam search.
      greedy: the greedy decode.
      weakest: a pool's entries that the samples may replace.
    """

    stored: Any = None
    samples: Any = None
    beams: Any = None
    greedy: Any = None
    weakest: Any = None

    def joined(self) -> PyTree:
        """All groups side by side, for work that takes them together."""
        present = (group for group in self if group is not None)
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves, 1), *present)

    def split(self, joined: PyTree) -> Groups:
        """Any `[batch, count, ...]` result about `self.joined()`, back in its groups."""
        parts, first = {}, 0
        for name, group in self._asdict().items():
            if group is not None:
                last = first + jax.tree.leaves(group)[0].shape[1]
                parts[name], first = take_rows(joined, np.s_[:, first:last]), last
        return Groups(**parts)


class Rollouts(NamedTuple):
    """What the first stage of an update wrote, or read from a replay buffer.

    Attributes:
      sentences: groups of `[batch, count, length]` tokens and masks.
      log_probs: `[batch, samples, length]`, of each token of the samples, under the policy that
        drew it. Padding and forced tokens have 0.
      forced: `[batch, 1, length]`, true on tokens that were given and not drawn; or None.
    """

    sentences: Groups
    log_probs: Array | None = None
    forced: Array | None = None

    @property
    def samples(self) -> Sequences:
        return self.sentences.samples


class Words(NamedTuple):
    """Rollouts and their batch in word ids, for a model whose tokens are not words.

    Attributes:
      sentences: the groups of `Rollouts`.
      references: `[batch, count, length]`.
      source: `[batch, 1, length]`, if a reward reads it.
      vectors: `[batch, slots, dim]`, of each input's words that the training text lacks.
    """

    sentences: Groups
    references: Sequences
    source: Sequences | None
    vectors: Array | np.ndarray


class TextScores(NamedTuple):
    """What users' functions gave. NaN says that one did not apply, or in `total` that none did.

    Attributes:
      total: groups of `[batch, count]` weighted sums.
      each: for the log, every function's `[batch, samples]`.
    """

    total: Groups
    each: dict[str, Array]

    @property
    def metrics(self) -> Metrics:
        values = {"text_reward": self.total.samples} | (self.each if len(self.each) > 1 else {})
        return {name: mean(jnp.nan_to_num(x), ~jnp.isnan(x)) for name, x in values.items()}


class Text(NamedTuple):
    """What the host found in the text of some rollouts. A part that no reward needs is None.

    Attributes:
      words: for the built-in rewards.
      scores: of the user's functions.
      cuts: for Wasserstein-F, of the rollouts against their references.
      stored_cuts: likewise, of the samples against the stored sentences.
    """

    words: Words | None = None
    scores: TextScores | None = None
    cuts: SentenceCuts | None = None
    stored_cuts: SentenceCuts | None = None


class Given(NamedTuple):
    """What every stage of an update is given, on one device.

    Attributes:
      network: the model that trains.
      tables: the algorithm's arrays that never change.
      state: the algorithm's, such as a replay buffer.
      batch: the examples.
      keys: `[batch]` random keys, so that no result depends on the number of devices.
      encoded: the batch's inputs, encoded. None in a likelihood phase, which uses dropout.
      reference: the frozen policy that the phase started from, if the algorithm asks for it.
      text: what `Algorithm.read_text` returned, once there are rollouts.
    """

    network: Network
    tables: PyTree
    state: PyTree
    batch: Batch
    keys: Array
    encoded: PyTree = None
    reference: Network | None = None
    text: Text = Text()


class Weighted(NamedTuple):
    """Sentences with a weight on the log-probability of each, or of each token.

    Attributes:
      sentences: `[batch, count, length]`, the samples first.
      weights: `[batch, count]` or `[batch, count, length]`.
      most: how many of an input's sentences can have a weight at once, if that is not all.
    """

    sentences: Sequences
    weights: Array
    most: int | None = None


class Lesson(NamedTuple):
    """What the second stage of an update tells the third to learn.

    Attributes:
      rollouts: the first stage's.
      policy: the distribution that was sampled, and is to be differentiated.
      weighted: the loss is `-sum weight * log p` of these.
      metrics: for the log.
      experience: for `Algorithm.update`, with examples on the leading axis.
      extra: anything else that the algorithm's own loss reads.
    """

    rollouts: Rollouts
    policy: Policy
    weighted: Weighted
    metrics: Metrics
    experience: PyTree = None
    extra: PyTree = None


class Aux(NamedTuple):
    """What comes with one device's summed loss.

    Attributes:
      divisor: this device's share of the count that divides the loss: of tokens for a likelihood,
        and of samples for a policy gradient.
      metrics: for the log.
    """

    divisor: ArrayLike
    metrics: Metrics


class Discriminator(NamedTuple):
    """How the model's second network learns. Neither network's loss trains the other.

    Attributes:
      loss: `(network, batch, rollouts, keys) -> (loss, aux)`. `rollouts` are those of the
        generator's update, or None if it drew none.
      settings: of its optimiser.
    """

    loss: Callable[[Network, Batch, Rollouts | None, Array], tuple[Array, Aux]]
    settings: DiscriminatorTraining


class Algorithm(NamedTuple):
    """A training method, as pure functions. A likelihood needs only `loss`.

        rollouts = roll_out(given)
        lesson = reward(given, rollouts)
        gradient = grad(loss)(given, lesson)

    Attributes:
      loss: `(given, lesson) -> (loss, aux)`, summed over this device's examples. Nothing else is
        differentiated. `lesson` is None without `reward`.
      roll_out: `given -> rollouts`.
      reward: `(given, rollouts) -> lesson`: the rewards, and the weights that the method makes
        of them.
      read_text: `(rollouts, batch) -> text`, plain Python on NumPy arrays. With it, a step is two
        programs, and the loop calls this between them.
      choose_inputs: `given -> inputs`, for a method that replays inputs in place of the batch's.
      needs_reference: whether `given` must have the policy that the phase started from.
      init: `(parameters, inputs) -> state`, from the phase's first parameters and the number of
        distinct inputs in its data.
      update: `(state, experience, parameters) -> state`, from all devices' experience and the new
        parameters.
      tables: arrays that never change, such as word vectors. They are an argument of the step, so
        that they are not compiled into it.
      discriminator: None unless a second network learns too.
      replay_sample: `(state, example)` to a sample of the replay buffer as text, on the host.
      warnings: from the means of a line of the log to what is going wrong, by name.
    """

    loss: Callable[[Given, Any], tuple[Array, Aux]]
    roll_out: Callable[[Given], Rollouts] | None = None
    reward: Callable[[Given, Rollouts], Lesson] | None = None
    read_text: Callable[[Rollouts, Batch], Text] | None = None
    choose_inputs: Callable[[Given], PyTree] = lambda given: given.batch.inputs
    needs_reference: bool = False
    init: Callable[[PyTree, int], PyTree] = lambda parameters, inputs: None
    update: Callable[[PyTree, PyTree, PyTree], PyTree] = lambda state, experience, parameters: state
    tables: PyTree = None
    discriminator: Discriminator | None = None
    replay_sample: Callable[[PyTree, Example], dict[str, Any] | None] = lambda state, example: None
    warnings: Callable[[Mapping[str, float]], dict[str, str]] = lambda means: {}
