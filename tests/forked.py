"""Runs a generator in a process of its own, for graphs on which ONNX Runtime dies or hangs."""

import multiprocessing


class Died(Exception):
    def __init__(self, exitcode):
        super().__init__(f"exit code {exitcode}")
        self.by_signal = exitcode < 0  # and not of an exception in Python


def forked(items, hang_seconds=None):
    """What `items` yields. Raises Died if its process ends early, or is silent for `hang_seconds`."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_send, args=(items, theirs))
    process.start()
    theirs.close()
    try:
        while ours.poll(hang_seconds):
            yield ours.recv()
    except EOFError:
        process.join()
    finally:
        process.kill()
        process.join()
    if process.exitcode:
        raise Died(process.exitcode)


def _send(items, pipe):
    for item in items:
        pipe.send(item)
