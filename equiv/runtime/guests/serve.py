"""Loads and runs graphs for equiv, with the `on_*.py` that is named on the command line."""

import io
import os
import pickle
import runpy
import sys
import warnings
from typing import IO, Any

import numpy as np

# An answer starts with this, with None, or with the types of what was raised.
DIED = "died"


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        """NumPy's own pickles do not pass between its versions."""
        if not isinstance(value, (np.ndarray, np.generic)):
            return None
        array = np.asarray(value)
        if array.dtype.kind in "OUS":
            return "object", array.shape, array.reshape(-1).tolist()
        return array.dtype.name, array.shape, array.tobytes()


class _Reader(pickle.Unpickler):
    def persistent_load(self, parts: Any) -> Any:
        dtype, shape, data = parts
        return (np.array(data, object) if dtype == "object" else np.frombuffer(data, dtype).copy()).reshape(shape)

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"a {module}.{name} is no array")


def send(pipe: IO[bytes], message: Any) -> None:
    whole = io.BytesIO()  # or a value that cannot be written would leave half a message
    _Writer(whole, 4).dump(message)
    pipe.write(whole.getbuffer())
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    return _Reader(pipe).load()


def _plain(value: Any) -> Any:
    """A runtime may answer with tensors of its own class."""
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, dict) else np.asarray(value)


def main(file: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Runtimes print and may read; keep them off the two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        runtime = runpy.run_path(file)
    except Exception as error:
        send(replies, _raised(error))
        return
    send(replies, (None, runtime["VERSION"]))
    # This process has imported the runtime and never used it, so a fork of it is a fresh one that starts at once.
    while sys.platform == "linux" and (child := os.fork()):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        send(replies, (DIED, status))  # once equiv is gone, this ends the process
    _serve(runtime, requests, replies)


def _serve(runtime: dict[str, Any], requests: io.BufferedReader, replies: IO[bytes]) -> None:
    graphs: dict[int, Any] = {}

    def answer(action: str, key: int, content: Any) -> Any:
        if action == "check":
            return runtime["check"](**content) if "check" in runtime else None
        if action == "load":
            graphs[key] = runtime["load"](content[0], **content[1])
            return None
        return _plain(graphs[key](content))

    while requests.peek(1):
        unused, *request = receive(requests)
        if request[0] == "end":
            break
        for key in unused:
            graphs.pop(key, None)
        try:
            send(replies, (None, answer(*request)))
        except Exception as error:
            send(replies, _raised(error))
    os._exit(0)  # some runtimes hang or crash as they unload


def _raised(error: Exception) -> tuple[list[str], str]:
    return [kind.__name__ for kind in type(error).__mro__], str(error)


if __name__ == "__main__":
    main(sys.argv[1])
