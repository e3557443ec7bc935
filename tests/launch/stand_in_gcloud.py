"""Stands in for `gcloud compute tpus tpu-vm ssh|scp`, with two workers on this machine.

Each has a home of its own under $POD. /shared in a command is one folder for both, and /local one
for each. Installing is recorded, and gives a Python that joins the other worker over loopback.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

POD = Path(os.environ.get("POD", ""))
WORKERS = 2
_PYTHON3 = """#!/bin/sh
if [ "$1 $2" != "-m pip" ]; then exec {python} "$@"; fi
echo "$@" >> ~/installed
mkdir -p .uv/bin .venv/bin
printf '#!/bin/sh\\necho "$@" >> ~/installed\\n' > .uv/bin/uv
printf '#!/bin/sh\\nexec {python} "$@" {cluster}\\n' > .venv/bin/python
chmod +x .uv/bin/uv .venv/bin/python
"""


def home_of(worker):
    home = POD / f"worker-{worker}"
    if not home.exists():
        (home / "bin").mkdir(parents=True)
        cluster = f"--coordinator=127.0.0.1:{os.environ['POD_PORT']} --processes={WORKERS}"
        script = _PYTHON3.format(python=sys.executable, cluster=f"{cluster} --process-id={worker}")
        (home / "bin" / "python3").write_text(script)
        (home / "bin" / "python3").chmod(0o755)
    return home


def main(verb, *arguments):
    with (POD / "calls").open("a") as calls:
        print(verb, *arguments, file=calls)
    flags = dict(one[2:].partition("=")[::2] for one in arguments if one.startswith("--"))
    homes = map(home_of, range(WORKERS) if flags["worker"] == "all" else [int(flags["worker"])])
    if verb == "scp":
        for home in homes:
            shutil.copy(arguments[0], home)
        return 0
    running = []
    for home in homes:
        command = flags["command"].replace("/shared/", f"{POD}/shared/")
        own = {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
        own |= {"JAX_NUM_CPU_DEVICES": "1", "NWSIL_DATA": ""}
        arguments = ["sh", "-c", command.replace("/local/", f"{home}/local/")]
        running.append(subprocess.Popen(arguments, cwd=home, env=os.environ | own))
    return max([process.wait() for process in running])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[4:]))
