"""Runs two versions that were called equal, and tells whether a run refutes that."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto

from equiv.decide import judge
from equiv.effort import Effort
from equiv.graph.index import Graph
from equiv.graph.walk import all_nodes
from equiv.inputs.origins import Origins
from equiv.ops import record_of
from equiv.ops.call import attempt
from equiv.oracle.closeness import are_within_rtol, share_of_rtol
from equiv.oracle.gaps import Leaves, leaves, structural_difference
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.settings import Settings
from equiv.tolerance import Feeds, is_float, widened
from equiv.verdict import Claim

_MODERATE = 1e3  # below it, the order of a sum does not decide which way it overflows


class Versions:
    def __init__(self, sides: Sequence[Side], claim: Claim, effort: Effort) -> None:
        self.original, self.optimized = sides
        self._claim, self._oracle = claim, Oracle(self.original, self.optimized, Settings(), effort.region_noise)
        self._closer_looks = effort.audit_noise_inputs
        self.found: Leaves | None = None  # by the optimized version, on the last input

    def refutation(self, feeds: Feeds, expected: Leaves) -> str | None:
        """`expected` is what the original gives."""
        try:
            found = self.optimized.run(feeds)
        except RuntimeFailure:
            found = None
        self.found = found
        if found is not None and not structural_difference(expected, found):
            if plainly_agree(expected, found, self._claim):
                return None
            if (why := _beyond_any_rounding(feeds, expected, found, self._claim)) or not self._closer_looks:
                return why
            self._closer_looks -= 1
        axes = {(name, axis) for name, value in feeds.items() for axis in range(_rank(value))}
        self._oracle.origins = Origins(may_be_empty=axes)
        # As in a region, where an overflow is no fault: a claim in exact arithmetic does not speak of one.
        finding = judge(replace(self._oracle.compare(feeds, expected).observation, local=True))
        return finding.message if finding.fails(strict=self._claim is Claim.EXACT) else None


def _beyond_any_rounding(feeds: Feeds, expected: Leaves, found: Leaves, claim: Claim) -> str | None:
    """What sampling would only warn of."""
    given = leaves(feeds).values()
    if not all((abs(widened(value)) < _MODERATE).all() for value in given if is_float(value.dtype)):
        return None
    floats = [value for value in given if is_float(value.dtype)]
    is_empty = bool(floats) and not any(value.size for value in floats)
    for name, value in ((name, value) for name, value in expected.items() if is_float(value.dtype)):
        a, b = widened(value), widened(found[name])
        if claim is Claim.EXACT and (np.isinf(a) & (a == -b)).any():
            return f"an infinity in {name!r} has the other sign"
        if is_empty and (np.isfinite(a) & np.isnan(b)).any():
            return f"{name!r} becomes NaN on an empty input"
    return None


def plainly_agree(expected: Leaves, found: Leaves, claim: Claim) -> bool:
    return are_within_rtol(expected, found) if claim is Claim.REAL else not share_of_rtol(expected, found)


def draws_among(graph: Graph, nodes: Iterable[NodeProto]) -> bool:
    """Whether two runs of these nodes need not agree."""
    rules = ((node, record_of(node).random) for node in all_nodes(nodes))
    return any(rule and attempt(rule, graph.call(node)) is not False for node, rule in rules)


def _rank(value: Any) -> int:
    return max((array.ndim for array in leaves({"": value}).values()), default=0)
