"""Self-imitation for a generator without inputs, from one pool of its best sentences."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.arrays import PyTree, Sequences, first_columns, join
from nwsil.errors import InputError
from nwsil.replay.pool import ReplayPool
from nwsil.replay.schedule import ImitationSchedule
from nwsil.rewards.corpus_bleu import CorpusTable, corpus_bleu_reward, f1_bleu, self_bleu_reward
from nwsil.rewards.wasserstein import Lexicon
from nwsil.training import devices
from nwsil.training.critic_settings import AdversarialSettings, MethodSettings
from nwsil.training.imitator import Choice, Imitator
from nwsil.training.judge import Judge, RewardTables
from nwsil.training.network import Network
from nwsil.training.objective import LARGEST_MEMORY, Metrics, tally
from nwsil.training.settings import BLEU_ALONE


class PoolMemory(NamedTuple):
    pool: ReplayPool
    schedule: ImitationSchedule

    @classmethod
    def empty(
        cls, size: int, length: int, input_size: int, schedule: ImitationSchedule
    ) -> "PoolMemory":
        if (needed := 4 * size * (length + input_size)) > LARGEST_MEMORY:
            raise InputError(
                f"A pool of {size:,} entries would take {needed / 1e9:.1f} GB on each device. "
                "Lower imitation.pool_size of the phase."
            )
        return cls(ReplayPool.empty(size=size, length=length, input_size=input_size), schedule)

    def describe(self) -> Metrics:
        present = self.pool.lengths > 0
        return {"buffer_fill": tally(present), "buffer_score": tally(self.pool.scores, present)}


class PoolImitation:
    """Each group of samples meets as many stored sentences, and its real sentences judge both.

    The pool's judges move, so the entries that are drawn, and those that this step's samples
    could replace, are scored anew together with the samples.
    """

    def __init__(self, run: MethodSettings, phase: AdversarialSettings) -> None:
        self.phase, self.max_length = phase, run.max_length
        self.imitator = Imitator(run.method, phase.imitation, BLEU_ALONE, phase.samples)
        self.solver = run.transport.word_solver()
        if phase.imitation.pool_size < (offered := phase.batch_size * phase.samples):
            raise InputError(
                f"The pool holds {phase.imitation.pool_size} sentences, fewer than the {offered} "
                "samples of one step. Raise imitation.pool_size of the adversarial phase."
            )

    def initial_memory(self) -> PoolMemory:
        schedule = self.imitator.schedule(self.phase.steps)
        return PoolMemory.empty(self.phase.imitation.pool_size, self.max_length, 1, schedule)

    def choose(
        self,
        network: Network,
        corpus: CorpusTable | None,
        memory: PoolMemory,
        real: Sequences,
        samples: Sequences,
        advantages: Array,
        keys: Array,
    ) -> Choice:
        pool, count = memory.pool, self.phase.samples
        drawn = jax.vmap(partial(pool.draw, count=count))(keys)
        rivals = pool.weakest(self.phase.batch_size * count).reshape(-1, count)
        rivals = rivals[devices.batch_positions(len(keys))]
        judged = join(pool.read(drawn), samples, pool.read(rivals))
        merits = _f1_bleu(judged, corpus) if corpus else jax.nn.sigmoid(network.criticise(judged))

        tables = RewardTables(None, _own_lexicon(network))
        judge = Judge(tables, self.solver, first_columns(judged, 2 * count), real)
        scores = merits
        if self.imitator.direct:
            scores = judge.nested_wasserstein if self.imitator.nested else judge.bleu
        choice = self.imitator.choose(memory.schedule, judge, advantages, scores, merits)
        metrics = choice.metrics | judge.metrics | memory.describe()
        metrics["sample_score"] = tally(merits[:, count : 2 * count])
        return choice._replace(metrics=metrics, lessons=(samples, drawn, rivals, merits))

    def remember(self, memory: PoolMemory, lessons: PyTree, counts: Array) -> PoolMemory:
        """`counts` is false after an update that the schedule is not to count."""
        samples, drawn, rivals, merits = lessons
        of_drawn, of_samples, of_rivals = jnp.hsplit(merits, 3)
        slots, renewed = jnp.append(drawn, rivals), jnp.append(of_drawn, of_rivals)
        tokens, mask = (leaf.reshape(-1, self.max_length) for leaf in samples)
        pool = memory.pool.rescore(slots, renewed)
        pool = pool.add(tokens, mask, of_samples.ravel(), rivals=rivals.ravel())
        schedules = memory.schedule.advance(), memory.schedule
        return PoolMemory(pool, jax.tree.map(partial(jnp.where, counts), *schedules))


def _own_lexicon(network: Network) -> Lexicon:
    vectors = network.parameters["words"]["embedding"]
    norms = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    return Lexicon.of(vectors / jnp.maximum(norms, 1e-12))


def _f1_bleu(sentences: Sequences, corpus: CorpusTable) -> Array:
    """Quality against the training text, and diversity among all that this step scores."""
    everyone = jax.tree.map(
        lambda leaf: leaf.reshape(-1, leaf.shape[-1]), devices.gather(sentences)
    )

    def score(sentence: Sequences) -> Array:
        return f1_bleu(corpus_bleu_reward(sentence, corpus), self_bleu_reward(sentence, everyone))

    return jax.vmap(jax.vmap(score))(sentences)
