"""Running batches of jobs on a Dask cluster, with recovery from the death of a worker."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import islice
from typing import Any

from suffice.exceptions import SufficeError

CONNECT_TIMEOUT = 10.0  # seconds
WORKER_TIMEOUT = 60.0  # seconds that a cluster may have no worker
POLL_INTERVAL = 1.0  # seconds
BATCHES_PER_THREAD = 2  # in flight, so that a thread never waits for its next batch
WORKER_KILLED_MESSAGE = "Each worker that tried this question died, perhaps for lack of memory."

type Batch = list[Any]
type TimedResults = tuple[list[Any], float]  # a batch's results, and its duration in seconds


def connect_client(address: str) -> Any:
    """Return a Dask client for the scheduler at `address`, or raise `SufficeError`."""
    try:
        from distributed import Client
    except ImportError:
        raise SufficeError('`scheduler` needs Dask: pip install "dask[distributed]".') from None
    try:
        return Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SufficeError(f"Cannot reach a Dask scheduler at {address!r}: {error}.") from error


@contextmanager
def publish_bytes(client: Any, content: bytes) -> Iterator[str]:
    """Store `content` on the scheduler for the block, and yield its key for `fetch_bytes`.

    Unlike scattered data, a published data set survives the death of any worker.
    """
    key = f"suffice-{secrets.token_hex(16)}"
    client.publish_dataset(content, name=key)
    try:
        yield key
    finally:
        if client.status == "running":
            client.unpublish_dataset(key)


def fetch_bytes(key: str) -> Any:
    """Return, on a worker, the content that `publish_bytes` stored under `key`."""
    from distributed import get_client

    return get_client().get_dataset(key)


class ClusterRunner:
    """Runs batches on a cluster, and isolates the jobs that kill workers.

    Dask abandons a task after a few of its workers have died, and also every task that was queued
    on them. So each job of such a batch is retried alone, while nothing else runs, and only a job
    that fails again is reported as a failure.

    Parameters
    ----------
    client
        A Dask client.
    run_payload
        Runs a serialized batch, on a worker.
    serialize_batch
        Serializes a batch, in this process.
    report_failure
        Builds the result of a job that kills its workers, from the job and a message.
    """

    def __init__(
        self,
        client: Any,
        run_payload: Callable[[bytes], TimedResults],
        serialize_batch: Callable[[Batch], bytes],
        report_failure: Callable[[Any, str], Any],
    ) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._run_payload = run_payload
        self._serialize_batch = serialize_batch
        self._report_failure = report_failure
        self._thread_count = 1
        self._next_poll_time = 0.0
        self._last_worker_time = time.monotonic()

    def run_batches(self, batches: Iterator[Batch]) -> Generator[TimedResults]:
        """Run `batches`, and yield their results in order.

        Parameters
        ----------
        batches
            Consumed only as the cluster has capacity.

        Yields
        ------
        TimedResults
            One for each batch, or for each job of a batch that was retried.

        Raises
        ------
        SufficeError
            If the scheduler stops, or has no worker for `WORKER_TIMEOUT` seconds.
        """
        queue = deque[tuple[Batch, Future[TimedResults]]]()
        running = set[Future[TimedResults]]()
        try:
            while True:
                free_slots = BATCHES_PER_THREAD * self._thread_count - len(running)
                for batch in islice(batches, max(0, free_slots)):
                    future = self._submit_batch(batch)
                    queue.append((batch, future))
                    running.add(future)
                if not queue:
                    return
                running = self._wait_for_futures(running, FIRST_COMPLETED)
                while queue and queue[0][1].done():
                    batch, future = queue.popleft()
                    results = self._get_results(future)
                    if results is None:
                        running = self._wait_for_futures(running, ALL_COMPLETED)
                        yield from map(self._run_isolated, batch)
                    else:
                        yield results
        finally:
            self._executor.shutdown(wait=False)

    def _run_isolated(self, job: Any) -> TimedResults:
        """Run `job` as a batch of one, and report it as a failure if it kills its workers."""
        future = self._submit_batch([job])
        self._wait_for_futures({future}, ALL_COMPLETED)
        results = self._get_results(future)
        if results is None:
            return [self._report_failure(job, WORKER_KILLED_MESSAGE)], 1.0  # a nominal duration
        return results

    def _submit_batch(self, batch: Batch) -> Future[TimedResults]:
        """Serialize `batch` and submit it to the cluster."""
        future: Future[TimedResults] = self._executor.submit(
            self._run_payload, self._serialize_batch(batch)
        )
        return future

    def _get_results(self, future: Future[TimedResults]) -> TimedResults | None:
        """Return a finished batch's results, or None if Dask abandoned it."""
        from distributed import KilledWorker

        if future.cancelled():
            raise SufficeError("The Dask scheduler has stopped, or cancelled the work.")
        return None if isinstance(future.exception(), KilledWorker) else future.result()

    def _wait_for_futures(self, futures: set[Future[Any]], return_when: str) -> set[Future[Any]]:
        """Wait as `concurrent.futures.wait` does, and return the futures that still run."""
        while True:
            done, running = wait(futures, POLL_INTERVAL, return_when)
            self._poll_workers()
            if not running or (done and return_when == FIRST_COMPLETED):
                return running

    def _poll_workers(self) -> None:
        """Update the thread count, and raise if the cluster has had no worker for too long."""
        now = time.monotonic()
        if now < self._next_poll_time:
            return
        self._next_poll_time = now + POLL_INTERVAL
        try:
            thread_count = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise SufficeError(f"The Dask scheduler has stopped: {error}.") from error
        if thread_count:
            self._thread_count, self._last_worker_time = thread_count, now
        elif now - self._last_worker_time > WORKER_TIMEOUT:
            raise SufficeError(
                f"The Dask cluster has had no worker for {WORKER_TIMEOUT:.0f} s. Start one; an "
                "audit can then resume."
            )
