"""Takes one step from a model, since the bugs of a pass live one step from the pattern that it matches."""

import random
from collections.abc import Sequence

from onnx import ModelProto

from equiv.fuzz.analysis import analyse
from equiv.fuzz.finishing import finish
from equiv.fuzz.mutations import MUTATIONS, apply
from equiv.fuzz.reading import read
from equiv.fuzz.sketch import Sketch
from equiv.ops.dice import Dice

_ATTEMPTS = 24


def mutate(model: ModelProto, rng: random.Random, *, mutations: Sequence[str] | None = None) -> ModelProto | None:
    """A valid neighbour of a small valid model, or None if none was found. `mutations` restricts the kinds of step."""
    sketch, dice = read(model), Dice(rng)
    unchanged = finish(sketch.copy())
    for _ in range(3):
        changed = step(sketch, dice, mutations)
        mutant = None if changed is None else finish(changed)
        if mutant is not None and mutant != unchanged:
            return mutant
    return None


def step(sketch: Sketch, dice: Dice, names: Sequence[str] | None = None) -> Sketch | None:
    """A changed copy of the sketch that would run."""
    for name in names or ():
        if name not in MUTATIONS:
            raise ValueError(f"unknown mutation {name!r}")
    options = list(MUTATIONS.values()) if names is None else [MUTATIONS[name] for name in names]
    facts = analyse(sketch)
    if facts is None or not sketch.nodes or not sketch.outputs or not options:
        return None
    for _ in range(_ATTEMPTS):
        outcome = apply(dice.weighted(options, (option.weight for option in options)), sketch, dice, facts)
        if outcome is not None:
            return outcome[0]
    return None
