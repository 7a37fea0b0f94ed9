"""The graphs known to make one pass fire, grouped by the pattern that they share."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from onnx import AttributeProto

from equiv.fuzz.analysis import analyse
from equiv.fuzz.sketch import NODE_FORMS, Sketch
from equiv.graph.walk import all_nodes
from equiv.ops.dice import Dice

MAX_PATTERNS = 48
MAX_VARIANTS = 48
_MAX_EXTRA_NODES = 3
_MAX_TRAITS = 4096


def census(sketch: Sketch) -> Counter[str]:
    """How often each operator occurs. Constant nodes count once, however many there are."""
    counts = Counter(node.op_type for node in all_nodes(sketch.nodes))
    if any(constant.form in NODE_FORMS for constant in sketch.constants.values()):
        counts["Constant"] = 1
    return counts


@dataclass
class Pattern:
    operators: Counter[str]
    # The first is the smallest graph found, and stays.
    variants: list[Sketch]
    traits: set[Hashable] = field(default_factory=set)


class Population:
    def __init__(self, dice: Dice) -> None:
        self._dice = dice
        self.patterns: list[Pattern] = []
        self._weights: list[int] = []

    @property
    def operators(self) -> set[str]:
        return {name for pattern in self.patterns for name in pattern.operators}

    def pick(self) -> Sketch:
        variants = self._dice.weighted(self.patterns, self._weights).variants
        return self._dice.pick(variants) if self._dice.chance(0.8) else variants[0]

    def add_pattern(self, core: Sketch) -> None:
        operators = census(core)
        if any(pattern.operators == operators for pattern in self.patterns):
            self.add_variant(core)
            return
        if len(self.patterns) == MAX_PATTERNS:
            least = min(self._weights)
            del self.patterns[self._dice.pick([index for index, weight in enumerate(self._weights) if weight == least])]
        self.patterns.append(Pattern(operators, [core], set(_traits(core, operators))))
        # Patterns that share an operator are likely one way of firing in many settings, so they share its turns.
        popularity = Counter(name for pattern in self.patterns for name in pattern.operators)
        self._weights = [1000 // max(popularity[name] for name in pattern.operators) for pattern in self.patterns]

    def add_variant(self, sketch: Sketch) -> bool:
        """Keep the graph if it shows a known pattern in a new light. Returns whether it holds a known pattern."""
        operators = census(sketch)
        matches = [pattern for pattern in self.patterns if pattern.operators <= operators]
        if not matches:
            return False
        pattern = max(matches, key=lambda match: match.operators.total())
        if operators.total() > pattern.operators.total() + _MAX_EXTRA_NODES:
            return True
        traits = set(_traits(sketch, pattern.operators))
        if not traits <= pattern.traits or self._dice.chance(0.03):
            if len(pattern.traits) < _MAX_TRAITS:
                pattern.traits |= traits
            if len(pattern.variants) == MAX_VARIANTS:
                del pattern.variants[self._dice.between(1, MAX_VARIANTS - 1)]
            pattern.variants.append(sketch)
        return True


def _traits(sketch: Sketch, operators: Counter[str]) -> Iterator[Hashable]:
    """Coarse properties of the pattern's nodes, which stand in for the branches that the pass takes."""
    yield "opset", sketch.opset // 3, sketch.has_value_info
    read, facts = sketch.read_names(), analyse(sketch) or {}
    for node in sketch.nodes:
        if node.op_type not in operators or node.domain:
            continue
        yield node.op_type, tuple((name in read, name in sketch.outputs) for name in node.output)
        if node.output[0] in facts:
            # Sides that are equal, or 1, are what let a pass mistake one axis for another.
            shape = facts[node.output[0]].shape
            yield node.op_type, tuple(shape.index(size) if size > 1 else -1 for size in shape[-3:])
        for attribute in node.attribute:
            signs = frozenset(_sign(number) for number in attribute.ints)
            text = attribute.s if attribute.type == AttributeProto.STRING else None
            yield node.op_type, attribute.name, attribute.i, _sign(attribute.f), signs, text
        for slot, name in enumerate(node.input):
            if name in sketch.constants:
                fact, form = sketch.constants[name]
                yield node.op_type, slot, form, fact.dtype
                yield node.op_type, slot, tuple(min(size, 2) for size in fact.shape)
                if fact.raw and fact.data.dtype.kind in "fi":
                    yield node.op_type, slot, _sign(fact.data.min()), _sign(fact.data.max())
            elif name in sketch.inputs:
                dtype, dims, _ = sketch.inputs[name]
                yield node.op_type, slot, dtype
                yield node.op_type, slot, len(dims), 0 in dims, 1 in dims, any(isinstance(dim, str) for dim in dims)


def _sign(number: float) -> int:
    return int(number > 0) - int(number < 0)
