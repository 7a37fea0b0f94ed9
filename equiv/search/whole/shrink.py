"""Makes a failing input as small and plain as it can be while it still fails.

Hypothesis shrinks only what it drew, and a failing input may have been aimed or supplied. So it draws how much of the
input to keep, and shrinks that.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
from hypothesis import strategies as st

from equiv.decide import Finding, judge
from equiv.inputs.constrain import allows
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import point_of
from equiv.ops.demands import FITTED, Role
from equiv.oracle.gaps import MARGIN
from equiv.runtime.backend import RuntimeFailure
from equiv.search.drawing import simplest
from equiv.search.pair import Pair
from equiv.tolerance import Feeds, is_float, is_integer
from equiv.verdict import Origin

Edit = Callable[[tuple[int, ...]], Feeds]
_QUICK_RUNS = 3  # of noise, for a candidate; the last one is confirmed with all
_CLEAR = 3 * MARGIN  # a smaller input must fail this plainly, or it might not fail again
_TRIVIAL_WORK, _TRIVIAL_NODES = 2e4, 20  # below both, noise costs next to nothing
_FEWEST_TRIES, _MOST_TRIES = 6, 250  # enough to crop one dimension, and to blank a small tensor
_FEW = 8  # elements, which are rounded one by one
_DIGITS = 5  # levels of rounding: the sign, a power of ten, then one, two and three digits


def shrunk(pair: Pair, finding: Finding, budget: float) -> Finding:
    """`budget` is the work that it may take."""
    domain, given = pair.domain, finding.observation.feeds
    guest = pair.task.runtime.provider.guest
    if given is None or domain.work >= budget or (guest and pair.nodes > _TRIVIAL_NODES):  # reduction is cheaper there
        return finding
    feeds, work = given, max(pair.oracle.work_of(given), 1)
    tries = iter(range(max(_FEWEST_TRIES, min(_MOST_TRIES, int(budget / work / _QUICK_RUNS)))))
    runs = None if work < _TRIVIAL_WORK and pair.nodes < _TRIVIAL_NODES else _QUICK_RUNS
    clear = min(_CLEAR, finding.measurement.ratio or _CLEAR)

    def shown_by(candidate: Feeds, runs: int | None) -> Finding | None:
        try:
            found = judge(pair.oracle.compare(candidate, runs=runs).observation)
        except RuntimeFailure:
            return None
        return found if found.rank == finding.rank else None

    def fails(candidate: Feeds) -> bool:
        edited = [name for name, value in candidate.items() if value is not feeds.get(name) and _is_numeric(value)]
        if not all(allows(domain.values[name], candidate[name]) for name in edited) or next(tries, None) is None:
            return False
        found = shown_by(candidate, runs)
        return found is not None and (found.measurement.ratio or _CLEAR) >= clear

    for stage, name in _stages(domain, feeds):
        feeds = _least(feeds, *stage(feeds, name, domain), fails)
    confirmed = shown_by(feeds, None) if feeds is not given else None
    return _from_the_same_sample(confirmed, finding) if confirmed else finding


def _from_the_same_sample(smaller: Finding, finding: Finding) -> Finding:
    """What was cut from a sample is still the user's."""
    provenance = finding.observation.provenance
    if provenance is None or provenance.origin is not Origin.SAMPLE:
        return smaller
    relabelled = judge(replace(smaller.observation, provenance=provenance))
    return relabelled if relabelled.rank == finding.rank else finding


def _least(feeds: Feeds, most: tuple[int, ...], edit: Edit, fails: Callable[[Feeds], bool]) -> Feeds:
    """`edit(most)` is the input as it is. Most draws exceed that, and count as it."""
    draws = st.tuples(*(st.integers(0, 8 * top).map(partial(min, top)) for top in most))
    still_fails = cache(lambda kept: kept == most or fails(edit(kept)))
    least = simplest(draws, still_fails) if any(most) and min(most) >= 0 else None
    return edit(least) if least and least != most else feeds


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and (is_float(value.dtype) or is_integer(value.dtype))


def _stages(domain: Domain, feeds: Feeds) -> Iterator[tuple[Callable[..., tuple[tuple[int, ...], Edit]], str]]:
    yield from ((_left_out, port.name) for port in domain.ports if port.has_default and port.name in feeds)
    yield from ((_cropped, name) for name, size in domain.sizes.items() if size.free)
    has_structure = (*FITTED, Role.LENGTH)
    names = [
        name for name, value in feeds.items() if _is_numeric(value) and domain.values[name].role not in has_structure
    ]
    yield from product((_blanked, _rounded), names)


def _left_out(feeds: Feeds, name: str, domain: Domain) -> tuple[tuple[int, ...], Edit]:
    return (1,), lambda _: {other: value for other, value in feeds.items() if other != name}


def _cropped(feeds: Feeds, name: str, domain: Domain) -> tuple[tuple[int, ...], Edit]:
    """Where the part that is kept of a dimension ends, and how long it is, in steps above the least size."""
    size, point = domain.sizes[name], point_of(feeds, domain)

    def edit(kept: tuple[int, ...]) -> Feeds:
        ends, sizes = (
            completed(point | {name: size.low + steps * size.step}, domain.sizes) for steps in (kept[0], min(kept))
        )
        windows = {dim: slice(ends[dim] - sizes[dim], ends[dim]) for dim in point}
        return feeds | {
            port.name: feeds[port.name][tuple(windows.get(str(dim), slice(None)) for dim in port.shape)].copy()
            for port in domain.ports
            if port.shape and isinstance(feeds.get(port.name), np.ndarray)
        }

    return ((point[name] - size.low) // size.step,) * 2, edit


def _blanked(feeds: Feeds, name: str, domain: Domain) -> tuple[tuple[int, ...], Edit]:
    """Where the run of elements that is kept ends, and how long it is."""

    def edit(kept: tuple[int, ...]) -> Feeds:
        array = np.full_like(feeds[name], domain.values[name].role in (Role.MASK, Role.DIVISOR), order="C")
        window = slice(kept[0] - min(kept), kept[0])
        array.reshape(-1)[window] = feeds[name].reshape(-1)[window]
        return feeds | {name: array}

    return (feeds[name].size if name in feeds else 0,) * 2, edit


def _rounded(feeds: Feeds, name: str, domain: Domain) -> tuple[tuple[int, ...], Edit]:
    flat = np.ravel(feeds.get(name, ())).astype(np.float64)
    places = np.flatnonzero(np.isfinite(flat) & (flat != 0))
    values = flat[places]
    unit = 10.0 ** np.floor(np.log10(np.abs(values)))

    def edit(levels: tuple[int, ...]) -> Feeds:
        array, level = feeds[name].copy(), np.resize(levels, places.size)
        with np.errstate(all="ignore"):
            options = [np.sign(values), np.sign(values) * unit, *(np.round(values / unit, n) * unit for n in range(3))]
            array.reshape(-1)[places] = np.choose(
                level, [*(o.astype(array.dtype) for o in options), array.reshape(-1)[places]]
            )
        return feeds | {name: array}

    return (_DIGITS,) * (places.size if places.size <= _FEW else 1), edit
