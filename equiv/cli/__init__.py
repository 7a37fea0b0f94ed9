"""The command line. Nothing here imports NumPy or ONNX until a command runs."""

import os
import sys

from equiv.isolation.memory import MALLOC_TUNING


def main() -> None:
    _restart_with_malloc_tuned()
    from equiv.cli.program import run_program  # or it would be imported on both sides of the restart

    run_program()


def _restart_with_malloc_tuned() -> None:
    """Workers are forks of this process, and the C library reads its settings only as a process starts."""
    is_the_program = sys.argv[0].rpartition("/")[2] in ("equiv", "__main__.py")
    if is_the_program and sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "GLIBC_TUNABLES": MALLOC_TUNING})
