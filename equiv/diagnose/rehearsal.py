"""Runs a script before it goes into a report, to learn whether it shows the fault and what it prints."""

import contextlib
import io
import re
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto

from equiv.diagnose.script import Script
from equiv.errors import brief
from equiv.isolation.steps import step
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.optimizers.apply import described
from equiv.optimizers.bundle import silence
from equiv.text import crash_site
from equiv.verdict import Kind, Result, Verdict

_MOST_RETURNED_BYTES = 1e6  # a larger result is not shown
# Of the words in equiv's complaint. The script's has them all, but for the names that another call makes up.
_SHARED_WORDS = 0.5


@dataclass(frozen=True)
class Rehearsal:
    printed: str
    status: object = 1
    error: str | None = None  # as equiv describes a pass's
    place: str | None = None  # of the error: "before", "in" or "after" the pass
    signal: str | None = None
    result: ModelProto | None = None  # what the pass made


def rehearse(caller: Caller, script: Script, folder: Path, timeout: float) -> Rehearsal | None:
    """In a worker that has the tool loaded, where it takes milliseconds. None if it hangs."""
    try:
        return caller.call(_run, script.text(), script.applying, folder, timeout=timeout)
    except WorkerFailed as failure:
        died = re.search(r"died of (\w+)", failure.cause)
        return Rehearsal(f"(the process dies of {died[1]})", signal=died[1]) if died else None


def shows(seen: Rehearsal, failure: Result, script: Script) -> bool:
    """Whether the script failed as equiv saw it fail, and not for a reason of its own."""
    if seen.signal:
        return seen.signal in failure.message
    if failure.verdict is Verdict.CRASHED:
        return seen.place == "in" and _is_the_crash(str(seen.error), failure.message)
    if failure.kind in (Kind.INVALID, Kind.RUNTIME_ERROR) or seen.error:
        places = ("in", "after") if script.snippet.session else ("after",)
        return seen.place in places and _is_the_complaint(seen.printed, failure.message)
    return seen.status == 1 and seen.printed.endswith("DIFFERENT")


def _is_the_crash(error: str, message: str) -> bool:
    site = crash_site(message)
    if re.search(r" in \S+ \(", site):
        return crash_site(f"the pass raised {error}") == site
    return _is_the_complaint(error, message)  # native code has no frame


def _is_the_complaint(printed: str, message: str) -> bool:
    complaint = message.partition(": ")[2] or message
    expected, found = (set(re.findall("[A-Za-z]{3,}", text)) for text in (complaint.partition("; if ")[0], printed))
    return len(expected & found) >= _SHARED_WORDS * len(expected)


def _run(code: str, applying: str, folder: Path) -> Rehearsal:
    file, printed = str(folder / "script.py"), io.StringIO()
    names: dict[str, Any] = {"__name__": "__main__", "__file__": file}
    status: object = 0
    error = place = None
    try:
        with step("run the report's script"), silence(), contextlib.redirect_stdout(printed):
            exec(compile(code, file, "exec"), names)
    except SystemExit as ending:
        status = ending.code
    except Exception as raised:
        # The rest of a traceback would show the paths of this machine.
        printed.write(f"{type(raised).__name__}: {brief(raised, 600)}")
        lines = [frame.lineno or 0 for frame in traceback.extract_tb(raised.__traceback__) if frame.filename == file]
        status, error, place = 1, described(raised), _place(code, applying, lines[0] if lines else 0)
    made = names.get("model")
    is_shown = isinstance(made, ModelProto) and place in (None, "after") and made.ByteSize() <= _MOST_RETURNED_BYTES
    return Rehearsal(printed.getvalue().strip(), status, error, place, result=made if is_shown else None)


def _place(code: str, applying: str, line: int) -> str:
    if not applying:  # one model, on two providers
        return "after" if line > code.count("\n", 0, code.rindex("load(model, provider=")) + 1 else "before"
    first = code.count("\n", 0, code.rindex(applying)) + 1
    if line < first:
        return "before"
    return "in" if line <= first + applying.count("\n") else "after"
