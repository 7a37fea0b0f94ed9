"""What the user asked for, validated. `options` builds it from flags, keywords and configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from equiv.deadline import Deadline


@dataclass(frozen=True, kw_only=True)
class Settings:
    providers: tuple[str, ...] = ("all",)
    provider_options: Mapping[str, str] = field(default_factory=dict)
    cross_provider: bool = False
    examples: int | None = None
    seed: int = 0
    time: float | None = None
    dims: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    inputs: tuple[Path | Mapping[str, Any], ...] = ()
    max_input_mb: float = 256
    max_memory: float | None = None  # GB
    atol: float | None = None
    rtol: float | None = None
    strict: bool = False
    outputs: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    custom_ops: tuple[Path, ...] = ()
    jobs: int | None = None
    timeout: float = 120
    diagnose_time: float = 45
    out: Path | None = Path(".equiv")
    shortcuts: bool = True
    proofs: bool = True
    require_proof: bool = False
    scheduler: str | None = None
    keep_going: bool = False
    lossy: bool = False
    budget: Mapping[str, float] = field(default_factory=dict)  # by NAME or OUTPUT:NAME
    samples_only: bool = False
    tokenizer: Path | None = None
    keep_data: bool = False
    # No options: the commands set these.
    has_a_baseline: bool = False
    models_are_ours: bool = False  # they were generated, or come from the corpus
    deadline: Deadline = field(default_factory=Deadline, compare=False, repr=False)

    def __post_init__(self) -> None:
        """The time starts when it is set, or set to another length."""
        if self.time != self.deadline.seconds:
            object.__setattr__(self, "deadline", Deadline.after(self.time))

    def sharing_the_time(self, among: float) -> "Settings":
        return replace(self, deadline=self.deadline.share(among))

    @property
    def proves(self) -> bool:
        return self.proofs and self.shortcuts

    @property
    def fixed_rule_only(self) -> bool:
        return self.atol is not None or self.rtol is not None
