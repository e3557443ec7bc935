"""The three stages of an update, on one pass of one device's examples: roll out, reward, learn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.algorithms.base import Algorithm, Aux, Batch, Given, Lesson, Rollouts
from nwsil.arrays import Metrics, PyTree, mean, ratio
from nwsil.models.generator import split_discriminator
from nwsil.training.optimizer import Sums

SampleMetrics = Callable[[Array, Array], Mapping[str, Array]]
"""From samples' `[..., length]` tokens and their `[...]` numbers of words, to values to log."""


class Outcome(NamedTuple):
    """What a pass leaves besides its gradients, with a row for each example."""

    experience: PyTree = None
    rollouts: Rollouts | None = None


def roll_out(algorithm: Algorithm, given: Given) -> tuple[Rollouts, Batch]:
    """The first stage alone, for a step of two programs; and the batch that it wrote for."""
    assert algorithm.roll_out is not None
    given = _with_chosen_inputs(algorithm, given)
    if algorithm.reward:
        given = given._replace(encoded=given.network.encode(given.batch.inputs))
    return algorithm.roll_out(given), given.batch


def gradients_of_pass(
    algorithm: Algorithm,
    sample_metrics: SampleMetrics | None,
    given: Given,
    rollouts: Rollouts | None,
) -> tuple[Sums, Outcome]:
    """All stages, or with the `rollouts` of an earlier program the last two."""
    generator, discriminator = split_discriminator(given.network.parameters)
    network = given.network

    def loss(generator: PyTree, encoded: PyTree, lesson: Lesson | None) -> tuple[Array, Aux]:
        learner = network._replace(parameters=generator | discriminator)
        return algorithm.loss(given._replace(network=learner, encoded=encoded), lesson)

    if not (algorithm.roll_out and algorithm.reward):  # A likelihood has the last stage alone.
        (value, aux), gradients = jax.value_and_grad(loss, has_aux=True)(generator, None, None)
        return Sums(gradients, loss_metrics(value, aux)), Outcome()

    def encode(generator: PyTree) -> PyTree:
        return network._replace(parameters=generator | discriminator).encode(given.batch.inputs)

    # All stages share one encoding of the inputs. `pull_back` takes the last one's gradient on.
    given = _with_chosen_inputs(algorithm, given)
    encoded, pull_back = jax.vjp(encode, generator)
    given = given._replace(encoded=encoded)

    rollouts = rollouts or algorithm.roll_out(given)
    lesson = algorithm.reward(given, rollouts)
    learn = jax.value_and_grad(loss, argnums=(0, 1), has_aux=True, allow_int=True)
    (value, aux), (gradients, d_encoded) = learn(generator, encoded, lesson)
    gradients = jax.tree.map(jnp.add, gradients, *pull_back(d_encoded))

    metrics = lesson.metrics | loss_metrics(value, aux)
    if sample_metrics:
        samples = rollouts.samples
        values = sample_metrics(samples.tokens, network.count_words(samples))
        metrics |= {name: mean(one, samples.present) for name, one in values.items()}
    return Sums(gradients, metrics), Outcome(lesson.experience, rollouts)


def loss_metrics(value: Array, aux: Aux) -> Metrics:
    return {"loss": ratio(value, aux.divisor)} | aux.metrics


def _with_chosen_inputs(algorithm: Algorithm, given: Given) -> Given:
    return given._replace(batch=given.batch._replace(inputs=algorithm.choose_inputs(given)))


def cut_off_samples(dangling: Sequence[int], tokens: Any, words: Any) -> dict[str, Any]:
    """`SampleMetrics` for samples that end on a `dangling` id, are empty, or never ended.

    `tokens` are `[..., length]`, and `words` counts those of each sample before its EOS.

    >>> cut_off_samples([7], np.array([[5, 7, 2], [7, 5, 2], [5, 5, 5]]), np.array([2, 2, 3]))
    {'cut_off': array([ True, False,  True])}
    """
    is_last = words[..., None] - 1 == np.arange(length := tokens.shape[-1])
    dangles = is_last & (tokens[..., None] == np.array(dangling, np.int32)).any(-1)
    return {"cut_off": dangles.any(-1) | (words == 0) | (words == length)}
