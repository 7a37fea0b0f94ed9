"""What a check found."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from equiv.decide.grades import State

K = TypeVar("K")
REPORT_SCHEMA = 1
WHOLE_PAIR = "pair-"  # how the key of a whole pair starts


class Verdict(StrEnum):
    """From the mildest to the worst."""

    SKIPPED = "skipped"
    UNCHANGED = "unchanged"
    EQUIVALENT = "equivalent"
    APPROXIMATE = "approximate"
    DRIFT = "drift"
    INCONCLUSIVE = "inconclusive"
    DIFFERENT = "different"
    CRASHED = "crashed"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


class Kind(StrEnum):
    """Among findings that are as severe, the later one is shown."""

    EDGE = "edge"
    SMALL = "small"
    BUDGET = "budget"
    INTERFACE = "interface"
    LESS_STABLE = "less-stable"  # the last drift, since `optimize` acts on it
    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    INVALID = "invalid"
    RUNTIME_ERROR = "runtime-error"


class Origin(StrEnum):
    """Of an input; docs/inputs.md defines each."""

    SAMPLE = "sample"
    EVERYDAY = "everyday"
    HOSTILE = "hostile"
    FREE = "free"


class Claim(StrEnum):
    """What a proof shows, from the stronger to the weaker."""

    EXACT = "exact"
    REAL = "real"


class ExportStage(StrEnum):
    """Of the way from a module to a running model."""

    CAPTURE = "capture"
    DECOMPOSITION = "decomposition"
    TRANSLATION = "translation"
    OPTIMIZATION = "optimization"
    RUNTIME = "runtime"


@dataclass(frozen=True)
class SourceLine:
    file: str  # never an absolute path
    line: int
    module: str  # as `named_modules` has it, so "" for the outermost

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + f", in {self.module}" * bool(self.module)


@dataclass(frozen=True, kw_only=True)
class Group:
    """Changes with one pattern and one state."""

    pattern: str
    count: int
    state: "State"
    proof: Claim | None = None
    reason: str | None = None
    tensors: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    # The two versions of the first, as serialized models, for the page. The JSON report leaves them out.
    graphs: tuple[bytes, bytes] | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "graphs"}


@dataclass(frozen=True)
class Changes:
    """What `diff` finds."""

    groups: tuple[Group, ...]
    counts: Mapping[str, int]  # by state
    proof: Claim | None
    unproved: str | None  # what kept the whole from being proved
    assumptions: tuple[str, ...]
    withheld: tuple[str, ...] | None = None  # as a result's
    models: str = ""  # their names


class Item(NamedTuple):
    """One thing that a baseline can excuse: a change, a crash, or what is wrong with a pair as a whole."""

    verdict: Verdict
    key: str  # a change's is a digest alone
    about: str


@dataclass(frozen=True)
class Mismatch:
    """The worst element. Its two values are text, since JSON has no NaN."""

    output: str
    index: tuple[int, ...]
    original: str
    optimized: str
    count: int
    size: int


@dataclass(frozen=True)
class Measurement:
    """The figures behind a verdict; docs/verdicts.md defines each."""

    gap: float | None = None
    noise: float | None = None
    ratio: float | None = None
    smallest_fault: float | None = None
    suggested_atol: float | None = None
    suggested_rtol: float | None = None
    unit_scale_atol: float | None = None
    noisiest_operator: str | None = None
    run_to_run: float | None = None


@dataclass(frozen=True)
class Quality:
    """How near one output of a conversion is to the original's, over all its elements on all inputs.

    A figure is None where it is not finite, such as the SQNR of equal tensors, or does not apply.
    """

    cosine: float | None
    sqnr: float | None  # dB
    max_abs: float | None
    top1: float | None = None  # for logits: the share of rows with the same winner
    kl: float | None = None  # and their mean divergence, in nats


@dataclass(frozen=True)
class Layer:
    """What one layer of a conversion loses on the original's own activations."""

    tensor: str  # its result, by the original's name
    sqnr: float | None  # dB; None if it loses nothing, or overflows
    ratio: float  # of the loss measured to the loss declared; above 1 it is a fault
    pattern: str = ""  # its operators before and after
    clipped: float = 0.0  # the share of its activations beyond their calibrated range


