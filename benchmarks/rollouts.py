"""Times SeqGAN's Monte Carlo search as one program, and as a Python loop.

python -m benchmarks.rollouts [--sentences=64] [--rollouts=16]

The sizes are the synthetic task's. The loop calls nwsil's own compiled sampler.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks import harness
from nwsil import Policy, sample
from nwsil.arrays import PyTree
from nwsil.models.generator import Network, initial_parameters
from nwsil.models.recurrent import PlainLstm
from nwsil.sampling.prefixes import complete_prefixes

_WORDS, _LENGTH = 5004, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=64)
    parser.add_argument("--rollouts", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    key, inputs, policy = jax.random.key(0), jnp.zeros(options.sentences), Policy.over_words(_WORDS)
    model = PlainLstm(vocabulary_size=_WORDS, embedding_size=32, hidden_size=32)
    network = Network(model, initial_parameters(model, key, inputs))
    first, step = network.start(network.encode(inputs), _LENGTH), jax.jit(network.step)

    @jax.jit
    def finish(state: PyTree, last: Array, room: Array) -> PyTree:
        budget = jnp.full(len(last), room)
        return sample(
            key, step, state, policy, max_length=_LENGTH, start=last, end=None, budget=budget
        )

    start = jnp.full(len(inputs), network.special.start)
    sentences = finish(first, start, _LENGTH).sequences

    def looped() -> PyTree:
        state, last, found = first, start, []
        for kept in range(1, _LENGTH):
            state, last = step(state, last)[0], sentences.tokens[:, kept - 1]
            found += [finish(state, last, _LENGTH - kept) for _ in range(options.rollouts)]
        return found

    search = partial(complete_prefixes, step=step, state=first, policy=policy, sentences=sentences)
    search = partial(search, rollouts=options.rollouts, end=None)
    searches = {
        "all prefixes at once": partial(jax.jit(partial(search, at_once=True)), key),
        "prefix by prefix": partial(jax.jit(partial(search, at_once=False)), key),
        "a Python loop": looped,
    }
    calls = {name: lambda own=own: jax.block_until_ready(own()) for name, own in searches.items()}
    harness.milliseconds(calls, 1)
    for name, values in harness.milliseconds(calls, options.rounds).items():
        print(f"{name:21} {harness.spread(values, 0)} ms")


if __name__ == "__main__":
    main()
