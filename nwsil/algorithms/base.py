"""What the compiled step and an algorithm say to each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nwsil.algorithms.settings import DiscriminatorTraining
from nwsil.arrays import Metrics, PyTree, Sequences, take_rows
from nwsil.sampling.policy import Decoded, Policy

if TYPE_CHECKING:  # `wsil_step` is part of the library, which loads no Flax.
    from nwsil.models.generator import Network

DEVICE_AXIS = "devices"

Example = Callable[[int], tuple[str, Sequence[str]]]
"""One of a batch's `ids` as people read it, with its references."""


class Batch(NamedTuple):
    """One device's examples of one step, on the leading axis.

    Attributes:
      ids: `[batch]`, each input's row in the replay buffer.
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


class Rollout(NamedTuple):
    """What an RL update sampled.

    Attributes:
      inputs: what the model encoded. Usually the batch's.
      policy: the distribution that was sampled.
      samples: `[batch, samples, length]`.
      forced: true on tokens that were given and not drawn. It broadcasts to the samples' mask.
    """

    inputs: PyTree
    policy: Policy
    samples: Decoded
    forced: ArrayLike = False


class Weighted(NamedTuple):
    """`[batch, count, length]` sentences, with a weight on the log p of each, or of each token."""

    sentences: Sequences
    weights: Array


class Aux(NamedTuple):
    """What comes with one device's summed loss.

    Attributes:
      divisor: this device's share of the count that divides the loss: of tokens for a likelihood,
        and of samples for a policy gradient.
      metrics: for the log.
      experience: for `Algorithm.update`, with examples on the leading axis.
      rollout: None unless the loss sampled.
    """

    divisor: ArrayLike
    metrics: Metrics
    experience: PyTree = None
    rollout: Rollout | None = None


class Discriminator(NamedTuple):
    """How the model's second network learns. Neither network's loss trains the other.

    Attributes:
      loss: `(network, batch, samples, keys) -> (loss, aux)`, as `Algorithm.loss`. `samples` are
        those of the generator's update, or None if it drew none.
      settings: of its optimiser.
    """

    loss: Callable[[Network, Batch, Decoded | None, Array], tuple[Array, Aux]]
    settings: DiscriminatorTraining


class Algorithm(NamedTuple):
    """A training method. The step calls `loss`, updates the parameters, and calls `update`.

    Attributes:
      loss: `(network, tables, state, batch, keys) -> (loss, aux)`, summed over this device's
        examples. `keys` are `[batch]`, so that no result depends on the number of devices.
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

    loss: Callable[[Network, PyTree, PyTree, Batch, Array], tuple[Array, Aux]]
    init: Callable[[PyTree, int], PyTree] = lambda parameters, inputs: None
    update: Callable[[PyTree, PyTree, PyTree], PyTree] = lambda state, experience, parameters: state
    tables: PyTree = None
    discriminator: Discriminator | None = None
    replay_sample: Callable[[PyTree, Example], dict[str, Any] | None] = lambda state, example: None
    warnings: Callable[[Mapping[str, float]], dict[str, str]] = lambda means: {}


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


def sum_over_devices(tree: PyTree) -> PyTree:
    return tree if jax.lax.axis_size(DEVICE_AXIS) == 1 else jax.lax.psum(tree, DEVICE_AXIS)


def gather_from_devices(tree: PyTree) -> PyTree:
    """Every device's rows, in the order of the global batch."""
    alone = jax.lax.axis_size(DEVICE_AXIS) == 1
    return tree if alone else jax.lax.all_gather(tree, DEVICE_AXIS, tiled=True)


def batch_positions(local_size: int) -> Array:
    """Where this device's examples stand in the global batch."""
    return jax.lax.axis_index(DEVICE_AXIS) * local_size + jnp.arange(local_size)
