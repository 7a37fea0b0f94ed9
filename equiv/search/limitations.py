"""Words what the domain and the plan leave out, before any run."""

from collections.abc import Iterator

from equiv.inputs.samples import some_of
from equiv.ledger import Limitation
from equiv.search.task import Task


def planned_limitations(task: Task) -> Iterator[Limitation]:
    if not task.effort.generated_inputs:
        yield Limitation("only the samples ran")
        return
    sizes = task.domain.sizes
    ties = [
        f"{name} {size}" + (" or either 1" if size.broadcasts else "") for name, size in sizes.items() if size.terms
    ]
    if ties:
        yield Limitation(f"dimensions were tied: {some_of(ties)}")
    for option in dict.fromkeys(size.cramped_by for size in sizes.values() if size.cramped_by):
        cramped = [f"{name} up to {size.utmost:,}" for name, size in sizes.items() if size.cramped_by == option]
        yield Limitation(f"memory allowed only {some_of(cramped)}; raise {option}", varies=True)
