"""Works out the rule that each dynamic dimension obeys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle

from equiv.advice import Flag
from equiv.graph.interpreter import Conflict, Interpreter, Point
from equiv.inputs.domain import Room, Size, completed
from equiv.inputs.repair import repaired, solve
from equiv.inputs.ties import TiedInterpreter, ties
from equiv.ops.call import cite

# Primes, so that no two sizes fit by accident; 1 would broadcast.
_UNLIKE = tuple(n for n in range(2, 500) if all(n % divisor for divisor in range(2, n)))
_ORDINARY = 3  # the size of each dimension at which a run is priced, about the middle of the small ones
_MANY = 24  # dimensions; the search for their rules takes time as the cube of their number
_FAR = 2**15 + 1  # past the tables of positions that most models have
# The strides that networks downsample by.
_STEPS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 128)
# Multiply-adds: on one core, some hundredths of a second for any input, and half a second for a few.
_USUAL_WORK, _UTMOST_WORK = 1.5e9, 2e10
_END_WORK = 1e11  # some seconds, for the one input at a dimension's greatest size
_USUAL_STEPS, _UTMOST_STEPS = (2, 4, 8, 20, 40, 70), (2, 4, 20, 70, 300, 1100)  # past 64, and past 1,024


class SizeInference:
    def __init__(self, interpreter: Interpreter, names: Sequence[str], pins: Mapping[str, tuple[int, int]], room: Room):
        followers, all_names = ties(interpreter, names, pins) if len(names) > _MANY else {}, names
        interpreter, names = TiedInterpreter(interpreter, followers), [name for name in names if name not in followers]
        self._interpreter, self._room = interpreter, room
        self.sizes = {name: Size() for name in names}
        start = dict(zip(names, cycle(_UNLIKE)))
        for name in self.sizes.keys() & pins.keys():
            low, high = pins[name]
            self.sizes[name] = Size(low, high, pinned=True, reason="you set it")
            start[name] = self.sizes[name].nearest(start[name])
        self.point, causes = _repaired_twice(interpreter, start, [name for name in names if name not in pins])
        self._scope = interpreter.leading_to(entry.position for entries in causes.values() for entry in entries)
        self.unsolved = interpreter.trace(self.point).conflict
        for name, conflicts in causes.items():
            self.sizes[name] = self._own_rule(name, conflicts)
        for name, conflicts in causes.items():
            self._relate(name, conflicts[-1], [other for other in names if other != name])
        for name in names:
            if self.sizes[name].free and not self.sizes[name].pinned and not self.unsolved:
                self._bound(name)
        self.smallest = completed({name: size.low for name, size in self.sizes.items()}, self.sizes)
        self._price()
        for name, (leader, cause) in followers.items():
            size, reason = self.sizes[leader], f"{cite(cause.node)}: {cause.demand.text}"
            broadcasts = cause.demand.broadcasts
            size = Size(0, terms={leader: 1}) if size.free or size.pinned else size
            self.sizes[name] = replace(size, also_one=broadcasts, broadcasts=broadcasts, reason=reason)
            self.point[name], self.smallest[name] = self.point[leader], self.smallest[leader]
        self.sizes = {name: self.sizes[name] for name in all_names}

    def _conflict(self, changes: Point, scope: Sequence[int] | None) -> Conflict | None:
        return self._interpreter.trace(completed({**self.point, **changes}, self.sizes), scope).conflict

    def _own_rule(self, name: str, conflicts: list[Conflict]) -> Size:
        value = self.point[name]

        def fits(size: int) -> bool:
            return self._conflict({name: size}, self._scope) is None

        reason = f"{cite(conflicts[-1].node)}: {conflicts[-1].demand.text}"
        step = next((step for step in _STEPS if all(fits(value + step * n) for n in (1, 2, 3, 37))), None)
        if step is None and value > 2 and all(map(fits, (2, value // 2 + 1, value - 1))):  # it began above its limit
            return Size(reason=reason)
        if step is None:
            broadcasts = all(entry.demand.broadcasts for entry in conflicts)
            also_one = broadcasts and value != 1 and fits(1)
            return Size(value, value, also_one=also_one, broadcasts=broadcasts, reason=reason)
        fewer = last_that_holds(lambda steps: fits(value - steps * step), (value - 1) // step)
        return Size(value - fewer * step, step=step, reason=reason)

    def _relate(self, name: str, conflict: Conflict, others: list[str]) -> None:
        """Finds whether `name` has to follow other dimensions, as a mask's length follows past + current."""
        if any(name in size.terms for size in self.sizes.values()):
            return
        scope = [position for position in self._scope if position <= conflict.position]
        terms = {}
        for other in others:
            size = self.sizes[other]
            if size.terms or (not size.free and not size.pinned):
                continue
            stride = 4 * size.step * self.sizes[name].step
            moved = completed({**self.point, other: self.point[other] + stride}, self.sizes)
            found = self._interpreter.trace(moved, scope).conflict
            if found and found.position == conflict.position:
                value = solve(self._interpreter, moved, [name], found, scope)
                if value is not None and (value - self.point[name]) % stride == 0:
                    terms[other] = (value - self.point[name]) // stride
        if terms:
            offset = self.point[name] - sum(factor * self.point[other] for other, factor in terms.items())
            self.sizes[name] = replace(self.sizes[name], low=offset, high=None, step=1, terms=terms)

    def _bound(self, name: str) -> None:
        size = self.sizes[name]
        if size.low < self.point[name] and (conflict := self._conflict({name: size.low}, None)):
            values = range(size.low, self.point[name] + 1, size.step)
            low = next(value for value in values if self._conflict({name: value}, None) is None)
            size = self.sizes[name] = replace(size, low=low, reason=f"{cite(conflict.node)}: {conflict.demand.text}")
        others = {other: entry.low for other, entry in self.sizes.items() if entry.free}
        far = size.nearest(_FAR)
        for _ in range(4):  # a nearer limit may hide behind the first one found
            conflict = self._conflict({**others, name: far}, None)
            if conflict is None or far == size.low:
                return
            scope = self._interpreter.leading_to([conflict.position])

            def fits(steps: int, scope: Sequence[int] = scope, size: Size = size) -> bool:
                return self._conflict({**others, name: size.low + steps * size.step}, scope) is None

            far = size.low + size.step * last_that_holds(fits, (far - size.low) // size.step)
            if far < self.point[name]:
                return
            reason = f"beyond that, {cite(conflict.node)} fails: {conflict.demand.text}"
            self.sizes[name] = replace(size, high=far, reason=size.reason if far == size.low > 1 else reason)

    def _price(self) -> None:
        """Sets how large each dimension may grow before a run costs too much time or memory."""
        base = self._interpreter.trace(self.smallest)
        self.least_bytes = self.most_bytes = base.peak_bytes
        cramped: dict[str, str] = {}
        for name, size in self.sizes.items():
            if not size.free:
                continue

            def affordable(value: int, work: float, name: str = name) -> bool:
                trace = self._interpreter.trace(completed({**self.smallest, name: value}, self.sizes))
                fits = trace.work <= work and self._room.holds(trace, base)
                if trace.work <= work and not fits:
                    cramped[name] = (
                        f"{Flag.MAX_MEMORY}" if trace.peak_bytes > self._room.run else f"{Flag.MAX_INPUT_MB}"
                    )
                self.most_bytes = max(self.most_bytes, trace.peak_bytes * fits)
                return fits

            def greatest(ladder: Sequence[int], work: float, size: Size = size) -> int:
                values = [size.nth(steps) for steps in (1, *ladder)]
                return values[last_that_holds(lambda rung: affordable(values[rung], work), len(ladder))]

            usual = greatest(_USUAL_STEPS, max(_USUAL_WORK, min(2.1 * base.work, _UTMOST_WORK)))
            reaches_its_end = size.high and (size.pinned or affordable(size.high, max(_END_WORK, 2.1 * base.work)))
            utmost = (reaches_its_end and size.high) or greatest(_UTMOST_STEPS, max(_UTMOST_WORK, 3.1 * base.work))
            usual, utmost = utmost if size.pinned else usual, max(usual, utmost)
            cramped_by = None if size.pinned else cramped.get(name)
            self.sizes[name] = replace(size, usual=usual, utmost=utmost, cramped_by=cramped_by)
        ordinary = {name: min(size.nearest(_ORDINARY), size.usual) for name, size in self.sizes.items() if size.free}
        self.work = self._interpreter.trace(completed({**self.smallest, **ordinary}, self.sizes)).work


def _repaired_twice(
    interpreter: Interpreter, start: Point, movable: list[str]
) -> tuple[dict[str, int], dict[str, list[Conflict]]]:
    """Sizes can fit by accident, as 2 + 3 fits 5, so a second try starts well away from where the first ended."""
    first = repaired(interpreter, start, movable)
    second = repaired(
        interpreter, {**start, **{name: 2 * first[0][name] + start[name] ** 2 % 11 for name in movable}}, movable
    )
    met = [
        {(entry.position, entry.demand.text) for entries in causes.values() for entry in entries}
        for _, causes in (first, second)
    ]
    return second if met[1] - met[0] and interpreter.trace(second[0]).conflict is None else first


def last_that_holds(holds: Callable[[int], bool], most: int) -> int:
    """The greatest n in 0..most that holds, given that 0 does."""
    if most == 0 or holds(most):
        return most
    low, high = 0, most
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
