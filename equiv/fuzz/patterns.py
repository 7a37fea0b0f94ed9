"""Seeds from a rule's own pattern: valid models that hold its operators, wiring and literals."""

import random
from collections.abc import Sequence
from contextlib import suppress

import onnx
from onnx import ModelProto

from equiv.fuzz.casting import Casting, fits
from equiv.fuzz.writing import write
from equiv.ops.dice import Dice
from equiv.optimizers.family import Stage
from equiv.optimizers.outline import opsets
from equiv.optimizers.spec import FAMILIES

_SEEDS = 40
# Candidate nodes for a stage, which take about 0.2 s. Counting them, and not the time, keeps a seed repeatable.
_EFFORT = 700
_LEAST_SEEDS = 3  # for each pattern, where a stage has many
_OPSETS = (18, 18, 21, 13, 17, 23, 11)  # the usual one first; parameters turned into inputs at 13 and 18


def patterns_of(stages: Sequence[Stage]) -> list[ModelProto]:
    """It may import and call a user's pass, so it belongs in a worker."""
    found = []
    for stage in stages:
        with suppress(Exception, SystemExit):  # whatever is wrong with the pass shows when it is applied
            found += FAMILIES[stage.family].patterns(stage)
    return found


def pattern_seeds(stages: Sequence[Stage], seed: int) -> list[ModelProto]:
    """A few for each pattern, for a whole tool or a chain. A single rule gets all of its forms."""
    seeds = []
    for stage in stages:
        patterns, dice = patterns_of([stage]), Dice(random.Random(seed))
        for pattern in patterns:
            count = max(_SEEDS // len(patterns), _LEAST_SEEDS)
            seeds += seeds_from_pattern(pattern, dice, count, effort=_EFFORT * count // _SEEDS)
    return seeds


def seeds_from_pattern(pattern: ModelProto, dice: Dice, count: int = _SEEDS, effort: int = _EFFORT) -> list[ModelProto]:
    """Up to `count` distinct models, from about `effort` candidate nodes."""
    usable = [opset for opset in _OPSETS if opset in opsets(pattern) and fits(pattern, opset)]
    found: dict[bytes, ModelProto] = {}
    while usable and effort > 0 and len(found) < count:
        casting = Casting(pattern, dice.pick(usable), dice)
        model = write(casting.sketch, casting.facts) if casting.complete() else None
        effort -= casting.effort + 1
        if model is not None and _is_valid(model):
            found[model.SerializeToString()] = model
    return list(found.values())


def _is_valid(model: ModelProto) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
