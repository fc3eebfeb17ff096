"""Warnings are ignored per thread, without a lock."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from suffice.models.preprocessing.warning_filters import ignore_warnings

pytestmark = pytest.mark.filterwarnings("error")


def test_ignore_warnings_affects_only_calling_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a thread that starts later may inherit the context
        with ignore_warnings():
            warnings.warn("ignored", stacklevel=1)
            assert isinstance(pool.submit(warnings.warn, "raised").exception(), UserWarning)


def test_ignore_warnings_overlaps_across_threads_and_restores_filters():
    original_filters = list(warnings.filters)
    barrier = threading.Barrier(3, timeout=10)

    def warn_concurrently(_):
        with ignore_warnings():
            barrier.wait()
            warnings.warn("ignored", stacklevel=1)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(warn_concurrently, range(3)))
    assert warnings.filters == original_filters
    with pytest.raises(UserWarning):
        warnings.warn("raised", stacklevel=1)


def test_ignore_warnings_restores_filters_after_overlapping_library_calls():
    original = list(warnings.filters)
    has_entered, may_exit = threading.Event(), threading.Event()

    def call_library():
        with ignore_warnings(), warnings.catch_warnings():
            has_entered.set()
            may_exit.wait(10)

    thread = threading.Thread(target=call_library)
    with ignore_warnings(), warnings.catch_warnings():
        warnings.resetwarnings()  # as scikit-learn's `Parallel` does
        thread.start()
        assert has_entered.wait(10)
    may_exit.set()
    thread.join()
    assert warnings.filters == original
