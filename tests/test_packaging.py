import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from nwsil.__main__ import _COMMANDS, main

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout_with_its_configs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    assert {f"nwsil/configs/{path.name}" for path in ROOT.glob("configs/*.py")} <= packed
    assert "nwsil/reports/page.css" in packed

    program = (
        "import nwsil.main, nwsil.config_files as c; print(c.find_config('coco_wsil'));"
        "nwsil.main.main(['--config=configs/coco_wsil.py:quick', '--print-config'])"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert printed.startswith(str(tmp_path / "site" / "nwsil" / "configs"))
    assert "max_eval_images: 500" in printed


@pytest.mark.parametrize("command", ["", "train", *_COMMANDS])
def test_help_is_short(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"usage: nwsil {command}") and len(lines) <= 32


def test_a_shipped_config_can_be_listed_and_copied(capsys):
    assert main(["configs"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(list(ROOT.glob("configs/*.py")))
    assert main(["configs", "yelp_wsil"]) == 0
    assert capsys.readouterr().out == (ROOT / "configs" / "yelp_wsil.py").read_text()
