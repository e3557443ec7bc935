import gc
import os
from importlib.metadata import version
from pathlib import Path

import pytest

# Two simulated devices, so that every trainer test crosses the device axis.
os.environ["JAX_NUM_CPU_DEVICES"] = os.environ.get("NWSIL_TEST_DEVICES", "2")
# Compiling takes most of the tests' time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if version("jaxlib").startswith("0.10."):  # XLA refuses a flag that it does not know.
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # On busy cores, PyTorch's threads wait for minutes.
gc.set_threshold(200_000, 50, 100)  # Tracing makes millions of small objects.
os.environ["NWSIL_OFFLINE"] = "1"
# Taken out of the environment, so that only tests which ask for real data see it.
_REAL_DATA = os.environ.pop("NWSIL_DATA", None) or os.environ.get("NWSIL_TEST_DATA")
os.environ["NWSIL_TEST_DATA"] = _REAL_DATA or ""  # for pytest-xdist's workers


@pytest.fixture(scope="session")
def real_data():
    if not _REAL_DATA:
        pytest.skip("needs real data: set NWSIL_DATA")
    return Path(_REAL_DATA)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NWSIL_CACHE", str(tmp_path / "nwsil-cache"))


@pytest.fixture
def shared_cache(private_cache, tmp_path_factory, monkeypatch):
    """For tests that only read the demo sets, whose pictures take long to draw and encode."""
    monkeypatch.setenv("NWSIL_CACHE", str(tmp_path_factory.getbasetemp() / "nwsil-cache"))


@pytest.fixture
def optimised(monkeypatch):
    """For tests that run their programs for longer than they compile them."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(pytestconfig):
    """Stopped, resumed and repeated runs compile the same programs, as do later test runs."""
    import jax

    folder = str(pytestconfig.cache.mkdir("compiled"))
    # With a limit on its size, JAX would lock and list the whole cache to add each entry.
    settings = {"compilation_cache_dir": folder, "persistent_cache_min_compile_time_secs": 0.05}
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)


@pytest.fixture(scope="module", autouse=True)
def programs_freed():
    """A process may have only so many memory maps, and each loaded program takes some."""
    yield
    import jax

    maps = Path("/proc/self/maps")
    if maps.exists() and len(maps.read_bytes().splitlines()) > 25_000:
        jax.clear_caches()
