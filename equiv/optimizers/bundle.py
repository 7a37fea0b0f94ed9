"""What the tools that bundle their rules into one default pipeline have in common."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from equiv.graph.hashes import structure
from equiv.graph.model import Model
from equiv.optimizers.family import DEFAULT, NO_RULE, Family, RulesUnknown, Stage
from equiv.optimizers.snippet import Snippet, in_a_row
from equiv.runtime.providers import Runtime

_REMEMBERED_MODELS = 256  # all rules meet a model before the next few arrive


class Bundle(Family):
    def __init__(self) -> None:
        self._wrapper_structures: dict[str, str] = {}

    @abstractmethod
    def defaults(self) -> list[str]:
        """The rules that the default pipeline runs. Raises RulesUnknown."""

    @abstractmethod
    def run(self, model: Model, rules: Sequence[str] | None) -> Model:
        """Calls the tool with only these rules on or, given None, as it ships."""

    @abstractmethod
    def source(self, rules: Sequence[str] | None) -> Snippet:
        """`run`, as Python that needs only the tool."""

    def run_if_matched(self, model: Model, rules: Sequence[str]) -> Model:
        """For a tool that does not say what fired: compares with a run that has every rule off."""
        result = self.run(model, rules)
        return model if structure(result.proto) == self._wrapper_structure(model) else result

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        for rules, must_match in self._calls(stages):
            with silence():
                model = self.run_if_matched(model, rules) if rules and must_match else self.run(model, rules)
        return model

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        return in_a_row(self.source(call.rules) for call in self._calls(stages))

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        try:
            return self.defaults() if stage.name == DEFAULT else []
        except RulesUnknown:
            return []

    def rules_of(self, stage: Stage) -> list[str]:
        if stage.name == DEFAULT:
            return [name for name in self.defaults() if name not in stage.off]
        return [] if stage.name == NO_RULE else [stage.name]

    def _calls(self, stages: Sequence[Stage]) -> Iterator["_Call"]:
        for is_default, adjacent in groupby(stages, lambda stage: stage.name == DEFAULT):
            if is_default:
                yield from (_Call(self.rules_of(stage) if stage.off else None, False) for stage in adjacent)
            else:
                yield _Call([name for stage in adjacent for name in self.rules_of(stage)], True)

    def _wrapper_structure(self, model: Model) -> str:
        known, key = self._wrapper_structures, model.digest()
        if key not in known:
            if len(known) >= _REMEMBERED_MODELS:
                del known[next(iter(known))]
            try:
                known[key] = structure(self.run(model, []).proto)
            except Exception:  # the rule removed what the wrapper trips over, so it matched
                known[key] = ""
        return known[key]


class _Call(NamedTuple):
    rules: list[str] | None
    must_match: bool


@contextmanager
def private_api(tool: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise RulesUnknown(f"this version of {tool} does not list its rules ({error})") from None


@contextmanager
def silence() -> Iterator[None]:
    """The tools log and warn about what they skip, on thousands of graphs."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
