"""Times a command as a whole process, and watches the memory of everything that it starts."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
BIN = Path(sys.executable).parent


@dataclass
class Cost:
    seconds: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:6.1f} s {self.peak_mb:7,.0f} MB"


def measure(*commands, repeats=1):
    """Runs the commands in turn. With repeats, the run with the median time."""
    costs = sorted((_once(commands) for _ in range(repeats)), key=lambda cost: cost.seconds)
    return costs[len(costs) // 2]


def equiv(*arguments):
    return [BIN / "equiv", *arguments, "--providers", "cpu"]


def _once(commands):
    start, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryFile("w+") as log:
            process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT)
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    # Resident sizes, summed: a page that two processes share counts twice.
                    peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
                time.sleep(0.03)
            if process.returncode:
                log.seek(0)
                sys.exit(f"{command} exited with {process.returncode}:\n{log.read()[-3000:]}")
    return Cost(time.perf_counter() - start, peak / 1e6)
