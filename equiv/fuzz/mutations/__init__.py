"""The table of mutations. Importing a module registers its entries."""

from equiv.fuzz.analysis import Facts, analyse
from equiv.fuzz.growth import repair
from equiv.fuzz.mutations import constants, parameters, scopes, shapes, wiring  # noqa: F401
from equiv.fuzz.mutations.registry import MUTATIONS, Edit, Mutation
from equiv.fuzz.sketch import Sketch
from equiv.ops.dice import Dice

__all__ = ["MUTATIONS", "Mutation", "apply"]


def apply(mutation: Mutation, sketch: Sketch, dice: Dice, facts: Facts) -> tuple[Sketch, Facts] | None:
    """A changed copy that would run, with its facts."""
    changed = sketch.copy()
    if not mutation.change(Edit(changed, dice, facts)):
        return None
    if mutation.repairs and repair(changed, dice) is None:
        return None
    changed.drop_unused_leaves()
    new_facts = analyse(changed)
    if new_facts is None or not changed.outputs or any(name not in new_facts for name in changed.outputs):
        return None
    return changed, new_facts
