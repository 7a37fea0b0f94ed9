"""What the adapter of a family of passes provides."""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from onnx import ModelProto

from equiv.errors import EquivError, unknown_name
from equiv.graph.model import Model
from equiv.optimizers.snippet import Snippet
from equiv.runtime.providers import Runtime
from equiv.tolerance import Feeds

DEFAULT = "default"
NO_RULE = "none"  # all that a family does around its rules, such as inferring shapes, with every rule off


class RulesUnknown(Exception):
    """This version of the tool lacks the private API by which its rules are listed, or run alone."""


class CannotApply(Exception):
    """The family does not take this model or provider. That is no finding."""


@dataclass(frozen=True)
class Stage:
    """One pass. A family that bundles its passes runs with those in `off` switched off."""

    family: str
    name: str
    off: frozenset[str] = frozenset()
    function: Callable[..., Any] | None = field(default=None, hash=False)
    code: bytes | None = None  # the user's file, for a machine that lacks it
    calibration: tuple[Feeds, ...] = field(default=(), compare=False, repr=False)  # for a static quantizer

    def __str__(self) -> str:
        return self.name if self.family == "user" else f"{self.family}:{self.name}"


@dataclass(frozen=True)
class Pipeline:
    """Stages that are applied in order and checked as one."""

    label: str
    stages: tuple[Stage, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)  # for each of its results

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Pipeline":
        return cls("+".join(map(str, stages)), tuple(stages))

    @property
    def passes(self) -> str:
        """The stages by their full names, as a culprit is given."""
        return "+".join(map(str, self.stages))

    @property
    def in_process(self) -> bool:
        return any(stage.function is not None for stage in self.stages)

    def uses(self, family: str) -> bool:
        return any(stage.family == family for stage in self.stages)


class Family(ABC):
    name: ClassVar[str]
    module: ClassVar[str]
    # The pass that only loads and saves. Where there is one, a pass has fired if it differs from that.
    round_trip: ClassVar[str | None] = None
    # After a call, its imports and leftovers keep a hundred megabytes or more for as long as the process lives.
    bloats: ClassVar[bool] = False
    in_all: ClassVar[bool] = True
    bundles: ClassVar[tuple[str, ...]] = (DEFAULT,)  # the passes that run many rules, less those in `Stage.off`
    follows_provider: ClassVar[bool] = False  # its result depends on the execution provider
    satisfies_checker: ClassVar[bool] = True  # if not, a result is valid when the runtime loads it
    has_entry_point: ClassVar[bool] = False  # DEFAULT is one call that the tool ships, and most users make
    has_public_switches: ClassVar[bool] = False  # its default entry point takes the rules to leave out

    def installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    @abstractmethod
    def passes(self) -> dict[str, str]:
        """Each name that a spec may use, with a description."""

    def rules(self) -> dict[str, str]:
        """Each single rule, with a description. A spec may name these too, and NO_RULE. Raises RulesUnknown."""
        return {}

    def has(self, name: str) -> bool:
        """Whether a spec may use this name. Listing rules can take seconds, so the passes come first."""
        if name in self.passes():
            return True
        rules = self.rules()
        return name in rules or (name == NO_RULE and bool(rules))

    def unknown(self, name: str) -> EquivError:
        """The error for a name that it does not have."""
        known = (f"{self.name}:{known}" for known in self.passes() | self.rules())
        return unknown_name("pass", f"{self.name}:{name}", known)

    def each(self) -> list[str]:
        """The rules that are meant to preserve a model."""
        return list(self.rules())

    def enablers(self, rule: str) -> Sequence[str]:
        """The rules that write what `rule` looks for. They go first where it does not match without them."""
        return ()

    def baseline(self, stages: Sequence[Stage]) -> str | None:
        """The round trip against which these stages are measured."""
        return self.round_trip

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet | None:
        """Does exactly what `apply` does, and needs only the tool."""
        return None

    def public_scripts(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Iterator[Snippet]:
        """Ways to run the stages through the tool's public API, the best first.

        They may do a little more or less than `apply`, so try one before you rely on it. A DEFAULT stage with no rule
        off comes out as the tool's usual entry point.
        """
        if exact := self.script(stages, runtime):
            yield exact

    def patterns(self, stage: Stage) -> list[ModelProto]:
        """What the stage's rules look for, in the form that `outline` describes. Raises RulesUnknown."""
        return []

    def preserving(self) -> list[str]:
        """What `FAMILY:all` stands for, which is also this family's share of `all` if it has one."""
        return list(self.passes())

    @abstractmethod
    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        """Runs adjacent stages of this family on a copy of the model.

        Adjacent rules run in one call, with all others off. If none of them matches, the result is `model` itself.
        """

    def members(self, name: str) -> list[str]:
        """The passes that `name` runs in order, where each can be named alone."""
        return [name]

    def in_order(self, stages: Sequence[Stage]) -> list[str]:
        """The members of these stages that are not switched off."""
        return [name for stage in stages for name in self.members(stage.name) if name not in stage.off]

    def stops(self, model: Model, stage: Stage) -> list[str]:
        """The passes that do only the beginning of what the stage does to this model, the shortest first."""
        return []

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        """The parts of the stage that can be switched off."""
        return []
