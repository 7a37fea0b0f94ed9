"""Inputs that only the source can rule out: past what its export's graph allows, and around its own numbers."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from equiv.inputs.domain import completed
from equiv.inputs.expand import expand, fits_in_memory, plan
from equiv.inputs.limits import is_affordable
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import step
from equiv.ledger import Limitation
from equiv.ops.demands import Role
from equiv.runtime.backend import RuntimeFailure
from equiv.search.pair import Pair
from equiv.search.whole.sampler import Sampler
from equiv.source.arguments import signature_of
from equiv.source.source import Source
from equiv.source.stub import is_a_stub
from equiv.source.thresholds import guarded_sizes, sizes_in_the_code
from equiv.text import counted
from equiv.tolerance import Feeds, is_float

_MOST_NAMED = 4
_MOST_GROWTH = 2**10  # of a dimension, where no graph tells what a run would cost
_FAR_PAST = 8  # times a number, so that a tensor behind a layer or two passes it too


def try_the_numbers_of_the_source(pair: Pair, sampler: Sampler) -> list[Limitation]:
    sources = [own for own in (pair.task.function, pair.task.other_function) if isinstance(own, Source)]
    effort = pair.task.effort
    if not (sources and effort.generated_inputs and sampler.coverage.ordinary):
        return []
    feeds = max(sampler.coverage.ordinary, key=_shortest_axis)  # `torch.export` would take a 1 for a constant
    with step("run original"):
        guarded = guarded_sizes(sources[0], feeds, pair.task.optimized.proto) if pair.domain.sizes else []
        in_code = [size for own in sources for size in sizes_in_the_code(own, feeds)]
    numbers = list(dict.fromkeys([*guarded, *in_code]))
    chosen = numbers[: len(guarded) + effort.aimed_sizes]
    for values in _at_magnitudes(pair, feeds, chosen):
        if not sampler.failed:
            sampler.run_if_taken(values)
    reached, wanted = set(), list(_sizes(pair, chosen))
    for seed, sizes in enumerate(wanted):
        reached |= set(sizes.values()) if sampler.failed or _tried(pair, sampler, sizes, seed) else set()
    large = sorted({size for sizes in wanted for size in sizes.values() if size in chosen} - reached)
    unfed = _unfed(sources[0], feeds)
    limits = {
        f"too large to try: sizes of {', '.join(map(str, large[:_MOST_NAMED]))}, which the source names": large,
        f"equiv did not try {counted(len(numbers) - len(chosen), 'number')} of the source's code": numbers != chosen,
        f"the export lacks {', '.join(unfed[:_MOST_NAMED])}, so no value was given": unfed,
    }
    return [Limitation(text) for text, applies in limits.items() if applies]


def _shortest_axis(feeds: Feeds) -> int:
    return min((size for value in feeds.values() for size in getattr(value, "shape", ())), default=0)


def _unfed(source: Source, feeds: Feeds) -> list[str]:
    """The parameters that may be tensors. A trace drops one that its example did not use."""
    try:
        signature = signature_of(source.target)
        args, kwargs = source.arguments(source.values_for(feeds))
        given = signature.bind(*args, **kwargs).arguments
    except (ValueError, TypeError, RuntimeFailure):
        return []
    optional = (own for own in signature.parameters.values() if own.default is None and own.name not in given)
    return [own.name for own in optional if own.annotation is own.empty or "Tensor" in str(own.annotation)]


def _at_magnitudes(pair: Pair, feeds: Feeds, numbers: Sequence[int]) -> Iterator[Feeds]:
    """With the largest element just past each number, and far past it."""
    values, rng = pair.domain.values, np.random.default_rng(pair.task.settings.seed)
    arrays = {
        name: own for name, own in feeds.items() if isinstance(own, np.ndarray) and is_float(own.dtype) and own.size
    }
    free = [name for name in arrays if values[name].role is Role.FREE and name not in pair.task.settings.ranges]
    for peak in (peak for number in numbers for peak in (number + 0.5, _FAR_PAST * number)) if free else ():
        drawn = {name: np.asarray(rng.uniform(-1, 1, arrays[name].shape)) for name in free}
        for own in drawn.values():
            own.flat[rng.integers(own.size)] = 1
        with np.errstate(over="ignore"):
            yield feeds | {name: np.asarray(own * peak).astype(arrays[name].dtype) for name, own in drawn.items()}


def _sizes(pair: Pair, numbers: Sequence[int]) -> Iterator[dict[str, int]]:
    """Each names some dimensions, and leaves the others at their least."""
    domain, spans = pair.domain, pair.task.settings.dims
    # A mask that does not cover its cache is no valid input, though Hugging Face's modules pad it.
    of_masks = {dim for port in domain.ports if port.name in domain.attention_masks for dim in port.shape or ()}
    names = [name for name, size in domain.sizes.items() if not (size.terms and name in of_masks)]
    free = [name for name in names if domain.sizes[name].free]
    second, usual = {name: domain.sizes[name].nth(2) for name in free}, plan(Recipe(), domain).point
    wanted: list[dict[str, int]] = []
    for name in names:
        size = domain.sizes[name]
        past = () if size.high is None else (size.high + 1, 2 * size.high)
        wanted += ({name: edge} for edge in (usual[name] + 1, 1, 2, 3, size.low - 1, size.low + 1, 2 * size.low, *past))
    for number in numbers:
        wanted += (own for name in names for own in ({name: number}, second | {name: number + 1}, {name: number + 1}))
        wanted += (dict.fromkeys(some, number + 1) for some in (free, free[1:]) if len(some) > 1)
    for sizes in {frozenset(own.items()): own for own in wanted}.values():
        if all(spans[name][0] <= size <= spans[name][1] if name in spans else size > 0 for name, size in sizes.items()):
            yield sizes


def _tried(pair: Pair, sampler: Sampler, sizes: Mapping[str, int], seed: int) -> bool:
    """False if it would cost too much."""
    domain, graph, most = pair.domain, pair.oracle.original.graph, pair.task.effort.limit_work / 10
    example = plan(Recipe("normal", sizes="ones", seed=(pair.task.settings.seed << 32) + seed), domain)
    point = completed({**example.point, **sizes}, domain.sizes) | dict(sizes)
    growth = np.prod([max(1.0, size / domain.sizes[name].usual) for name, size in sizes.items()])
    if is_a_stub(graph.model) and (growth > _MOST_GROWTH or domain.work * growth**2 > most):
        return False
    if not (fits_in_memory(domain, point) and is_affordable(graph, domain, point, most / len(sizes) ** 3)):
        return False
    with contextlib.suppress(ValueError, ZeroDivisionError):  # no values fit these sizes
        sampler.run_if_taken(expand(replace(example, point=point), domain, {}))
    return True
