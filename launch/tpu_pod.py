"""Installs this checkout on every worker of a Cloud TPU, and starts it there in the background.

python launch/tpu_pod.py --tpu=NAME --zone=ZONE --config=coco_wsil:paper --workdir=gs://BUCKET/run

Other arguments go to nwsil.main. After a preemption, make the TPU again and repeat the command.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
_ARCHIVE = "nwsil.tar.gz"
_PARTS = ("nwsil", "configs", "pyproject.toml", "README.md", "LICENSE")


def commands(options: argparse.Namespace, training: list[str], folder: str) -> list[list[str]]:
    place = [f"--zone={options.zone}", *[f"--project={options.project}"] * bool(options.project)]
    tool, archive = ["gcloud", "compute", "tpus", "tpu-vm"], str(Path(folder, _ARCHIVE))

    def on_all(command: str) -> list[str]:
        return [*tool, "ssh", options.tpu, *place, "--worker=all", f"--command={command}"]

    install = [
        "mkdir -p nwsil",
        f"tar -xzf {_ARCHIVE} -C nwsil",
        "cd nwsil",
        # The usual TPU image has Python 3.10. uv downloads the one asked for if it is missing.
        "python3 -m pip install --quiet --upgrade --target .uv uv",
        f".uv/bin/uv venv --quiet --allow-existing --python {shlex.quote(options.python)} .venv",
        ".uv/bin/uv pip install --quiet --python .venv/bin/python -e '.[tpu]'",
    ]
    train = [".venv/bin/python", "-m", "nwsil.main", "--distributed"]
    train = ["env", *options.env, *train, f"--workdir={options.workdir}", *training]
    return [
        ["tar", "-czf", archive, "--exclude=__pycache__", "-C", str(_ROOT), *_PARTS],
        [*tool, "scp", archive, f"{options.tpu}:~/", *place, "--worker=all"],
        on_all(" && ".join(install)),
        on_all(f"cd nwsil && (nohup {shlex.join(train)} >> train.log 2>&1 < /dev/null &)"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tpu", required=True, metavar="NAME", help="an existing TPU VM or pod")
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project")
    parser.add_argument("--workdir", required=True, help="gs://BUCKET/NAME, or a shared mount")
    parser.add_argument("--python", default="python3.11", help="3.11 or newer; fetched if missing")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")
    options, training = parser.parse_known_args()
    if not options.dry_run and not shutil.which("gcloud"):
        parser.error("there is no gcloud here. Install Google Cloud's CLI, or add --dry-run.")
    with tempfile.TemporaryDirectory() as folder:
        for command in commands(options, training, "." if options.dry_run else folder):
            print(shlex.join(command), flush=True)
            if not options.dry_run and (status := subprocess.run(command).returncode):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
