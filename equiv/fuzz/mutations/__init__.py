"""Takes one step from a sketch, since the bugs of a pass live one step from the pattern that it matches."""

from collections.abc import Sequence

from equiv.fuzz.analysis import Facts, analyse
from equiv.fuzz.growth import repair
from equiv.fuzz.mutations import constants, parameters, scopes, shapes, wiring  # noqa: F401 (they fill the table)
from equiv.fuzz.mutations.registry import MUTATIONS, DeadEnd, Edit, Mutation
from equiv.fuzz.sketch import Sketch
from equiv.ops.dice import Dice

__all__ = ["MUTATIONS", "apply", "step"]

_ATTEMPTS = 24


def step(sketch: Sketch, dice: Dice, options: Sequence[Mutation] = tuple(MUTATIONS.values())) -> Sketch | None:
    """A copy that one of the mutations has changed, and that would run."""
    if facts := analyse(sketch):
        for _ in range(_ATTEMPTS):
            if outcome := apply(dice.weighted(options, (option.weight for option in options)), sketch, dice, facts):
                return outcome[0]
    return None


def apply(mutation: Mutation, sketch: Sketch, dice: Dice, facts: Facts) -> tuple[Sketch, Facts] | None:
    """A changed copy that would run, with its facts."""
    changed = sketch.copy()
    try:
        mutation.change(Edit(changed, dice, facts))
    except DeadEnd:
        return None
    if changed == sketch or (mutation.repairs and not repair(changed, dice)):
        return None
    changed.drop_unused_leaves()
    new_facts = analyse(changed)
    return None if new_facts is None else (changed, new_facts)
