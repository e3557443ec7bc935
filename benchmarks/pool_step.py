"""Times a self-imitation step with a full pool of 100,000 entries, and with the smallest pool.

python -m benchmarks.pool_step configs/yelp_wsil.py wsil.objective=wsil-d [--pretrain=200]
"""

import argparse
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from benchmarks import harness
from nwsil import ReplayPool, devices
from nwsil.arrays import PyTree
from nwsil.config import check_config, load_config
from nwsil.data.tokenizers.vocabulary import SPECIAL_WORDS
from nwsil.tasks.registry import load_sized
from nwsil.training.phase import STEPS_PER_CALL

_LARGE = 100_000
_OFFERED_AT_ONCE = 1000


def filled(pool: ReplayPool, sentences: np.ndarray, words: int) -> ReplayPool:
    """Real sentences with two words changed, so that there are enough distinct ones."""
    rng, add = np.random.default_rng(0), jax.jit(ReplayPool.add)
    while pool.filled < len(pool.scores):
        tokens = sentences[rng.integers(len(sentences), size=_OFFERED_AT_ONCE)]
        tokens[:, :2] = rng.integers(len(SPECIAL_WORDS), words, (len(tokens), 2))
        inputs = np.pad(tokens, ((0, 0), (0, 1)))[:, : pool.inputs.shape[1]]
        inputs *= inputs.shape[1] > 1  # Without a source, all entries have one input.
        pool = add(pool, tokens, tokens > 0, rng.random(len(tokens), np.float32), inputs=inputs)
    return pool


def is_pool(node: PyTree) -> bool:
    return isinstance(node, ReplayPool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="one whose last phase has a pool")
    parser.add_argument("overrides", nargs="*", metavar="FIELD=VALUE")
    parser.add_argument("--pretrain", type=int, default=200, help="steps of the first phase")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_intermixed_args()

    overrides = dict(text.split("=", 1) for text in options.overrides)
    experiment = check_config(load_config(options.config, overrides))
    task, run, phases = load_sized(experiment)
    first, *_, last = phases.values()
    parameters = harness.fresh_parameters(task, run)
    if options.pretrain:
        parameters = harness.pretrained(task, run, first, parameters, options.pretrain)
    stream = task.stream(first, 0)
    sentences = np.vstack([stream.batch(step).target.tokens for step in range(50)])
    fill = partial(filled, sentences=sentences, words=len(task.pipeline.vocabulary))

    steppers, smallest = {}, last.batch_size * last.samples
    for size in (smallest, _LARGE):
        imitation = replace(last.imitation, pool_size=size, first_rate=1.0)
        settings = replace(last, learning_rate=harness.FROZEN_RATE, imitation=imitation)
        steppers[f"{size:,}"] = stepper = harness.Stepper(task, run, settings, parameters, 2)
        state = devices.unreplicate(stepper.state)
        state = jax.tree.map(lambda x: fill(x) if is_pool(x) else x, state, is_leaf=is_pool)
        stepper.state = devices.replicate(state)
        stepper()
    times = harness.milliseconds(steppers, options.rounds)
    for name, values in times.items():
        ratio = harness.spread(values / times[f"{smallest:,}"], 3)
        print(f"{name:>7} entries: {harness.spread(values / STEPS_PER_CALL)} ms a step, {ratio}")


if __name__ == "__main__":
    main()
