"""All that is known of a pair before anything is decided: each change, what it owes, and what was left out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from equiv.advice import Flag
from equiv.observation import Observation
from equiv.verdict import Claim, Layer, Measurement, Quality, SourceLine


class Obligation(NamedTuple):
    """Something that has to be seen before agreement counts."""

    is_met: bool
    lack: str = ""  # what was not seen, if it is not met
    remedy: str = ""  # what the user can do about that

    @classmethod
    def unless(cls, lack: str | None, remedy: str = "") -> "Obligation":
        return cls(False, lack, remedy) if lack else cls(True)

    def __str__(self) -> str:
        return f"{self.lack}; {self.remedy}" if self.remedy else self.lack


class Differs(IntEnum):
    """On which operands the two versions of a region differ."""

    NEVER = 0
    RARELY = 1  # only on odd or aimed operands
    COMMONLY = 2  # on ordinary free operands
    IN_THE_MODEL = 3  # on the original's own tensors


class Effect(Enum):
    """What a region's gap does to the original's outputs when it is put back in."""

    NONE = auto()
    SHOWN = auto()  # it moves them further than they differ
    AT_PADDING = auto()  # it moves them only at padded positions
    WHEN_MAGNIFIED = auto()


@dataclass(frozen=True, kw_only=True)
class Suspicion:
    """Of a change whose two versions differ alone."""

    observation: Observation
    alone: Differs
    grown: Differs  # in the largest region around it that ran
    in_the_model: bool  # some region around it differs on the original's own tensors
    is_degenerate: bool = False  # the operands that it takes are far from any that the model gave
    effect: Effect | None = None
    operands: str = ""  # some on which it differs, in words
    unentered: str = ""  # a changed subgraph that the original's tensors did not enter
    remedy: str = ""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One change, or one layer of a conversion."""

    pattern: str
    place: str | None = None
    key: str | None = None  # for a baseline, unless it is proved or only guessed to be at fault
    source: SourceLine | None = None
    parameters: tuple[str, ...] = ()
    graphs: tuple[bytes, bytes] | None = field(default=None, repr=False)  # its two versions, for the page
    proof: Claim | None = None
    reason: str | None = None  # why it is proved or, for a layer, how its loss compares
    left_out: str | None = None  # why no run was spent on it
    is_witnessed: bool = False  # it differs on an input on which the whole graphs do
    # What it owes in any case; when it runs alone (None if it cannot); and when only the outputs speak for it.
    obligations: tuple[Obligation, ...] = ()
    in_its_region: tuple[Obligation, ...] | None = None
    at_the_outputs: tuple[Obligation, ...] = ()
    suspicion: Suspicion | None = None
    observations: tuple[Observation, ...] = ()  # of its region


class Limitation(NamedTuple):
    """What narrowed a check, or widened it."""

    text: str
    varies: bool = False  # with the machine, or with earlier runs


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """Of one pair on one provider."""

    crash: str | None = None  # of the pass
    obstacle: str | None = None  # why this provider, or this family of passes, cannot take the model
    idle: str | None = None  # why the pass counts as not having fired
    observations: tuple[Observation, ...] = ()
    entries: tuple[Entry, ...] | None = None  # None where the changes were not gone through
    # Regions that ran and are not listed as changes, such as each node of one graph on two providers.
    parts: tuple[Entry, ...] = ()
    obligations: tuple[Obligation, ...] = ()  # of the pair as a whole
    shortfall: str | None = None  # why too few inputs could be compared
    blindness: str | None = None  # why the outputs are no evidence, where there are no entries to say so
    limitations: tuple[Limitation, ...] = ()
    proof: Claim | None = None  # what the prover showed of the whole pair, whatever the runs then did
    unproved: str | None = None  # what kept it from that
    assumptions: tuple[str, ...] = ()
    first_tensor: str | None = None
    source: SourceLine | None = None
    notes: tuple[str, ...] = ()
    rejected_samples: str | None = None  # which, and why
    measurement: Measurement | None = None  # over all inputs on which the graphs agreed
    examples: int = 0
    rejected: int = 0
    region_runs: int = 0
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    nodes_on_provider: int | None = None
    nodes: int | None = None
    quality: Mapping[str, Quality] | None = None
    quality_from: str | None = None
    layers: tuple[Layer, ...] | None = None  # None unless the optimized graph was allowed its declared loss
    was_cut_short: bool = False  # by the time limit
    key: str | None = None  # of the whole pair, where there is a baseline
    rest: "Ledger | None" = None  # of the pair with each change that is at fault taken back, if that was searched

    def cut_short(self, when: str) -> "Ledger":
        """By `--time`."""
        lack = f"the time ended {when}"
        return replace(
            self,
            was_cut_short=True,
            obligations=(*self.obligations, Obligation(False, lack, f"raise {Flag.TIME}")),
            limitations=(*self.limitations, Limitation(lack, varies=True)),
        )

    @classmethod
    def lacking(cls, lack: str) -> "Ledger":
        return cls(obligations=(Obligation.unless(lack),))
