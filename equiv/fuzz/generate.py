"""Generates small valid models from nothing."""

import random
from collections.abc import Sequence

from onnx import ModelProto

from equiv.fuzz.analysis import GENERATORS, Facts, analyse, operator_of
from equiv.fuzz.finishing import finish
from equiv.fuzz.growth import any_operator, available, build, next_operator
from equiv.fuzz.mutations import MUTATIONS, apply
from equiv.fuzz.shrinking import without_node
from equiv.fuzz.sketch import Sketch, Spelling
from equiv.ops import tensors
from equiv.ops.dice import Dice
from equiv.ops.record import Generator
from equiv.ops.tensors import FLOAT

OPERATORS: tuple[str, ...] = tuple(sorted(GENERATORS))

_OPSETS = (18, 13, 17, 21, 11, 23, 18, 13, 17, 19, 20, 22, 14, 15, 16, 12, 10, 11, 21, 23)
_RANKS = (2, 1, 3, 4, 2, 3, 4, 2, 3, 4, 2, 1, 0, 5)
_LENGTHS = (1, 2, 3, 4, 2, 3, 4, 3, 5, 4, 5, 6)
_FORMS = (Spelling.INITIALIZER, Spelling.TYPED_INITIALIZER, Spelling.NODE, Spelling.PLAIN_NODE)
_FORM_WEIGHTS = (14, 2, 3, 1)
_ATTEMPTS = 40
_KEPT = 0.98
_HINTED_CHANCE = 0.5  # of a twist that brings a hinted operator; the rest is left for the other hints

# Mutations that supply what a chain of nodes lacks, with the chance of each and whether it brings other operators.
_TWISTS = (
    ("duplicate_node", 0.14, False),
    ("merge_outputs", 0.25, True),
    ("computed_constant", 0.12, True),
    ("intermediate_output", 0.05, False),
    ("dead_node", 0.02, True),
    ("unused_constant", 0.02, False),
    ("constant_to_default", 0.03, False),
    ("empty_dimension", 0.02, False),
    ("integer_limit", 0.1, False),
    ("through_sequence", 0.03, True),
    ("into_subgraph", 0.04, True),
    ("into_loop", 0.03, True),
    ("into_scan", 0.02, True),
    ("unequal_branches", 0.02, True),
    ("constant_into_subgraph", 0.3, False),
    ("dynamic_dimension", 0.3, False),
)
_HINTED_TWISTS = (("hinted_number", 0.6, False), ("hinted_number", 0.4, False))


def generate(
    rng: random.Random,
    *,
    operators: Sequence[str] | None = None,
    max_nodes: int = 6,
    opsets: Sequence[int] | None = None,
) -> ModelProto:
    """A valid model. Every choice comes from `rng`, and smaller draws give simpler models.

    Constant nodes stand for weights: they neither count towards `max_nodes` nor need to be among the `operators`.
    """
    dice = Dice(rng)
    # Each other draw shifts the meaning of those after it. These let a shrinker drop one node and keep the rest.
    kept = [dice.chance(_KEPT) for _ in range(max_nodes)]
    sketch, model = generate_sketch(dice, operators, max_nodes, opsets)
    for index in reversed(range(len(sketch.nodes))):
        if not kept[index] and (facts := analyse(sketch)):
            finished = ((smaller, finish(smaller)) for smaller in without_node(sketch, index, facts))
            sketch, model = next(((smaller, proto) for smaller, proto in finished if proto), (sketch, model))
    return model


def generate_sketch(
    dice: Dice, operators: Sequence[str] | None = None, max_nodes: int = 6, opsets: Sequence[int] | None = None
) -> tuple[Sketch, ModelProto]:
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
    menus = _menus(operators, _OPSETS if opsets is None else opsets)
    for attempt in range(_ATTEMPTS):
        opset, menu = dice.pick(menus)
        sketch = _grow(dice, opset, menu, max_nodes, may_add_operators=operators is None)
        model = None if sketch is None else finish(sketch)
        if sketch is not None and model is not None:
            return sketch, model
        # A shrunk source of draws gives the same ones again, so the retries need their own.
        # Its seed takes many draws, or a shrinker would find a failed attempt shorter than a model of one node.
        dice = dice.reseeded(random.Random(bytes([attempt, *(dice.below(256) for _ in range(16))])))
    raise ValueError(f"found no model that runs with operators {operators} at opsets {opsets}")


