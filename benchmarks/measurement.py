"""Measurement of time and memory."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median


def time_call(function, *arguments, **options):
    """Return the result of a call, and its wall-clock seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start_time


def measure_cpu_time(function, *arguments):
    """Return the result of a call, and the CPU seconds of this process during it."""
    start_time = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start_time


def time_best_call(function, *arguments):
    """Return `time_call`, with the best of three if it is so short that a pause would dominate."""
    result, seconds = time_call(function, *arguments)
    if seconds < 0.1:
        seconds = min(seconds, *(time_call(function, *arguments)[1] for _ in range(2)))
    return result, seconds


def time_per_item(function, items):
    """Call `function` on each of `items`, and return the results and their seconds."""
    runs = [time_call(function, item) for item in items]
    return [result for result, _ in runs], [seconds for _, seconds in runs]


def format_milliseconds(seconds, decimals=0):
    """Return a duration in milliseconds, without the unit."""
    return f"{1000 * seconds:.{decimals}f}"


def format_median_and_worst(seconds):
    """Return the median of some durations and, in brackets, the longest, in milliseconds."""
    return f"{format_milliseconds(median(seconds), 1)} ({format_milliseconds(max(seconds), 1)})"


def convert_to_megabytes(max_rss):
    """Convert `ru_maxrss`, which is in bytes on macOS and in kilobytes elsewhere."""
    return max_rss / (2**20 if sys.platform == "darwin" else 2**10)


def get_peak_megabytes():
    """Return the peak resident memory of this process."""
    return convert_to_megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def run_in_new_process(function, *arguments):
    """Call `function` in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