@dataclass(frozen=True, kw_only=True)
class Result:
    """One model, pass and provider. `pass_` is the JSON report's `pass`."""

    model: str = ""
    optimized: str | None = None  # the second model of a comparison
    pass_: str | None = None
    provider: str = ""
    verdict: Verdict
    kind: Kind | None = None
    examples: int = 0
    culprit: str | None = None
    fault: str | None = None  # tells a culprit's faults apart: the reproducer's operators, or where it crashed
    reproducer: str | None = None
    message: str = ""
    advice: str | None = None  # what to do about a finding
    origin: Origin | None = None  # of the input behind a finding
    input: tuple[str, ...] = ()  # a line for each of its tensors
    notes: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()  # what narrowed the check, or widened it
    mismatch: Mismatch | None = None
    measurement: Measurement | None = None
    input_shapes: Mapping[str, tuple[int, ...]] | None = None
    first_tensor: str | None = None
    rejected: int = 0
    region_runs: int = 0
    nodes_on_provider: int | None = None
    nodes: int | None = None
    shows_on: tuple[str, ...] | None = None
    known: bool = False
    graphs: int | None = None
    fired: int | None = None
    changes: Mapping[str, int] | None = None
    proof: Claim | None = None
    assumptions: tuple[str, ...] = ()  # of the proofs
    groups: tuple[Group, ...] = ()
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the least and greatest of each dimension
    quality: Mapping[str, Quality] | None = None  # by output
    quality_from: str | None = None  # "samples" or "generated"
    layers: tuple[Layer, ...] | None = None  # the worst first
    kept: tuple[str, ...] = ()  # the layers that `optimize` left unconverted
    source: SourceLine | None = None  # where the guilty node came from
    stage: ExportStage | None = None
    private: bool = False  # the reproducer holds some of the user's weights, samples or metadata
    forms: Mapping[str, int] | None = None  # of a rule, by state
    condition: str | None = None  # what tells a rule's wrong forms from its right ones
    cause: str | None = None  # shared by the findings that are one mistake
    oddity: str | None = None  # what the reproducer has, and few models do
    test: str | None = None  # the id of the test that made the pair
    against: str | None = None  # where one model ran on two providers: the other, which stands for the original
    split: Mapping[str, tuple[str, ...]] | None = None  # of other runtimes, by whose result they give
    earlier_inputs: tuple[Mapping[str, tuple[int, ...]], ...] = ()  # the shapes of those that a finding comes after
    # The JSON report leaves out these, which have no repr.
    was_cut_short: bool = field(default=False, repr=False)  # by the time limit
    is_of_a_source: bool = field(default=False, repr=False)  # the original is a module or a function
    is_on_a_guest: bool = field(default=False, repr=False)
    items: tuple[Item, ...] = field(default=(), repr=False)
    withheld: tuple[str, ...] | None = field(
        default=None, repr=False
    )  # texts that no file may quote; None for no limit

    def __getattr__(self, name: str) -> Any:
        if name == "pass":
            return self.pass_
        raise AttributeError(f"Result has no field {name!r}")

    def fails(self, strict: bool = False) -> bool:
        return self.verdict in (Verdict.DIFFERENT, Verdict.CRASHED) or (strict and self.verdict is Verdict.DRIFT)

    @property
    def label(self) -> str:
        return f"{self.verdict} ({self.kind})" if self.kind else str(self.verdict)

    def to_dict(self) -> dict[str, Any]:
        hidden = {entry.name for entry in dataclasses.fields(self) if not entry.repr}
        fields = {name.rstrip("_"): value for name, value in asdict(self).items() if name not in hidden}
        for figures in (fields["quality"] or {}).values():
            for name in [name for name in ("top1", "kl") if figures[name] is None]:
                del figures[name]
        return fields | {"groups": [group.to_dict() for group in self.groups]}


def grouped_by(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups: dict[K, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


@dataclass(frozen=True)
class Report:
    results: list[Result]
    seed: int = 0
    strict: bool = False
    errors: list[str] = field(default_factory=list)
    versions: Mapping[str, str] = field(default_factory=dict)
    fixed: list[str] = field(default_factory=list)
    schema: int = REPORT_SCHEMA
    warnings: list[str] = field(default_factory=list)  # of what the user gave, and had no effect
    partial: bool = False  # the run was interrupted

    @property
    def exit_code(self) -> int:
        if any(result.fails(self.strict) and not result.known for result in self.results):
            return 1
        if self.errors:
            return 2
        return 3 if self.undecided else 0

    @property
    def undecided(self) -> list[Result]:
        """Inconclusive results, and the skipped ones of a model on which nothing could be checked.

        No other provider speaks for a runtime outside, which the user has asked for by name.
        """

        def subject(result: Result) -> tuple[str, str | None]:
            return result.model, result.provider if result.is_on_a_guest else None

        checked = {subject(result) for result in self.results if result.verdict is not Verdict.SKIPPED}
        return [
            result
            for result in self.results
            if (result.verdict is Verdict.INCONCLUSIVE and not result.known)
            or (result.verdict is Verdict.SKIPPED and subject(result) not in checked)
        ]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": self.schema,
            "seed": self.seed,
            "strict": self.strict,
            "versions": dict(self.versions),
            "errors": self.errors,
            "warnings": self.warnings,
            "partial": self.partial,
            "fixed": self.fixed,
            "results": [result.to_dict() for result in self.results],
        }
