"""What must hold for a node to run. The optimized graph may need only what the original needs too."""

import contextlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from equiv.advice import Flag
from equiv.terms.polynomial import Size, alone, at_least
from equiv.terms.sizes import factors
from equiv.terms.table import Table, Term
from equiv.terms.undecided import Undecided, require


@dataclass(frozen=True)
class Equal:
    sizes: frozenset[Size]

    def __str__(self) -> str:
        return f"unless {' equals '.join(sorted(map(str, self.sizes)))}"


@dataclass(frozen=True)
class Broadcast:
    sizes: frozenset[Size]

    def __str__(self) -> str:
        return f"unless {' broadcasts with '.join(sorted(map(str, self.sizes)))}"


@dataclass(frozen=True)
class NotNegative:
    size: Size

    def __str__(self) -> str:
        return f"where {self.size} is negative"


@dataclass(frozen=True)
class NoneNegative:
    indices: Term

    def __str__(self) -> str:
        return f"on a negative index, unless {Flag.RANGE} rules one out"


@dataclass(frozen=True)
class ZeroOnlyWith:
    size: Size
    other: tuple[Size, ...]  # empty if there is no such size

    def __str__(self) -> str:
        return f"where {self.size} is 0"


@dataclass(frozen=True)
class Precaution:
    """The edge of what a rule covers. Past it, that kernel may fail, or may give anything.

    So it shows nothing of the original's sizes, and each graph has to be matched by the same kernel in the other.
    """

    kernel: Hashable
    need: Hashable

    def __str__(self) -> str:
        return str(self.need)


@dataclass(frozen=True)
class Runs:
    """Of an operator whose demands are not known."""

    term: Term

    def __str__(self) -> str:
        return "on some operands"


@dataclass(frozen=True)
class Within:
    """Of a node in a subgraph, which runs only in this case of the decider: a condition, or a loop."""

    decider: Term
    case: Hashable
    need: Hashable

    def __str__(self) -> str:
        return f"inside, {self.need}"


@dataclass(frozen=True)
class Idle:
    """Of a node that nothing reads, which a runtime may skip."""

    need: Hashable

    def __str__(self) -> str:
        return str(self.need)


def need_equal(table: Table, a: Size, b: Size) -> None:
    if a != b:
        require(not isinstance(a - b, int))
        table.needs.append(Equal(frozenset((a, b))))


def need_at_least(table: Table, a: Size, b: Size) -> None:
    if not at_least(a, b):
        require(not isinstance(a - b, int))
        table.needs += map(NotNegative, _positive(a) if b == 1 else [a - b])


def need_filled(table: Table, kernel: Hashable, *sizes: Size) -> None:
    """As a precaution."""
    for size in (size for size in sizes if not at_least(size, 1)):
        require(not isinstance(size, int))
        table.needs += (Precaution(kernel, NotNegative(part)) for part in _positive(size))


def _positive(size: Size) -> list[Size]:
    """What is not negative just when the size is positive."""
    return [alone(symbol) - 1 for symbol in factors(size) if not symbol.low] or [size - 1]


def innermost(need: Hashable) -> Hashable:
    """Whenever it is that its node runs."""
    return innermost(need.need) if isinstance(need, Within | Idle) else need


def is_a_precaution(need: Hashable) -> bool:
    """Of a node that counts."""
    return is_a_precaution(need.need) if isinstance(need, Within) else isinstance(need, Precaution)


class Facts:
    """The needs of a graph that has run."""

    def __init__(self, needs: Iterable[Hashable], outer: "Facts | None" = None) -> None:
        self._outer = outer
        self.certain: dict[Hashable, None] = {}
        self._idle: list[Hashable] = []
        self._within: dict[Hashable, list[Hashable]] = {}
        for need in needs:
            if isinstance(need, Idle):
                self._idle.append(need.need)
            elif isinstance(need, Within):
                self._within.setdefault((need.decider, need.case), []).append(need.need)
            else:
                self.certain[need] = None
        self._of_sizes = [need for need in self.certain if not isinstance(need, Runs)]
        self._inner: dict[Hashable, Facts] = {}

    def imply(self, need: Hashable, alike: Mapping[Hashable, Sequence[Hashable]]) -> bool:
        """`alike` gives, for a call in the optimized graph, the original's calls with equal operands."""
        match need:
            case Idle(inner):
                holds = self._with(None, self._idle).imply(inner, alike)
            case Within(decider, case, inner):
                keys = ((term, case) for term in (decider, *alike.get(decider, ())))
                holds = any(self._with(key, self._within.get(key, ())).imply(inner, alike) for key in keys)
            case Precaution(_, Runs() as inner):
                holds = need in self.certain or self.imply(inner, alike)
            case Runs(call):
                holds = any(Runs(term) in self.certain for term in (call, *alike.get(call, ())))  # type: ignore[arg-type]
                holds = holds or _is_computed(call)
            case _:
                holds = need in self.certain or follows(need, self._of_sizes)
        return holds or (self._outer is not None and self._outer.imply(need, alike))

    def _with(self, key: Hashable, needs: Iterable[Hashable]) -> "Facts":
        if key not in self._inner:
            self._inner[key] = Facts(needs, self)
        return self._inner[key]


def _is_computed(term: Term) -> bool:
    """A node on constants is seen to run by running it."""
    with contextlib.suppress(Undecided):
        return term.read is not None and term.read() is not None
    return False


def follows(need: Hashable, facts: Collection[Hashable]) -> bool:
    if need in facts:
        return True
    match need:
        case NotNegative(size):
            return at_least(size) or any(isinstance(f, NotNegative) and at_least(size, f.size) for f in facts)
        case Precaution(_, inner):
            return follows(inner, facts)
        case ZeroOnlyWith(size, _):
            return all(follows(NotNegative(part), facts) for part in _positive(size))
        case Broadcast(sizes):
            return any(isinstance(fact, Equal | Broadcast) and sizes <= fact.sizes for fact in facts)
    return False
