"""Finds sizes for the dynamic dimensions at which every node's operands fit."""

from collections.abc import Callable, Sequence

from equiv.graph.interpreter import Conflict, Interpreter, Point, Trace
from equiv.graph.walk import subgraphs
from equiv.ops.demands import Demand

LARGEST_DIMENSION = 2**20  # a minute of audio
_MAX_REPAIRS = 200  # a model needs about one for each dimension; this ends a cycle
_SCAN = 66  # sizes in a row, among which is a multiple of any stride up to 64
_STRIDES = (32, 1024)  # to see a size respond; a speech model downsamples by some hundreds
# Tried where a demand gives no direction: the sizes that models are usually built for.
_LADDER = (96, 112, 128, 160, 224, 256, 299, 384, 400, 512, 640, 1024, 2048, 4096, 16000)


def repaired(
    interpreter: Interpreter, start: Point, movable: Sequence[str]
) -> tuple[dict[str, int], dict[str, list[Conflict]]]:
    """The sizes reached, and for each dimension that had to move, the conflicts that moved it."""
    point = dict(start)
    causes: dict[str, list[Conflict]] = {}
    for _ in range(_MAX_REPAIRS):
        conflict = interpreter.trace(point).conflict
        if conflict is None:
            break
        earlier = {entry.position for entries in causes.values() for entry in entries}
        scope = interpreter.leading_to({conflict.position} | {at for at in earlier if at < conflict.position})
        for group in _groups(interpreter, point, movable, causes, conflict, scope):
            value = solve(interpreter, point, group, conflict, scope)
            if value is not None:
                for name in group:
                    point[name] = value
                    causes.setdefault(name, []).append(conflict)
                break
        else:
            break
    return point, causes


def _groups(
    interpreter: Interpreter,
    point: Point,
    movable: Sequence[str],
    causes: dict[str, list[Conflict]],
    conflict: Conflict,
    scope: Sequence[int],
) -> list[list[str]]:
    """The dimensions to move, most promising first."""

    def operands(trace: Trace) -> list[object]:
        return [trace.facts.get(name) for name in conflict.node.input]

    here = operands(unmoved := interpreter.trace(point, scope))
    slopes: dict[str, int] = {}
    bystanders = []
    for name in reversed(movable):
        traces = (interpreter.trace({**point, name: point[name] + stride}, scope) for stride in _STRIDES)
        moved = next((trace for trace in traces if operands(trace) != here), unmoved)
        gap = _gap(moved, conflict)
        if gap is not None and conflict.demand.gap is not None and gap != conflict.demand.gap:
            slopes[name] = 1 if gap > conflict.demand.gap else -1
        elif operands(moved) != here or subgraphs(conflict.node):
            bystanders.append(name)
    signs = list(slopes.values())
    # In total = past + current, `total` pulls alone, and is the one to derive.
    singles = sorted(slopes, key=lambda name: (name in causes, signs.count(slopes[name])))
    together = [list(slopes)] if len(slopes) > 1 and len(set(signs)) == 1 else []  # an image stays square
    return [*together, *([name] for name in singles + bystanders), *([bystanders] if len(bystanders) > 1 else [])]


def solve(
    interpreter: Interpreter, point: Point, group: Sequence[str], conflict: Conflict, scope: Sequence[int]
) -> int | None:
    """A value for the dimensions of `group` that settles this conflict and raises no earlier one."""

    def at(value: int) -> Trace:
        return interpreter.trace({**point, **dict.fromkeys(group, value)}, scope)

    def gap(value: int) -> int | None:
        return _gap(at(value), conflict)

    def settled(value: int) -> bool:
        found = at(value).conflict
        return found is None or (found.position == conflict.position and _comes_later(found.demand, conflict.demand))

    start = max(point[name] for name in group)
    root = _secant(gap, start)
    if root is not None:
        # A stride leaves several sizes with one result; the roundest is the one that the model was made for.
        around = range(max(2, root - 32), root + 33) if root > 8 else [root]
        exact = [value for value in around if gap(value) == 0 and settled(value)]
        if exact:
            return max(exact, key=lambda value: (len(exact) < 60 and value & -value, -abs(value - root)))
    candidates = (*range(start + 1, start + _SCAN), *(size for size in _LADDER if size > start))
    return next(filter(settled, candidates), None)


def _comes_later(found: Demand, wanted: Demand) -> bool:
    """Whether the node got past `wanted` and stopped at another demand."""
    if found.turn != wanted.turn:
        return found.turn > wanted.turn
    if found.text != wanted.text:
        return found.gap is None or found.broadcasts
    return abs(found.axis or 0) > abs(wanted.axis or 0)


def _gap(trace: Trace, conflict: Conflict) -> int | None:
    demand = trace.demands.get(conflict.position)
    if demand is None or demand.met or demand.same_as(conflict.demand):
        return demand.gap if demand else None
    return 0 if _comes_later(demand, conflict.demand) and conflict.demand.gap is not None else None


def _secant(gap: Callable[[int], int | None], start: int) -> int | None:
    previous, before = start, gap(start)
    current = start + 32
    for _ in range(16):
        now = gap(current)
        if before is None or now is None:
            return None
        if now == before:
            return current if abs(current - previous) < 32 else None
        if now == 0:
            return current
        guess = round(current - now * (current - previous) / (now - before))
        if guess == current or guess < 1:
            return guess if guess >= 1 else None
        previous, before, current = current, now, min(guess, 64 * current, LARGEST_DIMENSION)
    return current
