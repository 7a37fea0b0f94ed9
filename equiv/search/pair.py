"""Gets two graphs ready to compare, and finds all that needs no input."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from equiv.advice import Flag
from equiv.deadline import TimeEnded
from equiv.diff.changes import Change, Diff
from equiv.diff.parameters import moved
from equiv.errors import unknown_name
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.interpreter import Point
from equiv.graph.model import Model
from equiv.graph.signature import inputs, outputs
from equiv.graph.validity import checker_complaint
from equiv.graph.walk import dependents
from equiv.inputs.expand import Example, expand, point_of
from equiv.inputs.limits import Limit, crossings
from equiv.inputs.origins import Origins
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import until
from equiv.ledger import Ledger
from equiv.observation import Observation, Symptom
from equiv.ops.demands import Special
from equiv.ops.record import always
from equiv.oracle.oracle import Oracle
from equiv.oracle.padding import MaskedPositions
from equiv.oracle.side import Side
from equiv.prover.prover import Proof, prove, unproved
from equiv.runtime.backend import Died, RuntimeFailure
from equiv.runtime.providers import Runtime
from equiv.runtime.randomness import seeded
from equiv.search.audit.audit import Ground
from equiv.search.audit.record import Audited
from equiv.search.coverage import Coverage, varying
from equiv.search.proving import audited_proof
from equiv.search.support import require_support
from equiv.search.task import Task, Witness
from equiv.search.whole.few_shapes import FewShapes
from equiv.search.whole.original_runs import OriginalRuns
from equiv.tolerance import Array, Feeds
from equiv.verdict import Claim


class Refused(Exception):
    """No input can run."""

    def __init__(self, message: str, symptom: Symptom | None = None) -> None:
        """Without a symptom, the optimized graph is not to blame."""
        self.message = message
        self.ledger = Ledger(observations=(Observation.of(symptom, message),)) if symptom else Ledger(obstacle=message)

    def on(self, feeds: Feeds | None) -> Ledger:
        """With an input for the reproducer."""
        return replace(self.ledger, observations=tuple(replace(seen, feeds=feeds) for seen in self.ledger.observations))


def require_valid(original: Model, optimized: Side, *, use_checker: bool) -> None:
    """The full checker and a load each refuse models that the other takes."""
    complaint = checker_complaint(optimized.model, "optimized") if use_checker else None
    if complaint and not checker_complaint(original, "original"):
        raise Refused(f"the optimized model fails the checker: {complaint}", Symptom.INVALID)
    try:
        optimized.session  # noqa: B018 (loads it)
    except RuntimeFailure as failure:
        raise _not_loading(failure, is_rewritten=optimized.model is not original) from None


def _not_loading(failure: RuntimeFailure, *, is_rewritten: bool) -> Refused:
    if is_rewritten:
        return Refused(f"the optimized model does not load: {failure}", Symptom.INVALID)
    if isinstance(failure, Died):
        return Refused(f"loading the model, {failure}", Symptom.REFUSED)
    return Refused(f"the model does not load: {failure}")


def _gone(what: str, name: str, old: Sequence[str], new: Sequence[str]) -> str:
    gone, added = [own for own in old if own not in new], [own for own in new if own not in old]
    if len(gone) != len(added):
        return f"{what} {name!r} is gone; if it was renamed on purpose, say so with {Flag.RENAME}"
    flags = " ".join(Flag.RENAME.set_to(f"{a}={b}") for a, b in zip(gone, added, strict=True))
    return f"{what} {name!r} is gone, and {added[gone.index(name)]!r} is new; if it was renamed on purpose, add {flags}"


def _is_left_to_the_cpu(side: Side) -> bool:
    return bool(side.session.backend.nodes) and not side.session.backend.placed


class Pair:
    def __init__(self, task: Task, witness: Witness | None = None) -> None:
        """Raises Refused."""
        self.task, self.audited = task, Audited()
        declared = [port.name for port in outputs(task.original.proto)]
        for name in task.settings.outputs:
            if name not in declared:
                raise unknown_name("output", name, declared)
        wanted = list(task.settings.outputs or declared)
        original = Side(task.original, task.original_runtime or task.runtime, "original", wanted)
        optimized = Side(task.optimized, task.runtime, "optimized", wanted)
        with optimized.loading():
            self._load(original, optimized)
        lost = self._check_interface()
        gone = (f"input {name!r}, which has a default, is gone" for name in lost[:1])
        self.observations = [Observation.of(Symptom.DEFAULT_GONE, message) for message in gone]
        provider = task.runtime.provider
        self.notes = [] if provider.is_baseline else [f"{provider.version or provider.name}, {provider.traits}"]
        self.domain = replace(task.domain, ports=tuple(port for port in task.domain.ports if port.name not in lost))
        self.placed, self.nodes = optimized.session.backend.placed, optimized.session.backend.nodes
        if not self.placed and not provider.guest and (task.original_runtime or _is_left_to_the_cpu(original)):
            raise Refused("this provider left every node to the CPU")
        random = seeded(task.original, task.optimized)
        if random.stateful and provider.guest:
            raise Refused("it has random operators whose draws this runtime cannot be made to share")
        if random.original is not task.original:
            original = Side(random.original, original.runtime, "original", wanted, stateful=random.stateful)
            optimized = Side(random.optimized, task.runtime, "optimized", wanted, stateful=random.stateful)
        for side in (side for side in (original, optimized) if not side.runtime.provider.is_baseline):
            side.earlier = witness.earlier if witness else ()
            if provider.guest and not (witness and witness.feeds) and not (task.function and side is original):
                self._require_support(side)
        original.function, optimized.function = task.function, task.other_function
        original.premises = optimized.premises = self.domain.premises
        # What follows from random draws that the two graphs cannot share.
        self.unshared_draws = dependents(random.original.proto.graph, random.unmatched, through_shapes=False)
        self.oracle = self._oracle(original, optimized, witness)
        # Otherwise it is one graph on two providers, or a graph and Python code.
        self.is_a_rewrite = not task.function and not task.original_runtime

    def blindness(self, coverage: Coverage, output: str) -> str | None:
        """Why a fault in one of the model's outputs would not have shown."""
        follows_values = output in self.oracle.original.graph.live
        return coverage.blindness(output, follows_values=follows_values, must_vary=output in self.varying)

    @cached_property
    def few_shapes(self) -> FewShapes:
        graph = Graph(transparent(self.task.original), self.domain.premises)
        return FewShapes(self.task, self.domain, lambda point: graph.trace_at(point).work)

    @cached_property
    def shared_runs(self) -> OriginalRuns | None:
        task, room = self.task, self.task.effort.shared_output_bytes
        is_shared = room and task.has_siblings and task.runtime.provider.traits.repeatable
        return OriginalRuns(self.oracle.original, room) if is_shared else None

    @cached_property
    def varying(self) -> set[str]:
        return varying(self.oracle.original.graph)

    @cached_property
    def diff(self) -> Diff:
        return self._diff_of(self.oracle.original.graph, self.oracle.optimized.graph)

    @cached_property
    def proof(self) -> Proof:
        task = self.task
        if not (self.is_a_rewrite and task.effort.proves):
            return Proof(obstacle="only two graphs on one provider can be proved equal")
        sides = self.oracle.original, self.oracle.optimized
        ground = Ground(sides, self.domain, task.settings, task.effort, task.deaths, self.shared_runs, self.audited)
        try:
            with until(task.settings.deadline):
                found = audited_proof(self.diff, ground)
        except TimeEnded:
            return unproved(self.diff, "the time ended first")
        if found.claim and self.oracle.original.model is not task.original:  # their draws were replaced
            models = task.original, task.optimized
            as_given = prove(self._diff_of(*(Graph(transparent(model)) for model in models)), task.settings)
            return found if as_given.claim else replace(found, claim=None, obstacle=as_given.obstacle)
        return found

    def runtime_for_parts(self, side: Side) -> Runtime:
        """A rewrite is the same on any runtime, so its parts run where that is cheap."""
        return side.runtime.for_probes if self.is_a_rewrite else side.runtime

    def claim_for(self, change: Change) -> Claim | None:
        proved = self.proof.changes.get(change)
        return proved.claim if proved else None

    def crossings(self, limit: Limit) -> list[dict[str, int]]:
        """For each dimension that can take a tensor past a limit, the least size that does."""
        is_new = limit.graph is not self.oracle.original.graph and limit.graph is self.diff.graphs[1]
        side = self.oracle.optimized if is_new else self.oracle.original
        probe = cache(lambda: side.probe([limit.tensor]))

        def run(point: Point) -> Array | None:
            with contextlib.suppress(RuntimeFailure):
                return np.asarray(probe()(expand(Example(Recipe(), point, tame=True), self.domain, {}))[limit.tensor])
            return None

        return crossings(self.domain, limit, run if self.task.effort.generated_inputs else always(None))

    def changes_a_weight(self, change: Change) -> bool:
        return any(entry.some.slot is not None and not entry.is_rounding for entry in moved(self.diff, change))

    @cached_property
    def specials_reaching(self) -> dict[str, Special]:
        """For each tensor, the special values that the inputs before it hold."""
        found: dict[str, Special] = {}
        for name, values in self.domain.values.items():
            for tensor in (
                dependents(self.diff.graphs[0].proto.graph, [name], through_shapes=False) if values.specials else ()
            ):
                found[tensor] = found.get(tensor, Special.NONE) | values.specials
        return found

    @property
    def examples(self) -> int:
        effort = self.task.effort
        return effort.inputs_by_proof[self.proof.claim] if effort.inputs is None else effort.inputs

    def _oracle(self, original: Side, optimized: Side, witness: Witness | None) -> Oracle:
        domain, known = self.domain, [(witness.feeds, witness.origin)] if witness and witness.feeds else []
        masks = [port for port in domain.ports if port.name in domain.attention_masks]
        tables = {name: values for name, values in domain.values.items() if values.looks_up and values.most < math.inf}
        return Oracle(
            original,
            optimized,
            self.task.settings,
            self.task.effort.noise,
            origins=Origins.within(domain, *known),
            padding=MaskedPositions(
                masks,
                outputs(self.task.original.proto),
                bool(domain.feedbacks),
                with_empty_rows=bool(self.task.function),
            ),
            table_rows={name: int(values.most) + 1 for name, values in tables.items()},
            ignored=sorted(self.unshared_draws.intersection(original.outputs)),
            work_of=lambda feeds: original.graph.trace_at(point_of(feeds, domain)).work,
        )

    def _diff_of(self, *graphs: Graph) -> Diff:
        chosen = self.task.settings.outputs
        return Diff(*(Graph(graph.extract(chosen), graph.premises) if chosen else graph for graph in graphs))

    @cached_property
    def changes(self) -> list[Change]:
        return self.diff.changes if self.is_a_rewrite else []

    @cached_property
    def changed_outputs(self) -> list[str]:
        old, new = (side.graph.numbering.own for side in (self.oracle.original, self.oracle.optimized))
        return [
            name for name in self.oracle.original.outputs if not self.is_a_rewrite or old.get(name) != new.get(name)
        ]

    def _load(self, original: Side, optimized: Side) -> None:
        task = self.task
        try:
            if not task.has_siblings:  # else it is known to load, and they may leave it no input to run
                original.session  # noqa: B018 (loads it)
        except RuntimeFailure as failure:
            if task.function and not task.other_function and task.runtime.provider.name == "cpu":
                raise Refused(f"the export does not load: {failure}", Symptom.INVALID) from None
            raise Refused(f"the original does not load: {failure}") from None
        # One model on two providers is two copies once it has been cut.
        standard = task.optimized if task.original_runtime else task.original
        require_valid(standard, optimized, use_checker=task.use_checker and not task.original_runtime)

    def _require_support(self, side: Side) -> None:
        task = self.task
        try:
            require_support(side, self.domain, self.few_shapes, task.effort)
        except RuntimeFailure as failure:
            if side.role == "original":
                raise Refused(f"the original does not load: {failure}") from None
            raise _not_loading(failure, is_rewritten=not (task.original_runtime or task.function)) from None

    def _check_interface(self) -> list[str]:
        """Returns the inputs with a default that are gone, which is only a warning."""
        old, new = self.task.original.proto, self.task.optimized.proto
        before, after = ({port.name: port for port in inputs(model)} for model in (old, new))
        for name, port in before.items():
            if name not in after and not port.has_default:
                raise Refused(_gone("input", name, list(before), list(after)), Symptom.OTHER_INTERFACE)
        for name, port in after.items():
            if not port.has_default and (name not in before or before[name].has_default):
                how = "lost its default" if name in before else "is new"
                raise Refused(f"input {name!r} {how}, so callers must now feed it", Symptom.OTHER_INTERFACE)
            if name in before and port.type_name != before[name].type_name:
                raise Refused(f"input {name!r} was {before[name]}, and is now {port}", Symptom.OTHER_INTERFACE)
        old_names, new_names = ([port.name for port in outputs(model)] for model in (old, new))
        for name in self.task.settings.outputs or old_names:
            if name not in new_names:
                raise Refused(_gone("output", name, old_names, new_names), Symptom.OTHER_INTERFACE)
        if not self.task.settings.outputs and list(dict.fromkeys(old_names)) != list(dict.fromkeys(new_names)):
            only_those = Flag.OUTPUTS.set_to(",".join(old_names))
            message = f"the outputs were {old_names}, and are now {new_names}; if that is on purpose, add {only_those}"
            raise Refused(message, Symptom.OTHER_INTERFACE)
        return [name for name in before if name not in after]
