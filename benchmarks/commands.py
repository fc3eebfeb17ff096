"""The commands as whole processes, and how an audit grows with its file."""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import datasets
from benchmarks.measurement import convert_to_megabytes

# An intermediate process, since a child's peak memory would start from that of a large parent.
LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
seconds = time.perf_counter() - start_time
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, code)
"""


class CommandResult(NamedTuple):
    seconds: float
    megabytes: float
    is_finished: bool


def run_command(directory, command, **environment):
    """Run `suffice` with the arguments in the string `command`, and measure it."""
    program = Path(sys.executable).with_name("suffice")
    process = subprocess.run(
        [sys.executable, "-c", LAUNCHER, program, *command.split()],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    seconds, max_rss, exit_code = map(float, process.stdout.split())
    assert exit_code in (0, 3), process.stderr
    return CommandResult(seconds, convert_to_megabytes(max_rss), exit_code == 0)


def benchmark_commands(data_directory):
    """Time a question with and without compiled kernels, and audits of two sizes."""
    table = [["command", "rows", "seconds", "ms a row", "peak MB"]]
    model, _, _ = datasets.fit_ranker(data_directory, "mq2008", 100, 31)
    test_path = data_directory / "ltr" / "mq2008-fold1-test.txt.gz"
    text = gzip.decompress(test_path.read_bytes()).decode()
    row_count = f"{len(text.splitlines()):,}"
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model.booster_.save_model(directory / "model.txt")
        (directory / "test.txt").write_text(text)
        question = "why-top model.txt test.txt 0 3"
        for command in ("--help", question, f"{question} --report page.html"):
            run_command(directory, command)  # warms the caches
            results = [run_command(directory, command) for _ in range(5)]
            seconds = median(result.seconds for result in results)
            megabytes = median(result.megabytes for result in results)
            rows_cell = "" if command == "--help" else row_count
            table.append([command, rows_cell, f"{seconds:.2f}", "", f"{megabytes:.0f}"])

        cold = run_command(directory, question, NUMBA_CACHE_DIR=str(directory / "kernels"))
        label = "the same question, first run"
        table.append([label, row_count, f"{cold.seconds:.1f}", "", f"{cold.megabytes:.0f}"])

        copies = "".join(text.replace("qid:", f"qid:{index}-") for index in range(40))
        lines, command = copies.splitlines(keepends=True), "audit model.txt log.txt"
        for line_count in (10_000, 100_000):
            (directory / "log.txt").write_text("".join(lines[:line_count]))
            result = run_command(directory, command)
            times = f"{result.seconds:.1f}", f"{1000 * result.seconds / line_count:.2f}"
            table.append([command, f"{line_count:,}", *times, f"{result.megabytes:.0f}"])
    return table
