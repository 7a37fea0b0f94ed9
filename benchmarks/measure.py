"""Times a command as a whole process, and watches the memory of everything that it starts."""

import contextlib
import itertools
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
_TICK_SECONDS = 0.02
_TICKS_PER_CENSUS = 12  # listing processes is slow enough to take time from the one being measured


@dataclass(order=True)
class Cost:
    seconds: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:6.1f} s {self.peak_mb:7,.0f} MB"


def equiv(*arguments):
    return [BIN / "equiv", *arguments, "--providers", "cpu"]


def measure(*commands):
    """Runs the commands in turn."""
    start = time.perf_counter()
    peak = max(map(_peak_bytes, commands))
    return Cost(time.perf_counter() - start, peak / 1e6)


def in_turns(*jobs, rounds):
    """Every cost of each job, which is a list of commands. They alternate, so a slow spell of the machine hits all."""
    return list(zip(*([measure(*job) for job in jobs] for _ in range(rounds)), strict=True))


def _peak_bytes(command):
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT)
        peak, family = 0, []
        for tick in itertools.count():
            if process.poll() is not None:
                break
            with contextlib.suppress(psutil.Error):
                if tick % _TICKS_PER_CENSUS == 0:
                    family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(map(_resident, family)))  # a page that two processes share counts twice
            time.sleep(_TICK_SECONDS)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} exited with {process.returncode}:\n{log.read()[-3000:]}")
    return peak


def _resident(process):
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0
