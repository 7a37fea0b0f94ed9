"""Sizes that only the source can rule out: past what its export's graph allows, and around its own numbers."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from equiv.inputs.domain import completed
from equiv.inputs.expand import expand, fits_in_memory, plan
from equiv.inputs.limits import is_affordable
from equiv.inputs.recipe import Recipe
from equiv.isolation.steps import step
from equiv.ledger import Limitation
from equiv.search.pair import Pair
from equiv.search.whole.sampler import Sampler
from equiv.source.source import Source
from equiv.source.stub import is_a_stub
from equiv.source.thresholds import guarded_sizes, sizes_in_the_code
from equiv.text import counted

_MOST_NAMED = 4
_STUB_ELEMENTS = 2**8  # times those of an ordinary input, where no graph tells what a run would cost


def try_sizes_of_the_source(pair: Pair, sampler: Sampler) -> list[Limitation]:
    source, domain, effort = pair.task.function, pair.domain, pair.task.effort
    # A mask that does not cover its cache is no valid input, though Hugging Face's modules pad it.
    of_masks = {dim for port in domain.ports if port.name in domain.attention_masks for dim in port.shape or ()}
    names = [name for name, size in domain.sizes.items() if not (size.pinned or (size.terms and name in of_masks))]
    if not (isinstance(source, Source) and names and effort.generated_inputs and sampler.coverage.ordinary):
        return []
    with step("run original"):
        feeds = max(
            sampler.coverage.ordinary,
            key=lambda feeds: min((min(getattr(v, "shape", ()), default=9) for v in feeds.values()), default=0),
        )
        guarded = guarded_sizes(source, feeds, pair.task.optimized.proto)
        in_code = [size for size in sizes_in_the_code(source, feeds) if size not in guarded]
    numbers = [*guarded, *in_code[: 2 * effort.aimed_sizes]]
    wanted = [*((name, size) for name in names for size in _at_its_edges(pair, name))]
    wanted += [
        (name, number + offset)
        for number in numbers
        for offset in (1, 0, -1)[: 3 if number in guarded else 2]
        for name in names
    ]
    unreached = [
        (name, size)
        for at, (name, size) in enumerate(dict.fromkeys(wanted))
        if not sampler.failed and not _tried(pair, sampler, name, size, at)
    ]
    large = sorted({size for _, size in unreached if size in numbers})
    limits = [f"too large to try: sizes of {', '.join(map(str, large[:_MOST_NAMED]))}, which the source names"] * bool(
        large
    )
    limits += [
        f"{counted(len(in_code) + len(guarded) - len(numbers), 'number')} in the source's code were not tried as sizes"
    ] * (len(numbers) < len(in_code) + len(guarded))
    return list(map(Limitation, limits))


def _at_its_edges(pair: Pair, name: str) -> Iterator[int]:
    size = pair.domain.sizes[name]
    usual = plan(Recipe(), pair.domain).point[name]
    edges = (
        usual + 1,
        1,
        2,
        3,
        size.low - 1,
        size.low + 1,
        2 * size.low,
        *(() if size.high is None else (size.high + 1, 2 * size.high)),
    )
    return (edge for edge in edges if edge > 0)


def _tried(pair: Pair, sampler: Sampler, name: str, size: int, seed: int) -> bool:
    """With the other dimensions at their least. False if it would cost too much."""
    domain, graph = pair.domain, pair.oracle.original.graph
    example = plan(Recipe("normal", sizes="ones", seed=(pair.task.settings.seed << 32) + seed), domain)
    point = completed({**example.point, name: size}, domain.sizes) | {name: size}
    growth = size / domain.sizes[name].usual
    if is_a_stub(graph.model) and (
        growth > _STUB_ELEMENTS * 4 or domain.work * growth**2 > pair.task.effort.limit_work
    ):
        return False
    if not (fits_in_memory(domain, point) and is_affordable(graph, domain, point, pair.task.effort.limit_work / 10)):
        return False
    with contextlib.suppress(ValueError, ZeroDivisionError):  # no values fit these sizes
        sampler.run_if_taken(expand(replace(example, point=point), domain, {}))
    return True
