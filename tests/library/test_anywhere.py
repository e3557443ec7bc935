import os
import subprocess
import sys
from pathlib import Path


def test_every_public_function_runs_anywhere_on_four_devices(pytestconfig):
    """In a process of its own, as this one has two devices."""
    cache = f"cache_dir={pytestconfig.getini('cache_dir')}"
    table = str(Path(__file__).with_name("anywhere.py"))
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-o", cache, table],
        env=os.environ | {"NWSIL_TEST_DEVICES": "4"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-8000:]
