import gc
import hashlib
import os
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

# Numba does not invalidate a cached function when a callee in another file changes.
_kernel_paths = [*ROOT.glob("src/**/kernels/*.py"), *ROOT.glob("src/suffice/_utils/jit/*.py")]
_cache_key = b"".join(path.read_bytes() for path in sorted(_kernel_paths))
_cache_key += os.environ.get("NUMBA_BOUNDSCHECK", "").encode()
_version = hashlib.sha256(_cache_key).hexdigest()[:12]
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".numba_cache" / _version)
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_THREAD_LIMIT", "1")  # LightGBM asks for every core
os.environ["KERAS_BACKEND"] = "torch"
os.environ["MPLBACKEND"] = "agg"

_base_settings = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _base_settings, max_examples=6, derandomize=True)
settings.register_profile(
    "long", _base_settings, max_examples=150, derandomize=False, print_blob=True
)
settings.load_profile("quick")

MIN_HALVED_CASE_COUNT = 8


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark half of the slow cases of each long grid exhaustive. CI omits those."""
    grids = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            grids[item.nodeid.partition("[")[0]].append(item)
    for cases in grids.values():
        if len(cases) >= MIN_HALVED_CASE_COUNT:
            # The parity of the set bits has no period, so no parameter's value is always omitted.
            for index, item in enumerate(cases):
                if index.bit_count() % 2:
                    item.add_marker(pytest.mark.exhaustive)


@pytest.fixture
def shared_data():
    directory = ROOT.parent / "shared" / "data"
    if not directory.exists():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory


@pytest.fixture
def no_determinism_check(monkeypatch):
    """Disable the determinism check, which adds calls, for tests that count a black box's calls."""
    monitor = "suffice.engines.black_box.determinism.DeterminismMonitor"
    monkeypatch.setattr(f"{monitor}.observe_batch", lambda *_: None)


def pytest_collection_finish():
    gc.freeze()  # otherwise every collection traverses the libraries' half a million objects
