"""Tells a model that a guest runtime does not support from an input that it refuses."""

from contextlib import suppress

from equiv.effort import Effort
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example
from equiv.isolation.steps import announce
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure, Unsupported
from equiv.runtime.guest_process import start_afresh
from equiv.search.whole.few_shapes import FewShapes
from equiv.search.whole.rejections import Rejections
from equiv.tolerance import Feeds


def require_support(side: Side, domain: Domain, shapes: FewShapes, effort: Effort) -> None:
    """Raises unless it takes some plain input. It may compile, or miss an operator, only once it has an input."""
    loads_each_shape = side.session.backend.loads_each_shape
    if not loads_each_shape:
        _try_plain_inputs(side, domain, shapes)
        del side.session  # a fault of its first run must not be spent on one that is not compared
    if effort.restarts_a_guest:
        start_afresh(side.runtime.provider.guest)
    if loads_each_shape:
        _try_plain_inputs(side, domain, shapes)


def _try_plain_inputs(side: Side, domain: Domain, shapes: FewShapes) -> None:
    session, declined = side.session, None
    for sizes in ("small", "ones"):
        if (feeds := _plain_input(side, domain, shapes.example(sizes))) is None:
            continue
        announce("attempt", (0, 0, feeds))
        try:
            session.get_ready_for(feeds)
            if not session.backend.loads_each_shape:
                session.run(feeds)
            return
        except Unsupported as failure:
            declined = declined or failure
        except RuntimeFailure:  # the search will meet that again, and enter it with its input
            return
        finally:
            announce("attempt", None)
    if declined:
        raise declined


def _plain_input(side: Side, domain: Domain, example: Example) -> Feeds | None:
    if (on_cpu := side.on_cpu) is None:
        return None
    for sample in domain.samples if example.recipe.sizes == "small" else ():
        with suppress(RuntimeFailure):
            on_cpu.run(sample)
            return sample
    found = Rejections(domain, ()).first_accepted(example, on_cpu.run)
    return found[0] if found else None
