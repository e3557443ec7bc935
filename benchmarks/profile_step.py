"""Says where the time of each phase's step goes, on a CPU.

python -m benchmarks.profile_step CONFIG [--operations=10] [FIELD=VALUE ...]

Each phase trains briefly before it is profiled, so that its samples end as a trained model's do.
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path

import jax

from benchmarks import harness
from nwsil import devices
from nwsil.training.phase import STEPS_PER_CALL

_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?%(\S+) = (\S+).*?op_name="([^"]*)"', re.MULTILINE)
_KINDS = {
    "products": "dot_general|conv_general",
    "transport": "ipot|sinkhorn",
    "sorting": "sort|top_k",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("fields", nargs="*", metavar="FIELD=VALUE")
    parser.add_argument("--operations", type=int, default=0, help="also list the slowest")
    parser.add_argument("--calls", type=int, default=10, help="of ten steps, in the first phase")
    options = parser.parse_intermixed_args()

    fields = dict(field.split("=", 1) for field in options.fields)
    task, run, phases = harness.loaded(options.config, fields)
    calls = options.calls
    parameters = harness.fresh_parameters(task, run)
    for name, settings in phases.items():
        stepper = harness.Stepper(task, run, settings, parameters, calls)
        for _ in range(calls):
            stepper()
        times, kinds = operations(stepper), collections.Counter()
        for operation, time in times.items():
            kinds[next((k for k, x in _KINDS.items() if re.search(x, operation)), "other")] += time
        shares = ", ".join(
            f"{kind} {time / kinds.total():.0%}" for kind, time in kinds.most_common()
        )
        print(f"{name}: {kinds.total():.0f} ms a step. {shares}")
        for operation, time in times.most_common(options.operations):
            print(f"  {time:7.2f} ms  {operation}")
        parameters, calls = devices.unreplicate(stepper.state.parameters), 1


def operations(stepper: harness.Stepper) -> collections.Counter[str]:
    """Milliseconds a step, by each operation's shape and place in the source."""
    places = {
        name: f"{shape} {place.rpartition('jit(train_step)')[2]}"
        for name, shape, place in _INSTRUCTION.findall(stepper.program())
    }
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            stepper()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    times: collections.Counter[str] = collections.Counter()
    for event in (
        event for plane in profile.planes for line in plane.lines for event in line.events
    ):
        # Loops and branches contain the events of their bodies.
        if "hlo_op" in dict(event.stats) and not event.name.startswith(("while", "cond", "call")):
            times[places.get(event.name, event.name)] += event.duration_ns / 1e6 / STEPS_PER_CALL
    return times


if __name__ == "__main__":
    main()
