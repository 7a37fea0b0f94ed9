"""Gets two graphs ready to compare, and decides all that needs no input."""

from dataclasses import replace
from functools import cached_property

from onnx import NodeProto

from equiv.errors import unknown_name
from equiv.graph.align import touched_nodes
from equiv.graph.signature import inputs, outputs
from equiv.graph.validity import checker_complaint
from equiv.graph.walk import dependents
from equiv.inputs.domain import Domain
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.randomness import seeded
from equiv.runtime.session import RuntimeFailure
from equiv.search.task import Task
from equiv.verdict import Kind, Result, Verdict


class Decided(Exception):
    """The verdict is known before any input runs."""

    def __init__(self, verdict: Verdict, kind: Kind | None, message: str) -> None:
        self.result = Result(verdict=verdict, kind=kind, message=message)


class Pair:
    def __init__(self, task: Task) -> None:
        """Raises Decided."""
        self.task = task
        declared = [port.name for port in outputs(task.original.proto)]
        for name in task.settings.outputs:
            if name not in declared:
                raise unknown_name("output", name, declared)
        wanted = list(task.settings.outputs or declared)
        original = Side(task.original, task.original_runtime or task.runtime, "original", wanted)
        optimized = Side(task.optimized, task.runtime, "optimized", wanted)
        self._load(original, optimized)
        self.lost_defaults = self._check_interface()
        self.placed, self.nodes = optimized.session.placed, optimized.session.nodes
        if not self.placed and (task.original_runtime or (original.session.nodes and not original.session.placed)):
            raise Decided(Verdict.SKIPPED, None, "this provider left every node to the CPU")
        random = seeded(task.original, task.optimized)
        if random.original is not task.original:
            original = Side(random.original, original.runtime, "original", wanted, stateful=random.stateful)
            optimized = Side(random.optimized, task.runtime, "optimized", wanted, stateful=random.stateful)
        original.function = task.function
        self.is_random = random.original is not task.original
        # Outputs that follow from random draws that the two graphs cannot share.
        self.unseedable = sorted(
            dependents(random.original.proto.graph, random.unmatched, through_shapes=False) & set(wanted)
        )
        self.oracle = Oracle(
            original,
            optimized,
            task.settings,
            asked_for_empty=task.domain.asked_for_empty(),
            costly=task.costly,
            ignored=self.unseedable,
        )

    @cached_property
    def domain(self) -> Domain:
        domain = self.task.domain
        return replace(domain, ports=tuple(port for port in domain.ports if port.name not in self.lost_defaults))

    @cached_property
    def changed_outputs(self) -> list[str]:
        original, optimized = self.oracle.original, self.oracle.optimized
        if self.task.function or self.task.original_runtime:
            return original.outputs
        return [name for name in original.outputs if original.hashes.get(name) != optimized.hashes.get(name)]

    @cached_property
    def touched(self) -> tuple[list[NodeProto], list[NodeProto]]:
        original, optimized = self.oracle.original.flat.proto, self.oracle.optimized.flat.proto
        if not self.changed_outputs:
            return [], []
        return touched_nodes(original, optimized), touched_nodes(optimized, original)

    def _load(self, original: Side, optimized: Side) -> None:
        task = self.task
        try:
            if not task.has_siblings:  # else it is known to load, and they may leave it no input to run
                original.session  # noqa: B018 (loads it)
        except RuntimeFailure as failure:
            raise Decided(Verdict.SKIPPED, None, f"the original does not load: {failure}") from None
        complaint = checker_complaint(task.optimized, "optimized") if task.use_checker else None
        if complaint and not checker_complaint(task.original, "original"):
            raise Decided(Verdict.DIFFERENT, Kind.INVALID, f"the optimized model fails the checker: {complaint}")
        try:
            optimized.session  # noqa: B018
        except RuntimeFailure as failure:
            if task.original_runtime:
                raise Decided(Verdict.SKIPPED, None, f"the model does not load: {failure}") from None
            raise Decided(Verdict.DIFFERENT, Kind.INVALID, f"the optimized model does not load: {failure}") from None

    def _check_interface(self) -> list[str]:
        """Returns the inputs with a default that are gone, which is only a warning."""
        old, new = self.task.original.proto, self.task.optimized.proto
        before, after = ({port.name: port for port in inputs(model)} for model in (old, new))
        hint = "; if it was renamed on purpose, say so with --rename"
        for name, port in before.items():
            if name not in after and not port.has_default:
                raise Decided(Verdict.DIFFERENT, Kind.INTERFACE, f"input {name!r} is gone{hint}")
        for name, port in after.items():
            if not port.has_default and (name not in before or before[name].has_default):
                how = "lost its default" if name in before else "is new"
                raise Decided(Verdict.DIFFERENT, Kind.INTERFACE, f"input {name!r} {how}, so callers must now feed it")
            if name in before and port.type_name != before[name].type_name:
                raise Decided(
                    Verdict.DIFFERENT, Kind.INTERFACE, f"input {name!r} was {before[name]}, and is now {port}"
                )
        old_names, new_names = ([port.name for port in outputs(model)] for model in (old, new))
        for name in self.task.settings.outputs or old_names:
            if name not in new_names:
                raise Decided(Verdict.DIFFERENT, Kind.INTERFACE, f"output {name!r} is gone{hint}")
        if not self.task.settings.outputs and list(dict.fromkeys(old_names)) != list(dict.fromkeys(new_names)):
            message = f"the outputs were {old_names}, and are now {new_names}; to compare only some, use --outputs"
            raise Decided(Verdict.DIFFERENT, Kind.INTERFACE, message)
        return [name for name in before if name not in after]
