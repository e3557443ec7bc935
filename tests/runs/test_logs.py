import subprocess
import sys

WRITE_A_LOG = """
import sys
from pathlib import Path
from nwsil.runs.logs import Log

log = Log(Path(sys.argv[1]), 0, 0)
log.write(1, "train", {"loss": 2.0})
log.close()
assert "torch" not in sys.modules
import torch
assert torch.STANDS_IN
"""


def test_logging_leaves_an_installed_pytorch_unloaded_and_importable(tmp_path):
    (tmp_path / "torch.py").write_text("STANDS_IN = True\nclass Tensor: ...\n")
    command = [sys.executable, "-c", WRITE_A_LOG, str(tmp_path / "phase")]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
