"""Decides, without a runtime, whether a sketch will run, and what each of its values looks like."""

from collections.abc import Sequence
from functools import lru_cache

from onnx import NodeProto

from equiv.fuzz.sketch import Sketch
from equiv.graph.interpreter import either, fact_of_tensor
from equiv.graph.transfer import transfer
from equiv.graph.walk import constant_tensor, reads, subgraphs
from equiv.ops import RECORDS, record_of
from equiv.ops.call import Call, attempt
from equiv.ops.fact import Fact, Source
from equiv.ops.record import MAX_RANK, Generator
from equiv.ops.site import FIRST_OPSET_WITH_NEGATIVE_AXES
from equiv.ops.tensors import BOOL, INTS

Facts = dict[str, Fact]
GENERATORS = {name: record.generator for name, record in RECORDS.items() if record.generator}

_MAX_ELEMENTS = 1024
_MAX_FOLDED_ELEMENTS = 16


def operator_of(node: NodeProto | None) -> Generator | None:
    return None if node is None or node.domain else GENERATORS.get(node.op_type)


def analyse(sketch: Sketch) -> Facts | None:
    """Facts about each value, or None if the sketch would not run or computes nothing."""
    facts = sketch.leaf_facts()
    return facts if sketch.nodes and _outputs(sketch, sketch.nodes, sketch.outputs, facts) else None


def advance(sketch: Sketch, node: NodeProto, facts: Facts) -> bool:
    """Add the node's results to `facts`, if it would run."""
    if any(name and name not in facts for name in node.input):
        return False
    results = _results(sketch, node, facts)
    if results is None and sketch.trusted:
        results = sketch.trusted.get(trust_key(node, facts))
    if results is None:
        return False
    facts.update((name, fact) for name, fact in zip(node.output, results, strict=False) if name)
    return True


def trust_key(node: NodeProto, facts: Facts) -> tuple[bytes, tuple[Fact | None, ...]]:
    return node.SerializeToString(), tuple(facts.get(name) for name in reads(node))


def _outputs(sketch: Sketch, nodes: Sequence[NodeProto], names: Sequence[str], facts: Facts) -> tuple[Fact, ...] | None:
    """What a graph, a branch or a function returns, if all of its nodes would run."""
    runs = all(advance(sketch, node, facts) for node in nodes) and all(name in facts for name in names)
    return tuple(facts[name] for name in names) if runs else None


def _results(sketch: Sketch, node: NodeProto, facts: Facts) -> tuple[Fact, ...] | None:
    if node.domain:
        return _function_results(sketch, node, facts)
    if record_of(node).branch_taken:
        return _if_results(sketch, node, facts)
    return _operator_results(node.SerializeToString(), tuple(facts.get(name) for name in node.input), sketch.opset)


def _function_results(sketch: Sketch, call: NodeProto, facts: Facts) -> tuple[Fact, ...] | None:
    function = next((f for f in sketch.functions if (f.domain, f.name) == (call.domain, call.op_type)), None)
    if function is None or len(call.input) != len(function.input) or len(call.output) != len(function.output):
        return None
    inner = {formal: facts[actual] for formal, actual in zip(function.input, call.input, strict=True) if actual}
    return _outputs(sketch, function.node, function.output, inner)


def _if_results(sketch: Sketch, node: NodeProto, facts: Facts) -> tuple[Fact, ...] | None:
    condition, ends = facts[node.input[0]], []
    if condition.dtype != BOOL or condition.size != 1 or condition.vague is not None:
        return None
    for branch in subgraphs(node):
        inner = facts | {tensor.name: fact_of_tensor(tensor) for tensor in branch.initializer}
        ends.append(_outputs(sketch, branch.node, [output.name for output in branch.output], inner) or ())
    first, second = ([(fact.dtype, fact.shape, fact.vague) for fact in end] for end in ends)
    agree = first == second and len(first) == len(node.output)
    return tuple(fact._replace(raw=None) for fact in map(either, *ends)) if agree else None


@lru_cache(maxsize=8192)
def _operator_results(serialized: bytes, inputs: tuple[Fact | None, ...], opset: int) -> tuple[Fact, ...] | None:
    node = NodeProto.FromString(serialized)
    if (tensor := constant_tensor(node)) is not None:
        return (fact_of_tensor(tensor),)
    generator, call = GENERATORS.get(node.op_type), Call(node, inputs, opset)
    # The generator's rules come first, since ONNX's inference can crash on what they refuse.
    if generator is None or call.formal is None or not attempt(_is_admitted, call, generator):
        return None
    found = transfer(node, inputs, opset)
    limit = max(_MAX_ELEMENTS, *(fact.size for fact in call.operands))
    if not found.inferred or not all(_is_modest(generator, fact, limit) for fact in found.results):
        return None
    # Only what could be a shape counts as known, or the generator would rely on more than a pass can see.
    return tuple(
        fact if fact.dtype in INTS and fact.size <= _MAX_FOLDED_ELEMENTS else fact._replace(raw=None)
        for fact in found.results
    )


def _is_admitted(call: Call, generator: Generator) -> bool:
    if not generator.accepts(call.x) or any(fact.vague is not None for fact in call.operands):
        return False
    for slot, fact in enumerate(call.inputs):
        if fact is None:
            continue
        if slot in generator.structural:
            if fact.raw is None or (generator.locked and fact.source == Source.DEFAULT):
                return False
        elif 0 in fact.shape and not generator.takes_empty:
            return False
    if call.opset < FIRST_OPSET_WITH_NEGATIVE_AXES and min([call.attributes.get("axis", 0), *call.get("axes", ())]) < 0:
        return False
    return generator.rule is None or bool(generator.rule(call))


def _is_modest(generator: Generator, fact: Fact, limit: int) -> bool:
    return fact.rank <= MAX_RANK and fact.size <= limit and min(fact.shape, default=1) >= (not generator.takes_empty)
