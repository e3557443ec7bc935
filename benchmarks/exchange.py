"""Counts the bytes that a step exchanges between devices. They are read off the traced step.

python -m benchmarks.exchange [--config=coco_wsil:paper]
"""

import argparse
import collections
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs

from nwsil.config import check_config, load_config
from nwsil.tasks.registry import load_sized
from nwsil.training.fit import traced_programs
from nwsil.training.phase import make_phase
from nwsil.training.run import random_parameters


def equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="coco_wsil:paper")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_platforms", "cpu")
    task, run, phases = load_sized(check_config(load_config(options.config, {})))
    parameters = jax.eval_shape(partial(random_parameters, task, run.seed))
    size = sum(leaf.size for leaf in jax.tree.leaves(parameters))
    print(f"{size:,} parameters. Each device takes the config's whole batch.")
    for name, settings in phases.items():
        phase = make_phase(name, task, run, replace(settings, batch_size=2 * settings.batch_size))
        sent = collections.Counter()
        for program in traced_programs(phase):
            for one in equations(program.jaxpr.jaxpr):
                if one.primitive.name in ("psum", "all_gather"):
                    sizes = (x.aval.size * x.aval.dtype.itemsize for x in one.invars)
                    sent[one.primitive.name] += sum(sizes)
        print(f"{name}: it adds {sent['psum']:,} bytes to sums, {sent['all_gather']:,} to gathers.")


if __name__ == "__main__":
    main()
