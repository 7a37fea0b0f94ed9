"""What the page shows of a finding's reproducer: the graphs, the plot, the input and the command."""

import json
import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from equiv.diagnose.bug_report import graph_text
from equiv.diagnose.reproducer import MANIFEST, Reproducer, read_reproducer
from equiv.errors import EquivError
from equiv.graph.holdings import without_values
from equiv.lossy.emulate import as_declared
from equiv.optimizers.family import Stage
from equiv.oracle.gaps import leaves
from equiv.provider_names import runs_code_of_the_users
from equiv.report.drawing import Drawing, side_by_side
from equiv.report.plot import Plot, plot
from equiv.scratch import scratch_folder
from equiv.tolerance import Array, excerpt
from equiv.verdict import Mismatch, Result, Verdict

_MAX_INPUTS, _MAX_LINES, _MAX_LINE = 8, 16, 200


@dataclass(frozen=True)
class Exhibit:
    drawings: Sequence[Drawing] = ()  # the original, and then the optimized graph unless the pass crashed
    sides: tuple[str, str] = ("original", "optimized")  # what the two values of the mismatch came from
    texts: Sequence[str] = ()
    plot: Plot | None = None
    inputs: Sequence[tuple[str, Array, list[str]]] = ()  # each with its name, and its values in words
    more_inputs: int = 0
    mismatch: Mismatch | None = None  # on the reduced graphs, unlike the result's
    command: str = ""
    remark: str = ""
    is_private: bool = False  # so its values are left out


def exhibit(result: Result) -> Exhibit:
    """A reproducer that is gone or damaged costs its finding the pictures, and not the report its page."""
    if not result.reproducer:
        figures = result.measurement
        if result.verdict is Verdict.DRIFT and figures and figures.gap and figures.noise is not None:
            return Exhibit(plot=plot([(figures.noise, figures.gap)]))
        return Exhibit()
    folder = Path(result.reproducer)
    try:
        with scratch_folder() as scratch:
            stored = read_reproducer(folder, scratch, math.inf)
            if stored.programs[0]:  # only one side is a graph, if any is
                return Exhibit(command=_command(folder, (), stored.provider))
            if not result.private or result.withheld is None:
                return _of_reproducer(folder, stored, result.first_tensor)
            optimized = stored.optimized and without_values(stored.optimized)
            stored = replace(stored, original=without_values(stored.original), optimized=optimized, feeds=None)
            return replace(_of_reproducer(folder, stored, result.first_tensor), mismatch=None, is_private=True)
    except (EquivError, OSError, ValueError, KeyError, TypeError) as error:
        return Exhibit(remark=f"The graphs cannot be shown: {error}")


def _of_reproducer(folder: Path, stored: Reproducer, focus: str | None) -> Exhibit:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    is_one_model = bool(stored.options["cross_provider"])
    original, optimized = stored.original, None if is_one_model else stored.optimized
    if optimized and stored.options.get("lossy"):
        optimized = as_declared(optimized)
    arrays = list(leaves(stored.feeds or {}).items())
    # Under a fixed tolerance no noise is measured, and its zeros would mislead.
    measured = stored.options["atol"] is None and stored.options["rtol"] is None
    users = [stage.name for stage in stored.stages if stage.family == "user"]
    # A function handed over in Python has only its bare name, which no command line can import.
    unnamed = [name for name in users if ":" not in name]
    points = plot(manifest["scatter"])  # it lacks the elements that became NaN or Inf, which may be all that differ
    return Exhibit(
        sides=("cpu", stored.provider) if is_one_model else Exhibit.sides,
        drawings=side_by_side(original.proto, optimized.proto if optimized else None, focus),
        texts=[graph_text(model) for model in (original, optimized) if model],
        plot=points if measured and points and points.count_beyond else None,
        inputs=[(name, value, _values(value)) for name, value in arrays[:_MAX_INPUTS]],
        more_inputs=len(arrays[_MAX_INPUTS:]),
        mismatch=manifest["mismatch"] and Mismatch(**manifest["mismatch"]),
        command=_command(folder, stored.stages if users and not unnamed else (), stored.provider),
        remark=f"To apply {unnamed[0]} again, add --passes FILE.py:{unnamed[0]}" if unnamed else "",
    )


def _values(array: Array) -> list[str]:
    text = excerpt(array)
    # Shrinking leaves mostly zeros, and an excerpt would skip the few elements that matter.
    if "..." in text and array.dtype.kind != "O" and 0 < np.count_nonzero(array) < _MAX_LINES:
        return ["zeros, except", *(f"{at.tolist()} = {array[tuple(at)]!s}" for at in np.argwhere(array))]
    lines = [line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]} ..." for line in text.split("\n") if line]
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], "... the rest is in inputs.npz"]


def _command(folder: Path, stages: Sequence[Stage], provider: str) -> str:
    words = ["equiv", "replay", f"./{folder}" if str(folder).startswith("-") else str(folder)]
    words += ["--passes", "+".join(map(str, stages))] if stages else []
    words += ["--providers", provider] if runs_code_of_the_users(provider) else []
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """The page spells control characters out, so they take the quotes in which a shell reads them back."""
    if word.isprintable():
        return shlex.quote(word)
    plain = set(range(32, 127)) - set(b"'\\!")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
