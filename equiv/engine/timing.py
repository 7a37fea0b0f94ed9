"""Holds a command's workers to `--time`, and reports what that cut off before any pair was reached."""

from collections.abc import Iterator
from dataclasses import replace

from equiv.deadline import TimeEnded
from equiv.decide import decide
from equiv.engine.events import Event
from equiv.isolation.pool import Pool
from equiv.ledger import Ledger
from equiv.settings import Settings


def in_time(
    pool: Pool, settings: Settings, events: Iterator[Event], model: str, optimized: str | None = None
) -> Iterator[Event]:
    try:
        with pool.held_to(settings.deadline):
            yield from events
    except TimeEnded:
        result = decide(Ledger().cut_short("before the model was ready to run"), settings).result
        yield replace(result, model=model, optimized=optimized, provider=",".join(settings.providers))
