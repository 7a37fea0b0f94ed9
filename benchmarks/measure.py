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
_TICK_SECONDS = 0.02
_CENSUS_SHARE = 0.02  # of the time; reading a process's page tables takes time from it


@dataclass(order=True)
class Cost:
    seconds: float
    peak_mb: float  # proportional set size, over all processes
    scratch_mb: float  # in the temporary folder

    def __str__(self):
        return f"{self.seconds:6.1f} s {self.peak_mb:7,.0f} MB, and {self.scratch_mb:,.0f} MB on disk"


def equiv(*arguments):
    return [BIN / "equiv", *arguments, "--providers", "cpu"]


def measure(*commands, expect=0):
    """Runs the commands in turn. Each must exit with the status to `expect`, or with one of several."""
    start = time.perf_counter()
    peaks = [_peak_bytes(command, expect) for command in commands]
    return Cost(time.perf_counter() - start, *(max(each) / 1e6 for each in zip(*peaks, strict=True)))


def in_turns(*jobs, rounds):
    """Every cost of each job, which is a list of commands. They alternate, so a slow spell of the machine hits all."""
    return list(zip(*([measure(*job) for job in jobs] for _ in range(rounds)), strict=True))


def _peak_bytes(command, expect):
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, "TMPDIR": scratch}
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, env=environment)
        memory = disk = due = 0
        while process.poll() is None:
            if (start := time.perf_counter()) > due:
                with contextlib.suppress(psutil.Error, OSError):
                    family = [process, *process.children(recursive=True)]
                    memory = max(memory, sum(member.memory_full_info().pss for member in family))
                    disk = max(disk, sum(file.stat().st_size for file in Path(scratch).rglob("*")))
                due = start + (time.perf_counter() - start) / _CENSUS_SHARE
            time.sleep(_TICK_SECONDS)
        if process.returncode not in (expect if isinstance(expect, tuple) else (expect,)):
            log.seek(0)
            sys.exit(f"{command} exited with {process.returncode}:\n{log.read()[-3000:]}")
    return memory, disk
