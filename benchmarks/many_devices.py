"""Takes one update in every phase of each shipped config's `:quick`, on many simulated devices.

python -m benchmarks.many_devices [--devices 32] [--only NAME]
"""

import argparse
import time

import jax
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=32)
    parser.add_argument("--only", default="", metavar="TEXT", help="the configs that contain it")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    jax.config.update("jax_platforms", "cpu")

    from benchmarks import harness
    from nwsil.config import check_config, load_config
    from nwsil.config_files import shipped_configs
    from nwsil.tasks.registry import load_sized

    for name in (name for name in shipped_configs() if options.only in name):
        config = load_config(f"{name}:quick", {"data.dir": "demo"})
        task, run, phases = load_sized(check_config(config))
        parameters = harness.fresh_parameters(task, run)
        for phase, settings in phases.items():
            began = time.perf_counter()
            stepper = harness.Stepper(task, run, settings, parameters, calls=1, steps=1)
            stepper()
            if not all(np.isfinite(values).all() for values in stepper.metrics[0].values()):
                raise SystemExit(f"{name} {phase}: the log is not finite.")
            print(
                f"{name} {phase}: {settings.batch_size} of {stepper.phase.padded_size} rows, "
                f"loss {stepper.mean('loss'):.3f}, {time.perf_counter() - began:.0f} s",
                flush=True,
            )
        jax.clear_caches()


if __name__ == "__main__":
    main()
