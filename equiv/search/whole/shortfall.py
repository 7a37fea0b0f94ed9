"""Says whether too few inputs, or too small ones, could be compared, and why."""

from equiv.advice import Flag
from equiv.search.pair import Pair
from equiv.search.whole.sampler import Sampler
from equiv.text import counted

_COLLAPSED = 2  # sizes up to this fit by accident, so they say nothing of a dimension whose rule was not found
_LEFT_OPEN = "rounding, or the specification, leaves the outputs open"


def shortfall_of(pair: Pair, sampler: Sampler) -> str | None:
    rejected = sampler.rejections.complaints.total()
    useful = max(sampler.examples - sampler.void.total(), 0) if sampler.coverage.ordinary or not rejected else 0
    if useful >= min(pair.task.effort.enough_inputs, pair.examples):
        return _collapse(pair, sampler)
    if not sampler.generated:
        return f"no sample could be compared: {_why_no_sample(sampler)}"
    if sampler.void.total() > max(useful, rejected):
        cause = f"{_LEFT_OPEN}; give samples with {Flag.INPUTS}"
    else:
        cause = sampler.rejections.advice() if rejected > useful else f"raise {Flag.TIME}"
    return f"only {counted(useful, 'input')} could be compared: {cause}"


def _why_no_sample(sampler: Sampler) -> str:
    if complaints := sampler.rejections.complaints:
        return f"the original rejected {counted(complaints.total(), 'sample')} with: {complaints.most_common(1)[0][0]}"
    return f"{next(iter(sampler.void), _LEFT_OPEN)}; give others, or drop {Flag.SAMPLES_ONLY}"


def _collapse(pair: Pair, sampler: Sampler) -> str | None:
    for name, size in pair.domain.sizes.items():
        reached = sampler.sizes.get(name, (0, 0))[1]
        may_grow = size.free and not size.pinned and size.usual > _COLLAPSED
        if may_grow and sampler.generated and reached <= _COLLAPSED < sampler.refused[name]:
            return f"{name} never exceeded {reached}: {sampler.rejections.advice()}"
    return None
