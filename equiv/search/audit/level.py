"""Runs the proved changes of one graph, or of one subgraph, on the original's own tensors."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import TypeProto, ValueInfoProto, helper

from equiv.diff.bodies import Body
from equiv.diff.changes import Change, Diff
from equiv.effort import Effort
from equiv.graph.signature import tensor_type
from equiv.graph.walk import dependents
from equiv.ops.fact import UNKNOWN
from equiv.oracle.closeness import are_within_rtol, share_of_rtol
from equiv.oracle.gaps import leaves
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.audit.versions import Versions, draws_among
from equiv.tolerance import Feeds
from equiv.verdict import Claim


@dataclass(frozen=True)
class Claims:
    """All that an audit learns of a proof."""

    whole: Claim | None
    changes: Mapping[Change, Claim]
    joint: Sequence[Change]  # these hold only together with a later one, so the outputs speak for all from there on
    bodies: Mapping[Change, Sequence[Body]]


class Level:
    def __init__(self, diff: Diff, changes: Sequence[Change], claims: Claims, like: Side, effort: Effort) -> None:
        """The runs take place where those of `like` do."""
        self._diff, self._claims, self._like, self._effort = diff, claims, like, effort
        joint = [old for change in changes if change in claims.joint for old, _ in change.results]
        astray = dependents(diff.graphs[0].proto.graph, joint) if joint else set()
        changes = [change for change in changes if change.results and astray.isdisjoint(dict(change.results))]
        self._changes = [change for change in changes if change in claims.changes and not self._draws(change)]
        inner = ((change, body) for change in changes for body in claims.bodies.get(change, ()))
        self._inner = [(change, body, Level(body.diff, body.changes, claims, like, effort)) for change, body in inner]
        self._inner = [entry for entry in self._inner if not entry[2].is_idle]
        self.shares_of_rtol: dict[Change, float] = {}  # on the last input
        self._probe: Side | None = None
        self._versions: dict[Change, Versions] = {}

    @property
    def is_idle(self) -> bool:
        return not (self._changes or self._inner)

    def unload(self) -> None:
        """A session keeps the memory of its last results, which here are most of the graph's tensors."""
        self._probe, self._versions = None, {}

    def refutations(self, feeds: Feeds, *, is_accepted: bool = False) -> Iterator[tuple[Change, str]]:
        """Nothing, if the original's graph rejects these inputs. The caller may know that it does not."""
        self.shares_of_rtol = {}
        try:
            tensors = self._tensors(feeds, is_accepted)
        except RuntimeFailure:
            return
        for claim, (together, members) in self._groups.items():
            for change in self._suspects(together, members, claim, tensors):
                with contextlib.suppress(RuntimeFailure):  # the original's version does not run alone
                    versions = self._versions_of(change, claim, tensors)
                    operands = self._operands(change, tensors)
                    if why := versions.refutation(operands, versions.original.run(operands)):
                        yield change, why
        for change, body, level in self._inner:
            yield from level.refutations(self._operands(change, tensors) | _first_turn(body, tensors))

    @cached_property
    def _groups(self) -> dict[Claim, tuple[Change, list[Change]]]:
        """The changes with one claim run as one, since a session for each would take long."""
        members = {claim: [c for c in self._changes if self._claims.changes[c] is claim] for claim in Claim}
        return {
            claim: (some[0] if len(some) == 1 else self._diff.joined(some), some)
            for claim, some in members.items()
            if some
        }

    def _suspects(self, together: Change, members: Sequence[Change], claim: Claim, tensors: Feeds) -> Sequence[Change]:
        try:
            found = self._versions_of(together, claim, tensors).optimized.values(self._operands(together, tensors))
        except RuntimeFailure:
            return members
        names = dict(zip(together.results, together.names, strict=True))

        def agrees(change: Change) -> bool:
            old = leaves({names[end]: tensors[end[0]] for end in change.results})
            new = leaves({names[end]: found[names[end]] for end in change.results})
            share = self.shares_of_rtol[change] = share_of_rtol(old, new)
            return not share or (claim is Claim.REAL and (share <= 1 or are_within_rtol(old, new)))

        return [change for change in members if not agrees(change)]

    def _versions_of(self, change: Change, claim: Claim, tensors: Feeds) -> Versions:
        if change not in self._versions:
            models = self._diff.models(change, {name: self._type(name, tensors) for name in change.all_operands})
            roles = "part of the original", "part of the optimized"
            sides = [self._like.derived(model, role) for model, role in zip(models, roles, strict=True)]
            self._versions[change] = Versions(sides, claim, self._effort)
        return self._versions[change]

    def _operands(self, change: Change, tensors: Feeds) -> Feeds:
        defaults = (name for name, port in self._diff.graphs[0].ports.items() if port.has_default and name in tensors)
        return {name: tensors[name] for name in (*change.all_operands, *defaults)}

    def _tensors(self, feeds: Feeds, is_accepted: bool) -> Feeds:
        graph = self._diff.graphs[0]
        if self._probe is None:
            changes = [*self._changes, *(together for together, _ in self._groups.values())]
            wanted = [name for change in changes for name in (*change.all_operands, *dict(change.results))]
            wanted += [name for outer, body, _ in self._inner for name in (*outer.all_operands, *body.starts.values())]
            # The whole of it has to run, since a proof may rest on what a later node demands.
            wanted += [] if is_accepted else graph.outputs
            names = [name for name in wanted if name not in feeds or graph.ports[name].has_default]
            fed = [name for name, port in graph.ports.items() if not port.has_default]
            inputs = [ValueInfoProto(name=name, type=self._type(name, feeds)) for name in fed]
            self._probe = self._like.derived(graph.extract(names, inputs), "probe of the original")
        return feeds | (self._probe.values(feeds) if self._probe.outputs else {})

    def _type(self, name: str, tensors: Feeds) -> TypeProto:
        graph, value = self._diff.graphs[0], tensors.get(name)
        fact = graph.facts.get(name, UNKNOWN)
        declared = next((port.type for port in graph.proto.graph.input if port.name == name), None)
        if isinstance(value, np.ndarray) and not (declared and declared.HasField("optional_type")):
            # ONNX's inference takes a list of sizes for empty if it does not know the length.
            is_a_fixed_list = value.ndim == 1 and fact.vague is None and fact.shape == value.shape
            shape = value.shape if is_a_fixed_list else None
            return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
        return declared or fact.type_proto

    def _draws(self, change: Change) -> bool:
        """A draw that it merely reads is the same for both versions."""
        return any(map(draws_among, self._diff.graphs, (change.before, change.after)))


def _first_turn(body: Body, tensors: Feeds) -> Feeds:
    """The variables of a loop. An If has none."""
    counters = zip(body.counters, (np.int64(0), np.True_), strict=False)
    shaped = {value.name: np.full((1,) * min(len(tensor_type(value).shape.dim), 1), start) for value, start in counters}
    return shaped | {name: tensors[start] for name, start in body.starts.items()}
