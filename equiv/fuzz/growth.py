"""Adds nodes to a sketch, and rebuilds those that an edit has broken."""

from collections.abc import Sequence
from functools import cache

from onnx import NodeProto

from equiv.fuzz.analysis import GENERATORS, Facts, advance
from equiv.fuzz.nodes import with_outputs
from equiv.fuzz.sketch import Sketch
from equiv.ops.call import signature
from equiv.ops.dice import Dice
from equiv.ops.record import Generator
from equiv.ops.site import Site

_ATTEMPTS = 3
# The families and operators that tend to consume each family's results in real models, where fusions are written.
_FOLLOWERS: dict[str, tuple[str, ...]] = {
    "activation": ("extremum", "search", "pool", "math", "Mul", "Mul", "Clip", "Relu"),
    "arithmetic": (
        "activation",
        "math",
        "matmul",
        "convolution",
        "reduction",
        "normalization",
        "softmax",
        "search",
        "Add",
        "Mul",
    ),
    "cast": ("arithmetic", "comparison", "selection", "Cast"),
    "comparison": ("Not", "logic", "Where", "cast"),
    "convolution": ("BatchNormalization", "Add", "Mul", "arithmetic", "activation", "Add"),
    "extremum": ("activation", "extremum"),
    "indexing": ("Unsqueeze", "reshaping", "joining", "arithmetic"),
    "joining": ("reshaping", "slicing", "indexing"),
    "logic": ("Where", "cast", "Not"),
    "math": ("search", "reduction", "arithmetic", "activation", "extremum", "math", "Pow"),
    "matmul": ("Add", "Add", "Mul", "arithmetic", "normalization", "activation", "transposition"),
    "measure": ("Gather", "Slice", "source", "cast", "reduction"),
    "normalization": ("activation", "arithmetic", "convolution"),
    "padding": ("Conv", "pool", "convolution", "pool", "slicing"),
    "pool": ("activation", "reshaping"),
    "quantization": ("reshaping", "matmul", "activation", "transposition", "quantization"),
    "reduction": ("Div", "Sub", "Unsqueeze", "Squeeze", "reshaping", "arithmetic", "math"),
    "repetition": ("arithmetic", "reshaping", "measure"),
    "reshaping": ("matmul", "transposition", "measure", "repetition", "reshaping"),
    "slicing": ("Concat", "Concat", "MatMul", "measure", "Slice"),
    "softmax": ("Log", "math", "search"),
    "source": ("arithmetic", "cast"),
    "transposition": ("MatMul", "Gemm", "reshaping", "softmax", "reduction", "activation", "arithmetic"),
}


@cache
def available(opset: int) -> tuple[Generator, ...]:
    return tuple(operator for operator in GENERATORS.values() if signature(operator.name, opset))


def operator_of(node: NodeProto) -> Generator | None:
    return None if node.domain else GENERATORS.get(node.op_type)


def any_operator(dice: Dice, operators: Sequence[Generator]) -> Generator:
    return dice.weighted(operators, (operator.weight for operator in operators))


def next_operator(dice: Dice, operators: Sequence[Generator], previous: Generator | None) -> Generator:
    """Rewrites mostly match an operator after itself, after a relative, or after one that it usually follows."""
    if previous is None:
        return any_operator(dice, operators)
    followers = _FOLLOWERS.get(previous.family, (previous.family,))
    wanted = dice.weighted((None, previous.name, previous.family, dice.pick(followers)), (26, 17, 15, 42))
    related = [operator for operator in operators if wanted in (operator.name, operator.family)] if wanted else []
    return any_operator(dice, related or operators)


def build(sketch: Sketch, dice: Dice, operator: Generator, x: str, facts: Facts) -> NodeProto | None:
    """A node that would run on `x`. Its new operands join the sketch, and `facts` learns of them and its results."""
    if not operator.accepts(facts[x]) or signature(operator.name, sketch.opset) is None:
        return None
    for _ in range(_ATTEMPTS):
        node = operator.build(Site(sketch, dice, operator.name, x, facts))
        new = [name for name in node.input if name and name not in facts]
        facts.update((name, sketch.leaf_fact(name)) for name in new)
        if advance(sketch, node, facts):
            return node
        for name in new:
            facts.pop(name, None)
    return None


def subject(sketch: Sketch, node: NodeProto) -> str | None:
    """The input that the node is about, as opposed to its weights and parameters."""
    operator = operator_of(node)
    structural = operator.structural if operator else ()
    data = [name for slot, name in enumerate(node.input) if name and slot not in structural]
    computed = (name for name in data if name not in sketch.constants and name not in sketch.inputs)
    variable = (name for name in data if name not in sketch.constants)
    return next(computed, None) or next(variable, None) or next(filter(None, node.input), None)


def replace_node(sketch: Sketch, index: int, node: NodeProto) -> None:
    """Put `node` at `index`, under the old node's output names."""
    old = sketch.nodes[index]
    names = [kept or new for kept, new in zip(old.output, node.output, strict=False)]
    added, lost = list(node.output[len(names) :]), old.output[len(names) :]
    sketch.nodes[index] = with_outputs(node, names + added)
    sketch.outputs = [name for name in sketch.outputs if name not in lost]
    sketch.expose_loose_ends(added)
    sketch.expose_loose_ends([name for name in old.input if sketch.producer(name) is not None])


def rebuild(sketch: Sketch, dice: Dice, index: int, operator: Generator, facts: Facts) -> bool:
    """Replace a node with a new one on the same subject, given the `facts` that hold before it."""
    x = subject(sketch, sketch.nodes[index])
    node = build(sketch, dice, operator, x, dict(facts)) if x in facts else None
    if node is not None:
        replace_node(sketch, index, node)
        facts.update((name, sketch.leaf_fact(name)) for name in node.input if name and name not in facts)
    return node is not None


def repair(sketch: Sketch, dice: Dice) -> Facts | None:
    """Rebuild each node that no longer fits its inputs."""
    facts = sketch.leaf_facts()
    for index, node in enumerate(sketch.nodes):
        if advance(sketch, node, facts):
            continue
        operator = operator_of(node)
        if operator is None or not rebuild(sketch, dice, index, operator, facts):
            return None
        if not advance(sketch, sketch.nodes[index], facts):
            return None
    return facts if sketch.outputs and all(name in facts for name in sketch.outputs) else None
