"""What an audit ran, kept so that the search need not run it again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from equiv.diff.changes import Change
from equiv.inputs.expand import Example
from equiv.oracle.gaps import Leaves
from equiv.tolerance import Feeds


class AuditedRun(NamedTuple):
    example: Example
    feeds: Feeds
    original: Leaves
    optimized: Leaves
    shares_of_rtol: Mapping[Change, float]  # how far the two versions of each change were apart


@dataclass
class Audited:
    runs: list[AuditedRun] = field(default_factory=list)

    def share_of_rtol(self, feeds: Feeds, change: Change) -> float:
        """Infinite if the change did not run on this input."""
        return next((run.shares_of_rtol.get(change, math.inf) for run in self.runs if run.feeds is feeds), math.inf)
