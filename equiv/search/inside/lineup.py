"""Finds which tensor of one side is which of the other: by value, and past a fault by the lines that made them."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from equiv.runtime.backend import RuntimeFailure
from equiv.search.inside.flow import Flow
from equiv.tolerance import Array, is_float, is_integer

Pairs = dict[str, str]  # for a tensor of the second side, the first's

_PROBED = 96  # elements of each tensor
_ALIKE = 2e-2  # of a tensor's size: far above any rounding, and far below what two unrelated tensors differ by
_MOST_FAULTS = 12  # past which the sides are lined up again
_SUSPECTS, _GUESSES = 4, 6  # of each side's tensors that are tried for one fault


def lined_up(old: Flow, new: Flow, unmasked: Collection[str]) -> Pairs:
    """`unmasked` are the first side's tensors that follow from the values of inputs other than masks."""
    telling = {name: old.tensors[name] for name in old.position if is_telling(old.tensors[name], name in unmasked)}
    # Of equal tensors, the last that is computed: a bias of zeros belongs to the product before it.
    computed = [name for name, at in new.position.items() if not new.links[at].moves_only]
    pairs = _alike(
        telling, {name: new.tensors[name] for name in (*computed[::-1], *new.position) if name in new.tensors}
    )
    for _ in range(_MOST_FAULTS):
        is_whole = all(
            name in pairs or own not in telling
            for port, own in old.outputs.items()
            for name in [new.outputs.get(port, "")]
            if not _is_a_copy(old, own, pairs)
        )
        if is_whole or not (found := _past_a_fault(old, new, telling, pairs)):
            break
        pairs = found
    return pairs


def _is_a_copy(old: Flow, name: str, pairs: Pairs) -> bool:
    """Whether it is a tensor that has its pair, or only a view of one."""
    paired = set(pairs.values())
    while name not in paired and name in old.position and old.links[old.position[name]].moves_only:
        name = old.links[old.position[name]].operands[0]
    return name in paired


def is_telling(value: Array, follows_the_inputs: bool) -> bool:
    """Whether another tensor would not have these values by chance."""
    if not (is_float(value.dtype) or is_integer(value.dtype) or value.dtype == bool) or value.size < 2:
        return False
    return len(np.unique(_probe(value))) > (1 if follows_the_inputs else 2)


def forced(old: Flow, new: Flow, pairs: Pairs) -> dict[str, Array]:
    return {name: old.tensors[own].reshape(new.tensors[name].shape) for name, own in pairs.items()}


def lost(old: Flow, pairs: Pairs, telling: Collection[str]) -> list[str]:
    """The first side's results that lead to an output, and that neither have a pair nor lead to one."""
    paired, found = set(pairs.values()), []
    before = {name for at in old.region(list(paired), ())[0] for name in old.links[at].results}
    for at in old.region([name for name in old.outputs.values() if name not in paired], paired)[0]:
        found += [
            name
            for name in old.links[at].results
            if name in telling and name not in before and not old.links[at].moves_only
        ]
    return found


def _past_a_fault(old: Flow, new: Flow, telling: Mapping[str, Array], pairs: Pairs) -> Pairs | None:
    """A guess is right if, with the first side's tensor put in its place, what follows is alike again."""
    ends = [name for name in new.outputs.values() if name not in pairs]
    unpaired = [name for at in new.region(ends, pairs)[0] for name in new.links[at].results if name in new.tensors]
    for own in lost(old, pairs, telling)[:_SUSPECTS]:
        best: Pairs = {}
        for name in islice(_guesses(old, new, own, unpaired), _GUESSES):
            with contextlib.suppress(RuntimeFailure):
                made, guessed = new.given(forced(old, new, pairs | {name: own})), pairs | {name: own}
                later = {
                    n: value
                    for n, value in telling.items()
                    if n not in pairs.values() and old.position[n] >= old.position[own]
                }
                gained = _alike(
                    later,
                    {n: made[n] for n in unpaired if n != name and n in made and made[n].shape == new.tensors[n].shape},
                )
                gained = {n: other for n, other in gained.items() if not _is_a_copy(old, other, {name: own})}
                best = guessed | gained if gained and len(guessed | gained) > len(best) else best
        if best:
            return best
    return None


def _guesses(old: Flow, new: Flow, own: str, names: Iterable[str]) -> Iterator[str]:
    """The last result of the same line comes first."""
    value, line = old.tensors[own], old.links[old.position[own]].line
    fitting = [name for name in names if (new.tensors[name].size, new.tensors[name].dtype) == (value.size, value.dtype)]
    lines = {name: new.links[new.position[name]].line for name in fitting}
    same = [
        name
        for name in fitting
        if line and (theirs := lines[name]) and (theirs.line, theirs.module) == (line.line, line.module)
    ]
    yield from dict.fromkeys([*same[::-1][: _GUESSES // 2], *fitting])


def _alike(old: Mapping[str, Array], new: Mapping[str, Array]) -> Pairs:
    """Those that are each other's nearest. Among equals, the first."""
    kinds: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((old, new)):
        for name, value in tensors.items():
            kinds[value.size, value.dtype][side].append(name)
    found = {}
    for theirs, ours in (names for names in kinds.values() if all(names)):
        a, b = np.array([_probe(old[name]) for name in theirs]), np.array([_probe(new[name]) for name in ours])
        # By the median, since a mask's penalty would hide all else.
        sizes = np.array([np.median(abs(row[row != 0])) if row.any() else 1 for row in a])[:, None]
        with np.errstate(all="ignore"):
            gaps = np.array([(abs(a - row) / (sizes + abs(a))).max(axis=1) for row in b])
        most = _ALIKE if is_float(old[theirs[0]].dtype) else 0
        for at, best in enumerate(gaps.argmin(axis=1)):
            if (
                gaps[at, best] <= most
                and gaps[:, best].argmin() == at
                and (most or np.array_equal(old[theirs[best]].flat, new[ours[at]].flat))
            ):
                found[ours[at]] = theirs[best]
    return {name: found[name] for name in new if name in found}


def _probe(value: Array) -> Array:
    places = np.random.default_rng(0).integers(value.size, size=_PROBED) if value.size > _PROBED else slice(None)
    return np.nan_to_num(value.flat[places].astype(np.float64), nan=0, posinf=1e30, neginf=-1e30).clip(-1e30, 1e30)