def _menus(names: Sequence[str] | None, opsets: Sequence[int]) -> list[tuple[int, Sequence[Generator]]]:
    """The operators to choose from at each opset that has any."""
    for name in names or ():
        if name not in GENERATORS:
            raise ValueError(f"unknown operator {name!r}")
    menus = [
        (opset, available(opset) if names is None else [op for op in available(opset) if op.name in names])
        for opset in opsets
    ]
    if not any(menu for _, menu in menus):
        raise ValueError(f"none of the operators exists at opsets {list(opsets)}")
    return [(opset, menu) for opset, menu in menus if menu]


def _grow(dice: Dice, opset: int, menu: Sequence[Generator], max_nodes: int, may_add_operators: bool) -> Sketch | None:
    length = min(dice.pick(_LENGTHS), max_nodes) if max_nodes <= max(_LENGTHS) else dice.between(1, max_nodes)
    plan = _plan(dice, menu, length)
    sketch = Sketch(
        opset,
        usual_form=dice.weighted(_FORMS, _FORM_WEIGHTS),
        is_conventional=dice.chance(0.45),
        has_value_info=dice.chance(0.6),
        has_node_names=dice.chance(0.3),
    )
    tip = _first_value(sketch, dice, plan)
    facts = sketch.leaf_facts()
    for planned in plan:
        if len(sketch.nodes) > 1 and dice.chance(0.08):
            tip = dice.pick([name for name in (*sketch.inputs, *sketch.results()) if name in facts])
        tip = _extend(sketch, dice, menu, planned, tip, facts) or tip
    sketch.expose_loose_ends(sketch.results())
    if not sketch.nodes:
        return None
    sketch.is_conventional = False
    sketch.drop_unused_leaves()
    hinted = _HINTED_TWISTS if dice.hinted_numbers else ()
    for name, chance, adds_operators in (*hinted, *_TWISTS):
        is_allowed = may_add_operators or not adds_operators
        if is_allowed and dice.chance(_HINTED_CHANCE if MUTATIONS[name].is_hinted(dice) else chance):
            outcome = apply(MUTATIONS[name], sketch, dice, facts)
            if outcome is not None and len(outcome[0].nodes) <= max_nodes:
                sketch, facts = outcome
    return sketch


def _plan(dice: Dice, menu: Sequence[Generator], length: int) -> list[Generator]:
    plan = [any_operator(dice, menu)]
    # Swarm testing: with few operators in play, longer patterns among them come up.
    if length > 2 and dice.chance(0.2):
        menu = [plan[0], *(next_operator(dice, menu, plan[0]) for _ in range(2))]
    while len(plan) < length:
        # A sandwich, such as Transpose, Softmax, Transpose, is where a pass moves one operator past another.
        is_sandwich = len(plan) > 1 and dice.chance(0.1)
        plan.append(plan[-2] if is_sandwich else next_operator(dice, menu, plan[-1]))
    return plan


def _first_value(sketch: Sketch, dice: Dice, plan: list[Generator]) -> str:
    """A value whose type and rank suit as much of the plan as they can."""
    types, ranks = list(plan[0].types), [rank for rank in _RANKS if rank in plan[0].ranks]
    for operator in plan[1:]:
        types = [dtype for dtype in types if dtype in operator.types] or types
        ranks = [rank for rank in ranks if rank in operator.ranks] or ranks
    for operator in plan if sketch.is_conventional else ():
        ranks = [rank for rank in operator.usual_ranks if rank in ranks] or ranks
    dtype = FLOAT if FLOAT in types and not dice.chance(0.08 if sketch.is_conventional else 0.35) else dice.pick(types)
    shape = tensors.small_shape(dice, dice.pick(ranks))
    if any(operator.name == "Squeeze" for operator in plan):
        shape = tuple(dice.pick((1, size)) for size in shape)
    if dice.chance(0.1):
        return sketch.add_constant(tensors.constant_values(dice, dtype, shape, 0.2))
    return sketch.add_input(dtype, shape)


def _extend(
    sketch: Sketch, dice: Dice, menu: Sequence[Generator], planned: Generator, tip: str, facts: Facts
) -> str | None:
    node = build(sketch, dice, planned, tip, facts)
    if node is None and sketch.nodes:
        fitting = [operator for operator in menu if operator.accepts(facts[tip])]
        if fitting:
            node = build(sketch, dice, next_operator(dice, fitting, operator_of(sketch.nodes[-1])), tip, facts)
    if node is None:
        return None
    sketch.nodes.append(node)
    return str(dice.pick(node.output) if len(node.output) > 1 and dice.chance(0.3) else node.output[0])
