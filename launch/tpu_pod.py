"""Trains on every worker of a Cloud TPU, and returns once the first update is done.

python launch/tpu_pod.py --tpu=NAME --zone=ZONE --config=coco_wsil:paper --workdir=gs://BUCKET/run
python launch/tpu_pod.py status|log|stop --tpu=NAME --zone=ZONE

--config and --config.FIELD=VALUE are the trainer's. After a preemption, make the TPU again and
repeat the command.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import parcel
import preflight

_ARCHIVE = "nwsil.tar.gz"
_UV = "uv==0.14.0"
_VERBS = ("start", "status", "log", "stop")
_STATE = re.compile(r"worker \S+: (idle|running|training|finished|stopped|failed)")
_POLL_SECONDS = 3


class Pod:
    """The workers, through gcloud. In a dry run its commands are only printed."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options

    def copy(self, file: Path) -> None:
        self._gcloud(["scp", str(file), f"{self._options.tpu}:~/"], "all", "copy the run to")

    def run(self, command: str, what: str, worker: str = "all") -> str:
        """Returns what the command printed. `what` is its purpose, for the message if it fails."""
        return self._gcloud(["ssh", self._options.tpu, f"--command={command}"], worker, what)

    def ask(self, *arguments: str) -> str:
        """Calls worker.py on all workers. One that has never had a run is idle."""
        call = shlex.join(["python3", "launch/worker.py", *arguments])
        idle = 'echo "worker $(hostname): idle"'
        command = f"if [ -f nwsil/launch/worker.py ]; then cd nwsil && {call}; else {idle}; fi"
        return self.run(command, "reach the trainer on")

    def _gcloud(self, arguments: list[str], worker: str, what: str) -> str:
        options = self._options
        command = ["gcloud", "compute", "tpus", "tpu-vm", *arguments, f"--zone={options.zone}"]
        command += [f"--project={options.project}"] if options.project else []
        command += [f"--worker={worker}", *options.gcloud]
        if options.dry_run:
            print(shlex.join(command))
            return ""
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(
                f"{done.stdout}{done.stderr}error: cannot {what} the workers of {options.tpu}."
            )
        return done.stdout


def start(pod: Pod, options: argparse.Namespace, training: list[str]) -> None:
    in_bucket = "://" in options.workdir
    with preflight.one_message():
        run = preflight.check(training, None, reads_data=not options.dry_run)
        if in_bucket and not options.dry_run:
            preflight.check_bucket(options.workdir)
    if {"running", "training"} & set(_STATE.findall(pod.ask("status"))):
        sys.exit(f"error: a run is under way on {options.tpu}. End it with: tpu_pod.py stop")
    if not in_bucket:
        _check_shared(pod, options.workdir)

    print("Copying the run to the workers, and installing it there.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, _ARCHIVE)
        if not options.dry_run:
            parcel.write_archive(archive, run, options.mounted, options.copy)
        pod.copy(archive)
    pod.run(" && ".join(_installation(options.python)), "install nwsil on")
    trainer = [".venv/bin/python", "-m", "nwsil.main", "--distributed", f"--config={parcel.CONFIG}"]
    pod.ask("start", "env", *options.env, *trainer, f"--workdir={options.workdir}")
    if not options.dry_run:
        _await_first_update(pod, options.wait)


def _check_shared(pod: Pod, workdir: str) -> None:
    """The first worker leaves a file in the workdir, and all must find it."""
    probe = shlex.quote(f"{workdir}/.probe-{uuid.uuid4().hex}")
    pod.run(f"mkdir -p {shlex.quote(workdir)} && touch {probe}", f"write {workdir} on", worker="0")
    missing = pod.run(f"[ -f {probe} ] || echo unshared", "reach")
    pod.run(f"rm {probe}", f"write {workdir} on", worker="0")
    if "unshared" in missing:
        sys.exit(f"error: the workers do not share {workdir}. Use gs://BUCKET/NAME, or a mount.")


def _installation(python: str) -> list[str]:
    install = ".uv/bin/uv pip install --quiet --python .venv/bin/python"
    return [
        "mkdir -p nwsil",
        "rm -rf nwsil/nwsil nwsil/inputs",
        f"tar -xzf {_ARCHIVE} -C nwsil",
        "cd nwsil",
        # The usual TPU image has Python 3.10. uv downloads the one asked for if it is missing.
        f"python3 -m pip install --quiet --upgrade --target .uv {_UV}",
        f".uv/bin/uv venv --quiet --allow-existing --python {shlex.quote(python)} .venv",
        f"{install} -r launch/requirements-tpu.txt 'jax[tpu]'",
        f"{install} --no-deps -e .",
    ]


def _await_first_update(pod: Pod, seconds: float) -> None:
    """Only the first process logs its updates, but none can take one without the others."""
    print("Waiting for the first update.", file=sys.stderr)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        states = set(_STATE.findall(pod.ask("status")))
        if states - {"running", "training", "finished"}:
            report = pod.ask("log", "15")
            sys.exit(f"{report}{pod.ask('stop')}error: the run did not start. Its reason is above.")
        if "training" in states or states == {"finished"}:
            print(pod.ask("log", "15"), end="")
            return
        time.sleep(_POLL_SECONDS)
    sys.exit(f"error: no update after {seconds:.0f} s. The run goes on: see tpu_pod.py log.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    repeated: dict = {"action": "append", "default": []}
    add("--tpu", required=True, metavar="NAME", help="an existing TPU VM or pod")
    add("--zone", required=True)
    add("--project")
    add("--gcloud", **repeated, metavar="FLAG", help="as in --gcloud=--tunnel-through-iap")
    add("--workdir", help="gs://BUCKET/NAME, or a folder on a mount that the workers share")
    add("--mounted", **repeated, type=Path, metavar="FOLDER", help="the workers have it too")
    add("--copy", **repeated, metavar="PATH", help="more to copy, such as what a plugin reads")
    add("--python", default="python3.11", help="3.11 or newer; fetched if missing")
    add("--env", **repeated, metavar="NAME=VALUE", help="for the trainer")
    add("--wait", type=float, default=3600, metavar="SECONDS", help="for the first update")
    add("--lines", type=int, default=30, metavar="N", help="of each worker's log")
    add("--dry-run", action="store_true", help="only check the config, and print the commands")
    return parser


def main() -> int:
    parser = _parser()
    arguments = sys.argv[1:]
    verb = arguments.pop(0) if arguments and arguments[0] in _VERBS else "start"
    options, training = parser.parse_known_args(arguments)
    if not options.dry_run and not shutil.which("gcloud"):
        parser.error("there is no gcloud here. Install Google Cloud's CLI, or add --dry-run.")
    if verb != "start":
        report = Pod(options).ask(verb, str(options.lines))
        print(report, end="")
        return int(verb == "status" and "failed" in _STATE.findall(report))
    if not options.workdir or not ("://" in options.workdir or os.path.isabs(options.workdir)):
        parser.error("--workdir must be gs://BUCKET/NAME, or an absolute path on a shared mount.")
    for path in map(Path, options.copy):
        if not path.exists() or path.is_absolute() or ".." in path.parts:
            parser.error(f"--copy names {path}, which is not in the working folder.")
    if unnamed := [setting for setting in options.env if not re.match(r"\w+=", setting)]:
        parser.error(f"--env is {unnamed[0]!r}. Write NAME=VALUE.")
    preflight.with_nwsil()
    start(Pod(options), options, training)
    return 0


if __name__ == "__main__":
    sys.exit(main())
