"""Proves the changes of a pair, one at a time."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import NamedTuple

from onnx import NodeProto

from equiv.diff.changes import Change, Diff
from equiv.diff.describe import described
from equiv.graph.walk import all_nodes, producers
from equiv.ops.call import cite
from equiv.ops.interval import HALF_PRECISION, REALS
from equiv.prove import interface
from equiv.prove.annotations import INHERITED, Annotations
from equiv.prove.equality import Equality, equality
from equiv.prove.evaluate import Evaluation, Shared
from equiv.prove.fuel import Fuel, GaveUp
from equiv.prove.indices import before_an_index
from equiv.prove.reasons import why_equal, why_not
from equiv.settings import Settings
from equiv.terms.needs import Facts, is_a_precaution
from equiv.terms.undecided import Undecided
from equiv.terms.value import Value
from equiv.verdict import Claim

# Steps, about half a second, spent in the hope that a later change makes up for one that is not equal alone.
_PATIENCE = 15_000
_ROUNDS = 3  # of the original; each may show more of what it demands of its inputs' sizes
_ROUNDS_AN_INDEX = "it is equal only in exact arithmetic, and its rounding may end up in a size or an index"

_Maker = tuple[int, str]  # a node, by its side and its first result


class ChangeProof(NamedTuple):
    claim: Claim | None
    reason: str  # why the change is equal, or what blocked its proof
    alone: bool = True  # and not only together with a later one


@dataclass(frozen=True)
class Proof:
    """A change is proved on the premise that those before it hold, by proof or by test."""

    changes: Mapping[Change, ChangeProof] = field(default_factory=dict)
    claim: Claim | None = None  # for the whole pair
    obstacle: str | None = None  # to that claim
    assumptions: tuple[str, ...] = ()
    steps: int = 0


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
    ends: dict[str, Equality | None]  # by the optimized graph's names
    reached: dict[str, Value]  # what the optimized graph computed there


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
        self._ends = {new: old for change in diff.changes for old, new in change.results}
        self._ends |= {name: name for name in old.outputs if name in new.outputs}

    def proof(self) -> Proof:
        outputs = [name for name in self._diff.graphs[0].outputs if name in self._ends]
        attempt = self._attempt()
        is_whole = all(attempt.ends.values())
        with self._shared.fuel.patience(_PATIENCE) as renew:
            if not is_whole:
                unequal = {name for name, found in attempt.ends.items() if not found}
                hopeful = self._attempt(unequal.union(outputs), renew)
                if all(hopeful.ends[name] for name in outputs):
                    attempt, is_whole = hopeful, True
        claims = [found.claim for found in attempt.ends.values() if found]
        # A runtime computes in float32 where it has no half-precision kernel for that version of an operator.
        has_halves = any(dtype in HALF_PRECISION for dtype in self._old.types.values())
        widening = [change for change in self._diff.changes if change.is_opset and has_halves]
        claims += [Claim.REAL] * bool(widening)
        weakest = Claim.REAL if Claim.REAL in claims else Claim.EXACT
        failing = dict(self._unmet(attempt))
        annotations = Annotations(self._old, attempt.evaluation, self._facts.certain)
        changes = {
            change: self._of_a_change(change, attempt, failing, weakest if is_whole else None)
            for change in self._diff.changes
        }
        changes |= {change: changes[change]._replace(claim=Claim.REAL) for change in widening}
        inexact = [change for change, found in changes.items() if found.claim is Claim.REAL]
        changes |= dict.fromkeys(self._before_an_index(inexact, attempt), ChangeProof(None, _ROUNDS_AN_INDEX))
        blocked = (f"{described(c)} is not proved: {found.reason}" for c, found in changes.items() if not found.claim)
        obstacle = next(chain(blocked, self._obstacles(failing, is_whole)), annotations.problem)
        assumptions = (*interface.assumptions(self._diff.graphs[0], self._settings), *[INHERITED] * annotations.assumes)
        return Proof(changes, None if obstacle else weakest, obstacle, assumptions, self._shared.fuel.spent)

    def _attempt(
        self, doubtful: Collection[str] | None = None, on_progress: Callable[[], None] = lambda: None
    ) -> _Attempt:
        """Past each result the optimized graph goes on with the original's, as if the two were equal.

        Given the results that are `doubtful`, it assumes nothing, and goes on with its own until the two are equal.
        """
        ends: dict[str, Equality | None] = {}
        reached: dict[str, Value] = {}
        astray: set[str] = set()  # what follows from a result that is not equal
        graph = self._diff.graphs[1]

        def settle(name: str, value: Value) -> Value:
            if name in graph.position and not astray.isdisjoint(graph.reads[graph.position[name]]):
                astray.add(name)
            if name not in self._ends:
                return value
            theirs, is_worth_trying = self._old.values[self._ends[name]], name not in astray or name in (doubtful or ())
            reached[name], ends[name] = value, self._equality(theirs, value) if is_worth_trying else None
            if ends[name] or doubtful is None:
                astray.discard(name)
                on_progress()
                return theirs
            astray.add(name)
            return value

        evaluation = Evaluation(self._shared, self._diff.graphs[1], self._inputs, settle)
        for name in self._ends.keys() - ends.keys():  # an input or a constant
            settle(name, evaluation.values[name])
        return _Attempt(evaluation, ends, reached)

    def _unmet(self, attempt: _Attempt) -> Iterator[tuple[_Maker, str]]:
        """Each new node that may fail where the original runs, and each old one that may run beyond its rule."""
        alike: dict[Hashable, list[Hashable]] = {}
        for a, b in (pair for found in attempt.ends.values() if found for pair in found.calls):
            alike.setdefault(b, []).append(a)
            alike.setdefault(a, []).append(b)
        for need, node in attempt.evaluation.needs:
            if not self._facts.imply(need, alike):
                yield (1, _key(node)), f"the new {cite(node)} may fail {need}"
        firm = (need for need, _ in self._old.needs if not is_a_precaution(need))
        kept = Facts([*firm, *(need for need, _ in attempt.evaluation.needs if is_a_precaution(need))])
        for need, node in self._old.needs:
            if is_a_precaution(need) and not kept.imply(need, alike):
                yield (0, _key(node)), f"no rule says what the old {cite(node)} gives {need}"

    def _of_a_change(
        self, change: Change, attempt: _Attempt, failing: Mapping[_Maker, str], whole: Claim | None
    ) -> ChangeProof:
        if not change.results:
            is_met = whole is not None and not failing and not change.is_interface
            claim = Claim.EXACT if change.proof or is_met else None
            return ChangeProof(
                claim,
                change.proof
                or (
                    "nothing reads it"
                    if is_met
                    else "it changes the interface"
                    if change.is_interface
                    else "it may fail"
                ),
            )
        ends = [attempt.ends[new] for _, new in change.results]
        if whole is None and not all(ends):
            old, new = next(end for end in change.results if not attempt.ends[end[1]])
            return ChangeProof(None, why_not(self._diff, change, self._old.values[old], attempt.reached[new]))
        makers = ((side, name) for side, nodes in enumerate((change.before, change.after)) for name in producers(nodes))
        if cause := next((failing[maker] for maker in makers if maker in failing), None):
            return ChangeProof(None, cause)
        if not all(ends):
            return ChangeProof(whole, "a later change makes up for it", alone=False)
        found = max(filter(None, ends), key=lambda end: (end.claim is Claim.REAL, end.ulps))
        return ChangeProof(found.claim, why_equal(change, found, self._old.reasons, attempt.evaluation.reasons))

    def _before_an_index(self, changes: Sequence[Change], attempt: _Attempt) -> Iterator[Change]:
        """Those whose rounding may end up in one."""
        for side, evaluation in enumerate((self._old, attempt.evaluation) if changes else ()):
            types = evaluation.types
            exposed = {name for name in before_an_index(evaluation.graph, types) if types.get(name, 0) in (0, *REALS)}
            has_halves = any(types.get(name) in HALF_PRECISION for name in exposed)
            for change in changes:
                made = producers(all_nodes((change.before, change.after)[side]))
                is_exposed = not exposed.isdisjoint([*made, *(end[side] for end in change.results)])
                if is_exposed or (change.is_opset and has_halves):
                    yield change

    def _obstacles(self, failing: Mapping[_Maker, str], is_whole: bool) -> Iterator[str]:
        old, new = self._diff.graphs
        yield from failing.values()
        if not is_whole or list(dict.fromkeys(old.outputs)) != list(dict.fromkeys(new.outputs)):
            yield "the outputs are not the same"
        if self._inputs != {name: self._old.values[name] for name in old.ports}:
            yield "the inputs are not the same"


def _key(node: NodeProto) -> str:
    return next(filter(None, node.output), "")
