"""Says what a run is doing: a bar on a terminal, and a line now and then in a log."""

import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as ProgressBar

from equiv.engine.events import Event, Progress
from equiv.report.terminal import say
from equiv.text import printable

# Seconds between updates. A quick check leaves a log clean.
BAR_INTERVAL, LOG_INTERVAL = 0.25, 15
_LOG_WIDTH = 200  # a runtime's complaint can be much longer


def with_progress(events: Iterable[Event], activity: Callable[[], Sequence[str]]) -> Iterator[Event]:
    """`activity` says what the workers are doing."""
    console, latest = Console(stderr=True), Progress("starting")
    columns = SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = ProgressBar(*columns, console=console, transient=True)
    task, start, ended = bar.add_task(latest.text, total=None), time.monotonic(), threading.Event()

    def report() -> None:
        while not ended.wait(BAR_INTERVAL if console.is_terminal else LOG_INTERVAL):
            text = "; ".join([latest.text, *dict.fromkeys(activity())])
            if console.is_terminal:  # never quite complete, since that would stop the spinner and the clock
                description = printable(text)[: max(console.width - 35, 20)]
                bar.update(task, description=description, completed=latest.done, total=latest.total + 0.01)
            else:
                say(
                    f"[{time.monotonic() - start:.0f} s] {textwrap.shorten(text, _LOG_WIDTH, placeholder=' ...')}",
                    stderr=True,
                )

    threading.Thread(target=report, daemon=True).start()
    with bar if console.is_terminal else nullcontext():
        try:
            for event in events:
                latest = event if isinstance(event, Progress) else latest
                yield event
        finally:
            ended.set()
