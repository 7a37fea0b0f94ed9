"""What the runs of one region showed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from equiv.diff.changes import Change
from equiv.graph.model import Model
from equiv.inputs.landmarks import Aim
from equiv.ledger import Differs, Obligation
from equiv.observation import Observation
from equiv.oracle.gaps import Gap
from equiv.search.aiming.steer import Setpoint
from equiv.tolerance import Feeds


class Lever(NamedTuple):
    """The one element of a free operand that does most for a gap."""

    operand: str
    at: int  # flat


@dataclass
class Sighting:
    """One run on which the two versions were apart."""

    observation: Observation  # its feeds are the region's operands
    gaps: Sequence[Gap]
    source: Feeds  # the model's input that gave the operands, or their shapes
    operands: list[Aim] = field(default_factory=list)  # the free ones, flat
    worst: list[Aim] = field(default_factory=list)  # each of those at the worst element
    lever: Lever | None = None
    woken: Setpoint | None = None  # what the operands were steered to, to pass a gate
    is_degenerate: bool = False

    @property
    def example(self) -> str:
        return ", ".join(f"{name} = {values[0]}" for name, values in self.worst if values.size)


@dataclass
class Trial:
    change: Change
    models: tuple[Model, Model]
    source: Feeds  # the first input of the model that fed it
    real: Feeds  # the operands that this gave
    differs: Differs = Differs.NEVER
    sighting: Sighting | None = None  # of that difference
    drift: Sighting | None = None  # on the original's own tensors
    lead: Sighting | None = None  # an overflow, which is a fault if an everyday input brings it about
    obligations: list[Obligation] = field(default_factory=list)
    unentered: str = ""  # a changed subgraph that the original's tensors did not enter
    relative: float = 0  # the largest gap on the original's tensors
    resolution: float = 0

    @property
    def meets_its_obligations(self) -> bool:
        return all(obligation.is_met for obligation in self.obligations)
