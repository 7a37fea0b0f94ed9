"""The worker's side: runs the calls that arrive on its standard input."""

import gc
import importlib
import os
import pickle
import sys
import traceback
from typing import Any, NoReturn

from equiv.errors import EquivError
from equiv.isolation import steps
from equiv.isolation.memory import Garbage
from equiv.isolation.reaper import kill_descendants


def serve(respawns: bool, preload: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Passes print and may read; keep them off the two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(topic: str, content: Any) -> None:
        try:
            replies.write(pickle.dumps((topic, content), pickle.HIGHEST_PROTOCOL))
            replies.flush()
        except BrokenPipeError:
            _leave_as_an_orphan()

    steps.listeners.append(send)
    import_for_good(preload)
    # This process has imported the runtime and never used it, so a fork of it is safe, and starts at once.
    while respawns and (child := os.fork()):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        send("died", status)  # once the parent is gone, this ends the process
    garbage = Garbage()
    while requests.peek(1):
        try:
            folder, function, arguments = pickle.load(requests)
            os.chdir(folder)
            send("result", function(*arguments))
        except EquivError as error:
            send("refused", str(error))
        except Exception:
            send("raised", traceback.format_exc())
        garbage.collect_if_large()
    _leave_as_an_orphan()


def import_for_good(module: str) -> None:
    gc.disable()  # imports leave no garbage, and what they make need never be scanned
    importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _leave_as_an_orphan() -> NoReturn:
    """Once this process is gone, the reaper could no longer find what it started."""
    kill_descendants(os.getpid())
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1] == "True", sys.argv[2])
