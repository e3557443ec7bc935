"""MIXER (Ranzato et al., 2016): likelihood on the start of a sentence, and RL on the rest."""

import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, take_rows
from nwsil.sampling.policy import Decoded
from nwsil.training.imitator import Choice
from nwsil.training.judge import RewardTables
from nwsil.training.objective import tally
from nwsil.training.reinforce import Reinforce
from nwsil.training.task import Batch


class Mixer(Reinforce):
    """Rollouts begin with a reference's first tokens, fewer as the phase goes on.

    The memory counts the updates. The paper learns its baseline; this uses the phase's.
    """

    def initial_memory(self, inputs: int, parameters: PyTree) -> Array:
        return jnp.int32(0)

    def remember(self, memory: Array, lessons: PyTree, parameters: PyTree) -> Array:
        return memory + 1

    def prefix(self, memory: Array, batch: Batch) -> Sequences:
        mixer, references = self.phase.mixer, self.in_own_ids(batch.references)
        length = jnp.ceil(mixer.prefix * (1 - memory / (mixer.ramp_share * self.phase.steps)))
        turn = memory % references.present.sum(1)
        tokens, mask = take_rows(references, (jnp.arange(len(turn)), turn))
        return Sequences(tokens, mask & (jnp.arange(self.max_length) < length))

    def choose(
        self, tables: RewardTables, memory: Array, batch: Batch, rollouts: Decoded
    ) -> Choice:
        samples, advantages, metrics, _ = super().choose(tables, memory, batch, rollouts)
        given = self.prefix(memory, batch).mask
        weights = jnp.where(given[:, None], 1, advantages[..., None])
        # A reference may hold the unknown word, which is read but cannot be learnt if banned.
        weights *= self.policy.allowed[samples.tokens]
        return Choice(samples, weights, metrics | {"prefix": tally(given.sum(1))})
