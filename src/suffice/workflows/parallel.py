"""Running jobs in order, on local processes through joblib or on a Dask cluster.

Jobs travel in batches. A `BoundModel` that they refer to is published once and cached by each
worker, so that its engine is not rebuilt for every batch.
"""

import pickle
import secrets
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache, partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import cloudpickle

from suffice.exceptions import SufficeError
from suffice.explain.context import BoundModel
from suffice.workflows.cluster import (
    Batch,
    ClusterRunner,
    TimedResults,
    connect_client,
    fetch_bytes,
    publish_bytes,
)

TARGET_BATCH_SECONDS = 0.2  # amortizes the cost of a message, and keeps results streaming
MAX_CACHED_MODELS = 4  # in each worker

_cache_lock = Lock()


class ModelHandle(NamedTuple):
    """A reference to a published `BoundModel`: `fetch(key)` returns its pickle."""

    fetch: Callable[[Any], bytes]
    key: Any


class JobHandler[Job, Result](NamedTuple):
    """The functions that turn a job into a result.

    Attributes
    ----------
    run
        Computes the result, on a worker.
    report_failure
        Builds a result from an error message, for a job that kills a cluster's workers.
    """

    run: Callable[[Job], Result]
    report_failure: Callable[[Job, str], Result]


def run_in_order[Job, Result](
    handler: JobHandler[Job, Result],
    jobs: Iterable[Job],
    bound_models: Iterable[BoundModel],
    n_jobs: int,
    scheduler: str | None = None,
) -> Generator[Result]:
    """Run `jobs`, and yield each result as soon as it and all earlier ones are ready.

    Parameters
    ----------
    handler
        The functions that process a job.
    jobs
        Consumed lazily.
    bound_models
        The models that the jobs refer to.
    n_jobs
        The number of workers, as for joblib.
    scheduler
        The address of a Dask scheduler. It overrides `n_jobs` and joblib's backend.

    Yields
    ------
    Result
        One for each job, in order.

    Raises
    ------
    SufficeError
        If a model cannot be pickled, a local worker dies, or the cluster is unavailable.
    """
    if n_jobs == 1 and scheduler is None:
        yield from map(handler.run, jobs)
        return
    import joblib

    backend, _ = joblib.parallel.get_active_backend()
    with ExitStack() as stack:
        client = getattr(backend, "client", None)
        if scheduler is not None:
            client = stack.enter_context(connect_client(scheduler))
        if client is None and getattr(backend, "uses_threads", False):
            yield from _run_locally(handler.run, jobs, n_jobs)
            return
        handles = {
            id(bound_model): stack.enter_context(_publish_model(bound_model, client))
            for bound_model in bound_models
        }
        serialize_batch = partial(_serialize_batch, handler.run, handles)
        batcher = _AdaptiveBatcher(iter(jobs))
        if client is None:
            timed_results = _run_locally(_run_payload, map(serialize_batch, batcher), n_jobs)
        else:
            runner = ClusterRunner(client, _run_payload, serialize_batch, handler.report_failure)
            timed_results = runner.run_batches(iter(batcher))
        for results, seconds in stack.enter_context(closing(timed_results)):
            batcher.update_batch_size(len(results), seconds)
            yield from results


def validate_n_jobs(n_jobs: Any) -> None:
    """Raise `SufficeError` unless `n_jobs` is a nonzero integer."""
    if type(n_jobs) is not int or n_jobs == 0:
        raise SufficeError(
            f"`n_jobs` must be a number of processes, or -1 for all cores; got {n_jobs!r}."
        )


class _AdaptiveBatcher:
    """Splits jobs into batches that take about `TARGET_BATCH_SECONDS` each."""

    def __init__(self, jobs: Iterator[Any]) -> None:
        self._jobs = jobs
        self._batch_size = 1

    def __iter__(self) -> Iterator[Batch]:
        return iter(lambda: list(islice(self._jobs, self._batch_size)), [])

    def update_batch_size(self, job_count: int, seconds: float) -> None:
        """Adapt to the duration of a finished batch. The size at most doubles."""
        target_size = 1 + int(job_count * TARGET_BATCH_SECONDS / seconds)
        self._batch_size = min(2 * self._batch_size, target_size)


def _run_locally(run_job: Callable[[Any], Any], jobs: Iterable[Any], n_jobs: int) -> Generator[Any]:
    """Yield `run_job(job)` for each job, computed on joblib's active backend."""
    import joblib
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    parallel = joblib.Parallel(n_jobs, return_as="generator", batch_size=1)
    try:
        yield from parallel(map(joblib.delayed(run_job), jobs))
    except TerminatedWorkerError:
        raise SufficeError("A worker died, perhaps for lack of memory. Lower `n_jobs`.") from None


def _serialize_batch(
    run_job: Callable[[Any], Any], handles: dict[int, ModelHandle], batch: Batch
) -> bytes:
    """Pickle `run_job` and `batch`, with each published model replaced by its handle."""

    class HandlePickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in handles:
                return _get_cached_model, (handles[id(value)],)
            return super().reducer_override(value)

    buffer = BytesIO()
    HandlePickler(buffer).dump((run_job, batch))
    return buffer.getvalue()


def _run_payload(payload: bytes) -> TimedResults:
    """Run a serialized batch on a worker, and return its results and a positive duration."""
    run_job, batch = pickle.loads(payload)
    start_time = time.perf_counter()
    results = list(map(run_job, batch))
    return results, time.perf_counter() - start_time + 1e-9


def _get_cached_model(handle: ModelHandle) -> Any:
    """Return the worker's copy of a model. The lock keeps two threads from both loading it."""
    with _cache_lock:
        return _load_model(handle)


@lru_cache(MAX_CACHED_MODELS)
def _load_model(handle: ModelHandle) -> Any:
    """Fetch and unpickle a published model."""
    return pickle.loads(handle.fetch(handle.key))


@contextmanager
def _publish_model(bound_model: BoundModel, client: Any) -> Iterator[ModelHandle]:
    """Store a model's pickle on the Dask `client`, or in a temporary file if that is None."""
    content = pickle.dumps(bound_model)
    if client is not None:
        with publish_bytes(client, content) as key:
            yield ModelHandle(fetch_bytes, key)
        return
    with tempfile.TemporaryDirectory(prefix="suffice-") as directory:
        path = Path(directory) / secrets.token_hex(16)  # unique, since it is a cache key
        path.write_bytes(content)
        yield ModelHandle(Path.read_bytes, path)
