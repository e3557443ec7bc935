"""Which accelerator this machine has, whether or not JAX can use it.

The launcher asks before anything is installed, so this imports only the standard library.
"""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
# Google's virtual disks and network cards have the same vendor.
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
_PLUGINS = {"cuda": "jax-cuda", "tpu": "libtpu"}


class Accelerator(NamedTuple):
    """`extra` is the extra of nwsil that installs a JAX for it."""

    extra: str
    name: str


def find() -> Accelerator | None:
    if any(map(_is_tpu, _PCI_DEVICES.glob("*"))):
        return Accelerator("tpu", "a TPU")
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return Accelerator("cuda", f"a GPU ({names.splitlines()[0]})") if names.strip() else None


def why_unused(found: Accelerator) -> str:
    """A warning for a run on the CPU, with its likeliest cure."""
    installed = (one.name or "" for one in importlib.metadata.distributions())
    plugin = _PLUGINS[found.extra]
    if platforms := os.environ.get("JAX_PLATFORMS"):
        cure = f"JAX_PLATFORMS is {platforms}. Unset it."
    elif sys.platform != "linux":
        cure = "JAX can use it on Linux only, which on Windows means WSL2."
    elif not any(name.replace("_", "-").startswith(plugin) for name in installed):
        cure = f"Run pip install '.[{found.extra}]' in nwsil's checkout."
    else:
        cure = f"Check its driver and visibility. JAX_PLATFORMS={found.extra} shows JAX's reason."
    return f"This machine has {found.name}, but the run is on the CPU. {cure}"


def _is_tpu(device: Path) -> bool:
    try:
        vendor, chip = ((device / name).read_text().strip() for name in ("vendor", "device"))
    except OSError:
        return False
    return vendor == _GOOGLE and chip in _TPU_CHIPS
