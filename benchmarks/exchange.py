"""Counts the bytes that a step exchanges between devices, and ESTIMATES a pod's efficiency.

python -m benchmarks.exchange [--config=coco_wsil:paper] [--chips=64]

The bytes are exact: they are read off the traced step. The rest is arithmetic on assumed rates,
with a ring for each exchange, and nothing overlapped.
"""

import argparse
import collections
from collections.abc import Iterator
from functools import partial

import jax
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs

from nwsil.algorithms.base import DEVICE_AXIS
from nwsil.config import check_config, load_config
from nwsil.training import step
from nwsil.training.phase import make_phase
from nwsil.training.run import random_parameters

_TOKENS = 11.5  # Of a caption, with its EOS.


def equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="coco_wsil:paper", help="a captioner's")
    parser.add_argument("--chips", type=int, default=64)
    parser.add_argument("--link", type=float, default=100, help="assumed GB/s out of a chip")
    parser.add_argument("--rate", type=float, default=20, help="assumed TFLOP/s on these shapes")
    options = parser.parse_args()
    run, phases = experiment = check_config(load_config(options.config, {}))
    task, chips = experiment.load_task(), options.chips
    parameters = jax.eval_shape(partial(random_parameters, task, run.seed))
    size = sum(leaf.size for leaf in jax.tree.leaves(parameters))
    print(f"{size:,} parameters. Each of {chips} chips takes the config's whole batch.")
    for name, settings in phases.items():
        phase = make_phase(name, task, run, settings)
        state, sent = phase.state_shapes(parameters), collections.Counter()
        one_step = partial(step.train_step, phase.program, phase.hyperparameters)
        trace = jax.make_jaxpr(one_step, axis_env=[(DEVICE_AXIS, chips)])
        program = trace(state, phase.program.algorithm.tables, phase.stream.batch(0))
        for one in equations(program.jaxpr):
            if one.primitive.name in ("psum", "all_gather"):
                sent[one.primitive.name] += sum(
                    x.aval.size * x.aval.dtype.itemsize for x in one.invars
                )
        wire = 2 * (chips - 1) / chips * sent["psum"] + (chips - 1) * sent["all_gather"]
        samples = getattr(settings, "samples", 0)
        # Six operations a weight and token to learn, and two more to sample.
        work = size * _TOKENS * settings.batch_size * (8 * samples or 6)
        talking, computing = wire / options.link / 1e6, work / options.rate / 1e9
        print(
            f"{name}: each chip adds {sent['psum']:,} bytes to sums, and {sent['all_gather']:,} to "
            f"gathers. ESTIMATE: {computing:.1f} ms of work, {talking:.1f} ms of exchange, "
            f"{chips * computing / (computing + talking):.0f} times one chip."
        )


if __name__ == "__main__":
    main()
