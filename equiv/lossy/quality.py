"""How near a conversion's outputs are to the original's, in the usual figures, and whether they meet a budget."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from equiv.graph.index import Graph
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.interval import REALS
from equiv.oracle.discrepancies import finite_or_none
from equiv.oracle.gaps import Leaves
from equiv.tolerance import Array, is_float
from equiv.verdict import Quality

_SCORES = re.compile("logit|prob|score", re.IGNORECASE)
_AT_MOST = ("kl", "max_abs")
_OF_LOGITS = ("top1", "kl")
_CHUNK = 2**20  # elements in float64 at a time


@dataclass
class Sums:
    """Over all the elements of one tensor, on any number of inputs."""

    original: float = 0
    optimized: float = 0
    product: float = 0
    gap: float = 0
    peak: float = 0
    rows: int = 0
    agreed: int = 0
    divergence: float = 0
    are_labels: bool = False

    def add(self, a: Array, b: Array, *, scores: bool = False) -> None:
        width = a.shape[-1] if a.ndim and a.size else 1
        a, b, height = a.reshape(-1, width), b.reshape(-1, width), max(1, _CHUNK // width)
        for start in range(0, len(a), height):
            x, y = (part[start : start + height].astype(np.float64) for part in (a, b))
            if scores and width > 1 and is_float(a.dtype):
                self._add_scores(x, y)
            if not is_float(a.dtype):  # labels or indices, each of which names a winner
                self.rows, self.agreed, self.are_labels = self.rows + x.size, self.agreed + int((x == y).sum()), True
            if not (is_finite := np.isfinite(x)).all():
                x, y = x[is_finite], y[is_finite]
            gap = x - y
            self.original += float(np.vdot(x, x))
            self.optimized += float(np.vdot(y, y))
            self.product += float(np.vdot(x, y))
            self.gap += float(np.vdot(gap, gap))
            self.peak = float(np.maximum(self.peak, np.abs(gap).max(initial=0)))

    def _add_scores(self, x: Array, y: Array) -> None:
        has_a_winner = ~np.isnan(x).any(1)
        if not has_a_winner.any():
            return
        x, y = (x, y) if has_a_winner.all() else (x[has_a_winner], y[has_a_winner])
        are_probabilities = x.min() >= 0 and np.allclose(x.sum(1), 1, atol=1e-2)
        # A quantized probability is often 0, from which the divergence would be infinite.
        p, q = (_log_softmax(np.log(np.maximum(part, 1e-12)) if are_probabilities else part) for part in (x, y))
        self.rows += len(x)
        self.agreed += int(np.count_nonzero(x.argmax(1) == y.argmax(1)))
        self.divergence += float(np.where(np.isfinite(p), np.exp(p) * (p - q), 0).sum())

    @property
    def figures(self) -> dict[str, float]:
        """NaN where the optimized model gave NaN or Inf."""
        norms = math.sqrt(self.original) * math.sqrt(self.optimized)
        found = {
            "cosine": float(np.minimum(self.product / norms, 1)) if norms and self.gap else float(not self.gap),
            "sqnr": float(10 * np.log10(np.float64(self.original) / self.gap)) if self.gap else math.inf,
            "max_abs": self.peak,
        }
        scores = (
            {"top1": self.agreed / self.rows, "kl": float(np.maximum(self.divergence / self.rows, 0))}
            if self.rows
            else {}
        )
        return found | {name: value for name, value in scores.items() if name != "kl" or not self.are_labels}


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


class Scorecard:
    def __init__(self, original: Graph, budget: Mapping[str, float], states: Collection[str] = ()) -> None:
        self._budget, self._states = budget, states
        self._sums: dict[str, Sums] = {}
        asked = {key.rpartition(":")[0] for key in budget if key.rpartition(":")[2] in _OF_LOGITS}
        self._scores = {name for name in original.outputs if name in asked or _holds_scores(original, name)} - set(
            states
        )
        if "" in asked and not self._scores:  # then the user knows better
            self._scores = {
                name for name in original.outputs if name not in states and original.facts[name].dtype in REALS
            }

    def add(self, a: Leaves, b: Leaves) -> None:
        for name, value in a.items():
            if value.size and value.dtype.kind not in "Oc":
                self._sums.setdefault(name, Sums()).add(value, b[name], scores=name in self._scores)

    @property
    def quality(self) -> dict[str, Quality]:
        return {
            name: Quality(**{figure: finite_or_none(value) for figure, value in sums.figures.items()})
            for name, sums in self._sums.items()
        }

    def sqnrs(self) -> list[tuple[str, float]]:
        """Of the float outputs, the least first. One that is all zeros in the original has none."""
        floats = {name: sums for name, sums in self._sums.items() if sums.original and not sums.are_labels}
        measured = ((name, sums.figures["sqnr"]) for name, sums in floats.items())
        return sorted((entry for entry in measured if math.isfinite(entry[1])), key=lambda entry: entry[1])

    def limits(self) -> Iterator[tuple[str, str, float, float | None]]:
        """(output, figure, limit, value). One for a single output replaces one for all. None: it was not measured."""
        for key, limit in self._budget.items():
            target, _, figure = key.rpartition(":")
            names = [
                name
                for name, sums in self._sums.items()
                if figure in sums.figures
                and (target in (name, name.partition("[")[0]) if target else f"{name}:{figure}" not in self._budget)
            ]
            yield from ((name, figure, limit, self._sums[name].figures[figure]) for name in names)
            if not names and (target or not any(other.endswith(f":{figure}") for other in self._budget)):
                yield target, figure, limit, None

    def breaches(self) -> list[str]:
        return [
            f"{figure} of {name!r} is {value:.7g}, {'above' if figure in _AT_MOST else 'below'} the budget of {limit}"
            for name, figure, limit, value in self.limits()
            if value is not None and not (value <= limit if figure in _AT_MOST else value >= limit)
        ]


def _holds_scores(graph: Graph, name: str) -> bool:
    """By its name, or because a softmax or a linear head makes it."""
    if graph.facts[name].dtype not in REALS:
        return False
    if _SCORES.search(name):
        return True
    while (maker := graph.makers.get(name)) is not None and op(maker) not in (
        "Softmax",
        "LogSoftmax",
        "Gemm",
        "MatMul",
    ):
        live = [entry for entry in maker.input if entry in graph.live]
        if len(live) != 1 or not (op(maker) == "Add" or (record_of(maker).carries and not record_of(maker).picks)):
            return False
        name = live[0]
    return maker is not None
