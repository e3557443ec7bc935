"""The generator of LeakGAN (Guo et al., 2018): a Manager sets goals, and a Worker writes."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree
from nwsil.models.generator import Generator
from nwsil.models.layers import dropout, embed, lstm
from nwsil.models.text_cnn import TextCnn
from nwsil.objectives.adversarial import goal_cosines
from nwsil.packing import Packing


class LeakGan(Generator, kw_only=True):
    """The Manager reads the discriminator's features of the prefix and emits a unit goal.

    The last `horizon` goals, summed and projected to `goal_size`, multiply the Worker's
    `[vocabulary, goal_size]` output. That is computed as one output layer over the outer product
    of the goal and the Worker's state, so the matrix itself never exists.

    The likelihood trains neither the Manager, which has its own loss, nor the discriminator.
    """

    critic: TextCnn
    embedding_size: int = 300
    hidden_size: int = 128
    goal_size: int = 16
    horizon: int = 4
    dropout: float = 0.0

    def setup(self) -> None:
        words, size = self.vocabulary_size, self.hidden_size
        self.words = nn.Embed(
            words, self.embedding_size, embedding_init=nn.initializers.normal(0.3)
        )
        self.worker = _Lstm(size)
        self.manager = _Lstm(size)
        self.goal = nn.Dense(self.critic.feature_size, bias_init=nn.initializers.normal(0.1))
        spread = nn.initializers.normal(self.goal_size**-0.5 / self.horizon)
        self.projection = nn.Dense(self.goal_size, use_bias=False, kernel_init=spread)
        shape = words, self.goal_size * (size + 1)
        self.output_kernel = self.param(
            "output_kernel", nn.initializers.normal(size**-0.5 / 2), shape
        )
        self.output_bias = self.param("output_bias", nn.initializers.zeros, words)

    def encode(self, inputs: Array, seeds: Array | None) -> PyTree:
        return inputs

    def start(self, encoded: Array, max_length: int) -> PyTree:
        rows = len(encoded)
        goals = jnp.zeros((rows, self.horizon, self.goal_size))
        return self.critic.begin(rows), self.manager.begin(rows), self.worker.begin(rows), goals

    def step(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        reading, manager, worker, goals = state
        reading = jax.lax.stop_gradient(self.critic.read(reading, tokens))
        manager, plan = self.manager.step(manager, jax.nn.standardize(reading.features))
        goal = self.projection(jax.lax.stop_gradient(self._unit_goal(plan)))
        goals = jnp.hstack([goals[:, 1:], goal[:, None]])
        worker, output = self.worker.step(worker, embed(self.words.embedding, tokens))
        return (reading, manager, worker, goals), _outer(goals.sum(1), output)

    def force(self, encoded: Array, tokens: Array, packing: Packing, seeds: Array | None) -> Array:
        read = packing.unpack(tokens)[:, 1:]
        _, goals = self._manage(read, packing.unpack(packing.mask)[:, 1:])
        goals = self.projection(jax.lax.stop_gradient(goals))
        padded, length = jnp.pad(goals, ((0, 0), (self.horizon - 1, 0), (0, 0))), goals.shape[1]
        held = sum(padded[:, age : age + length] for age in range(self.horizon))
        words = packing.unpack(dropout(self.words(tokens), self.dropout, seeds, 1))
        outputs = dropout(packing.pack(self.worker(words)), self.dropout, seeds, 2)
        return _outer(packing.pack(jnp.asarray(held)), outputs)

    def output_layer(self) -> tuple[Array, Array]:
        return self.output_kernel, self.output_bias

    def plans(self, tokens: Array, mask: Array) -> tuple[Array, Array]:
        """The leaked features, `[rows, length + 1, dim]`, and the goal set before each token."""
        features, goals = self._manage(tokens, mask)
        return features, goals[:, :-1]

    def goal_cosines(self, tokens: Array, mask: Array) -> tuple[Array, Array]:
        """The Manager's objective and the Worker's intrinsic reward, each `[rows, length]`."""
        cosines = jax.vmap(partial(goal_cosines, horizon=self.horizon))
        steering, intrinsic = cosines(*self.plans(tokens, mask))
        return steering * mask, jax.lax.stop_gradient(intrinsic * mask)

    def _manage(self, tokens: Array, mask: Array) -> tuple[Array, Array]:
        features = jax.lax.stop_gradient(self.critic.prefix_features(tokens, mask))
        # Standardised, as the features grow while the discriminator learns.
        return features, self._unit_goal(self.manager(jax.nn.standardize(features)))

    def _unit_goal(self, plan: Array) -> Array:
        goal = self.goal(plan)
        return goal * jax.lax.rsqrt((goal**2).sum(-1, keepdims=True) + 1e-12)


class _Lstm(nn.Module):
    size: int

    def setup(self) -> None:
        self.inputs = nn.Dense(4 * self.size)
        shape = self.size, 4 * self.size
        self.recurrent = self.param("recurrent", nn.initializers.lecun_normal(), shape)

    def __call__(self, xs: Array) -> Array:
        """`[rows, length, dim]` inputs to outputs."""
        _, outputs = jax.lax.scan(
            self._advance, self.begin(len(xs)), self.inputs(xs).swapaxes(0, 1)
        )
        return outputs.swapaxes(0, 1)

    def begin(self, rows: int) -> PyTree:
        return (jnp.zeros((rows, self.size)),) * 2

    def step(self, carry: PyTree, x: Array) -> tuple[PyTree, Array]:
        return self._advance(carry, self.inputs(x))

    def _advance(self, carry: PyTree, gates: Array) -> tuple[PyTree, Array]:
        carry = lstm(gates + carry[0] @ self.recurrent, carry[1])
        return carry, carry[0]


def _outer(goals: Array, outputs: Array) -> Array:
    with_bias = jnp.pad(outputs, ((0, 0), (0, 1)), constant_values=1)
    return (goals[:, :, None] * with_bias[:, None]).reshape(len(goals), -1)
