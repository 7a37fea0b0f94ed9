"""Proves the changes of a pair, one at a time."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import NamedTuple

from equiv.diff.bodies import Body, Way, bodies_in
from equiv.diff.changes import Change, Diff
from equiv.diff.describe import described
from equiv.graph.walk import all_nodes, first_result, producers
from equiv.ops.call import cite
from equiv.ops.cover import INDEX_TYPES
from equiv.ops.interval import HALF_PRECISION, REALS
from equiv.prover import interface
from equiv.prover.annotations import INHERITED, Annotations
from equiv.prover.equality import Equality, equality
from equiv.prover.evaluate import Evaluation, Place, Shared
from equiv.prover.fuel import Fuel, GaveUp
from equiv.prover.indices import before_an_index
from equiv.prover.reasons import why_equal, why_not
from equiv.settings import Settings
from equiv.terms.needs import Facts, innermost, is_a_precaution
from equiv.terms.undecided import Undecided, known
from equiv.terms.value import Value
from equiv.tolerance import Feeds
from equiv.verdict import Claim

# Steps, about half a second, spent in the hope that a later change makes up for one that is not equal alone.
_PATIENCE = 15_000
_ROUNDS = 3  # of the original; each may show more of what it demands of its inputs' sizes
_ROUNDS_AN_INDEX = "it is equal only in exact arithmetic, and its rounding may end up in a size or an index"


class ChangeProof(NamedTuple):
    claim: Claim | None
    reason: str  # why the change is equal, or what blocked its proof
    alone: bool = True  # and not only together with a later one
    is_more_than_its_parts: bool = True  # which an If or a Loop is not where the changes inside it account for it


@dataclass(frozen=True)
class Proof:
    """A change is proved on the premise that those before it hold, by proof or by test."""

    changes: Mapping[Change, ChangeProof] = field(default_factory=dict)
    claim: Claim | None = None  # for the whole pair
    obstacle: str | None = None  # to that claim
    assumptions: tuple[str, ...] = ()
    steps: int = 0
    bodies: Mapping[Change, Sequence[Body]] = field(default_factory=dict)  # whose changes are among those above
    refuted_by: Feeds | None = None  # the input on which a run took all claims away

    @property
    def notes(self) -> tuple[str, ...]:
        return (self.obstacle,) if self.obstacle and self.refuted_by is not None else ()


def prove(diff: Diff, settings: Settings) -> Proof:
    """Both graphs must load. A proof cannot tell that a kernel is missing."""
    fuel = Fuel(sum(len(graph.all_nodes) for graph in diff.graphs))
    try:
        return _Prover(diff, settings, fuel).proof()
    except GaveUp:
        obstacle = "the prover reached its limit of effort"
    except (Undecided, LookupError, ValueError, TypeError, RecursionError):
        obstacle = "the prover cannot follow one of the graphs"
    # These need no more than the diff has shown.
    evident = {change: ChangeProof(Claim.EXACT, change.proof) for change in diff.changes if change.proof}
    return Proof({**unproved(diff, obstacle).changes, **evident}, obstacle=obstacle)


def unproved(diff: Diff, obstacle: str) -> Proof:
    return Proof({change: ChangeProof(None, obstacle) for change in diff.changes}, obstacle=obstacle)


class _Attempt(NamedTuple):
    evaluation: Evaluation
    ends: dict[Place, Equality | None]  # by their places in the optimized graph
    reached: dict[Place, Value]  # what the optimized graph computed there


class _Failing(NamedTuple):
    """A node that may fail where the original runs, or an old one that may run beyond its rule."""

    side: int
    way: Way
    node: str  # its first result


class _Prover:
    def __init__(self, diff: Diff, settings: Settings, fuel: Fuel) -> None:
        self._diff, self._settings, self._shared = diff, settings, Shared(fuel)
        self._equality = cache(lambda old, new: equality(old, new, fuel, self._shared.ranges))
        old, new = diff.graphs
        if old.proto.functions or new.proto.functions:  # they could not be expanded
            raise Undecided
        sizes = interface.dimensions(old, settings)
        for _ in range(_ROUNDS):
            self._old = Evaluation(self._shared, old, interface.input_values(self._shared, old, sizes, settings))
            self._facts = Facts(need for need, _ in self._old.needs)
            if sizes == (sizes := interface.narrowed(sizes, self._facts.certain)):
                break
        self._inputs = interface.inputs_of_the_optimized(self._shared, old, new, self._old.values)
        # A branch that never runs has no changes to speak of.
        self._bodies = {
            change: [body for body in bodies if body.ways[0] in self._old.inner]
            for change, bodies in bodies_in(diff, diff.changes).items()
        }
        # The changes inside an If or a Loop come before that change itself.
        inner = (body for bodies in self._bodies.values() for body in bodies)
        self._homes = {
            c: (body.diff, body.ways) for body in sorted(inner, key=lambda b: -len(b.ways[0])) for c in body.changes
        }
        self._homes |= dict.fromkeys(diff.changes, (diff, ((), ())))
        self._ends = {
            Place(ways[1], new): Place(ways[0], old)
            for change, (_, ways) in self._homes.items()
            for old, new in change.results
        }
        self._outputs = [Place((), name) for name in old.outputs if name in new.outputs]
        self._ends |= {place: place for place in self._outputs}

    def proof(self) -> Proof:
        attempt = self._attempt()
        is_whole, hopeful = all(attempt.ends.values()), None
        with self._shared.fuel.patience(_PATIENCE) as renew:
            if not is_whole:
                unequal = {place for place, found in attempt.ends.items() if not found}
                hopeful = self._attempt(unequal.union(self._outputs), renew)
        if hopeful and all(hopeful.ends[place] for place in self._outputs):
            joint = self._concluded(hopeful, is_whole=True)
            if joint.claim:
                return joint
        return self._concluded(attempt, is_whole=is_whole)

    def _concluded(self, attempt: _Attempt, *, is_whole: bool) -> Proof:
        claims = [found.claim for found in attempt.ends.values() if found]
        # A runtime computes in float32 where it has no half-precision kernel for that version of an operator.
        has_halves = any(own.intersection(HALF_PRECISION) for own in self._old.types.values())
        widening = [change for change in self._diff.changes if change.is_opset and has_halves]
        claims += [Claim.REAL] * bool(widening)
        weakest = Claim.REAL if Claim.REAL in claims else Claim.EXACT
        failing = dict(self._unmet(attempt))
        annotations = Annotations(self._old, attempt.evaluation, self._facts.certain)
        bodies = {
            change: [body for body in some if body.ways[1] in attempt.evaluation.inner]
            for change, some in self._bodies.items()
        }
        changes = {
            change: self._of_a_change(change, attempt, failing, weakest if is_whole else None)
            for change, (_, ways) in self._homes.items()
            if ways[1] in attempt.evaluation.inner
        }
        changes |= {change: changes[change]._replace(claim=Claim.REAL) for change in widening}
        inexact = [change for change, found in changes.items() if found.claim is Claim.REAL]
        changes |= dict.fromkeys(self._before_an_index(inexact, attempt), ChangeProof(None, _ROUNDS_AN_INDEX))
        blocked = [f"{described(c)} is not proved: {found.reason}" for c, found in changes.items() if not found.claim]
        for change in (change for change in changes if bodies.get(change)):
            changes[change] = _with_its_parts(change, bodies[change], changes)
        obstacle = next(chain(blocked, self._obstacles(failing, is_whole)), annotations.problem)
        assumptions = (*interface.assumptions(self._diff.graphs[0], self._settings), *[INHERITED] * annotations.assumes)
        return Proof(changes, None if obstacle else weakest, obstacle, assumptions, self._shared.fuel.spent, bodies)

    def _attempt(
        self, doubtful: Collection[Place] | None = None, on_progress: Callable[[], None] = lambda: None
    ) -> _Attempt:
        """Past each result the optimized graph goes on with the original's, as if the two were equal.

        Given the results that are `doubtful`, it assumes nothing, and goes on with its own until the two are equal.
        """
        ends: dict[Place, Equality | None] = {}
        reached: dict[Place, Value] = {}
        astray: set[Place] = set()  # what follows from a result that is not equal
        graph = self._diff.graphs[1]

        def settle(place: Place, value: Value) -> Value:
            operands = graph.reads[graph.position[place.name]] if not place.way and place.name in graph.position else ()
            if astray and any(Place((), name) in astray for name in operands):
                astray.add(place)
            if place not in self._ends:
                return value
            theirs = known(self._old.at(self._ends[place]))
            is_worth_trying = place not in astray or place in (doubtful or ())
            reached[place], ends[place] = value, self._equality(theirs, value) if is_worth_trying else None
            if ends[place] or doubtful is None:
                astray.discard(place)
                on_progress()
                return theirs
            astray.add(place)
            return value

        evaluation = Evaluation(self._shared, self._diff.graphs[1], self._inputs, settle)
        for place in self._ends.keys() - ends.keys():
            if value := evaluation.at(place):  # an input or a constant
                settle(place, value)
        return _Attempt(evaluation, ends, reached)

    def _unmet(self, attempt: _Attempt) -> Iterator[tuple[_Failing, str]]:
        alike: dict[Hashable, list[Hashable]] = {}
        for a, b in (pair for found in attempt.ends.values() if found for pair in found.calls):
            alike.setdefault(b, []).append(a)
            alike.setdefault(a, []).append(b)
        firm = (need for need, _ in self._old.needs if not is_a_precaution(need))
        kept = Facts([*firm, *(need for need, _ in attempt.evaluation.needs if is_a_precaution(need))])
        new = [(need, node) for need, node in attempt.evaluation.needs if not self._facts.imply(need, alike)]
        old = [(need, node) for need, node in self._old.needs if is_a_precaution(need) and not kept.imply(need, alike)]
        wordings = "no rule says what the old {} gives {}", "the new {} may fail {}"
        for side, evaluation, unmet in ((1, attempt.evaluation, new), (0, self._old, old)):
            causes = {innermost(need) for need, _ in unmet}
            inner = ((way, *entry) for way, entered in evaluation.inner.items() for entry in entered.needs)
            nested = [(way, need, node) for way, need, node in inner if innermost(need) in causes] if causes else []
            for way, need, node in (*nested, *(((), *entry) for entry in unmet)):
                yield _Failing(side, way, first_result(node)), wordings[side].format(cite(node), need)

    def _of_a_change(
        self, change: Change, attempt: _Attempt, failing: Mapping[_Failing, str], whole: Claim | None
    ) -> ChangeProof:
        if change.proof:
            return ChangeProof(Claim.EXACT, change.proof)
        if change.is_interface:
            return ChangeProof(None, "it changes the interface")
        if not change.results:
            return (
                ChangeProof(Claim.EXACT, "it changes no result, and cannot fail")
                if whole and not failing
                else ChangeProof(None, next(iter(failing.values()), "it may fail"))
            )
        diff, ways = self._homes[change]
        places = [Place(ways[1], new) for _, new in change.results]
        ends = [attempt.ends[place] for place in places]
        if whole is None and not all(ends):
            place = next(place for place in places if not attempt.ends[place])
            theirs = known(self._old.at(self._ends[place]))
            return ChangeProof(
                None, why_not(diff, change, theirs, attempt.reached[place], attempt.evaluation.uncovered)
            )
        sides = enumerate((change.before, change.after))
        nodes = (_Failing(side, ways[side], first_result(node)) for side, some in sides for node in some)
        if cause := next((failing[node] for node in nodes if node in failing), None):
            return ChangeProof(None, cause)
        if not all(ends):
            return ChangeProof(whole, "a later change makes up for it", alone=False)
        found = max(filter(None, ends), key=lambda end: (end.claim is Claim.REAL, end.ulps))
        return ChangeProof(found.claim, why_equal(change, found, self._old.reasons, attempt.evaluation.reasons))

    def _before_an_index(self, changes: Sequence[Change], attempt: _Attempt) -> Iterator[Change]:
        """Those whose rounding may end up in one."""
        for side, evaluation in enumerate((self._old, attempt.evaluation) if changes else ()):
            types = evaluation.types
            exposed = before_an_index(evaluation.graph, types)
            floats = {name for name in exposed if types.get(name, {0}).intersection((0, *REALS))}
            has_halves = any(types.get(name, set()).intersection(HALF_PRECISION) for name in floats)
            # The rounding may lie before the change, which then only reads the result of another formula.
            exposed |= {name for name, own in types.items() if own.intersection(INDEX_TYPES)}
            for change in changes:
                made, way = producers(all_nodes((change.before, change.after)[side])), self._homes[change][1][1]
                ends = {end[side]: attempt.ends.get(Place(way, end[1])) for end in change.results}
                inexact = [name for name, found in ends.items() if found and found.rounds]
                is_exposed = floats.intersection([*made, *ends]) or exposed.intersection(inexact)
                if is_exposed or (change.is_opset and has_halves):
                    yield change

    def _obstacles(self, failing: Mapping[_Failing, str], is_whole: bool) -> Iterator[str]:
        old, new = self._diff.graphs
        yield from failing.values()
        if not is_whole or list(dict.fromkeys(old.outputs)) != list(dict.fromkeys(new.outputs)):
            yield "the outputs are not the same"
        if self._inputs != {name: self._old.values[name] for name in old.ports}:
            yield "the inputs are not the same"


def _with_its_parts(change: Change, bodies: Sequence[Body], proofs: Mapping[Change, ChangeProof]) -> ChangeProof:
    """An If or a Loop was compared as if the changes inside it held."""
    own, parts = proofs[change], [proofs[part] for body in bodies for part in body.changes]
    weakest = min([*parts, own], key=lambda found: (bool(found.claim), found.claim is Claim.EXACT))
    is_alone = len(change.before) == len(change.after) == 1 and all(body.is_complete for body in bodies)
    is_explained = own.claim is Claim.EXACT or (own.claim is None and not all(part.claim for part in parts))
    own = own if own.claim is weakest.claim else own._replace(claim=weakest.claim, reason=weakest.reason)
    return own._replace(is_more_than_its_parts=not (is_alone and is_explained))
