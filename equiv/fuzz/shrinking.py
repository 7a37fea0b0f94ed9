"""Cuts a graph that makes a pass fire down to the pattern that the pass matches."""

from collections.abc import Collection, Iterator

from onnx import GraphProto, numpy_helper

from equiv.fuzz.analysis import Facts, analyse
from equiv.fuzz.growth import subject
from equiv.fuzz.nodes import renamed
from equiv.fuzz.sketch import NODE_FORMS, Sketch, Spelling
from equiv.graph.walk import subgraphs
from equiv.ops import record_of


class Shrink:
    """Offers smaller graphs one at a time, and goes on from any that is accepted."""

    def __init__(self, start: Sketch, known_operators: Collection[str]) -> None:
        self.start, self._known_operators = start, known_operators
        self.accept(start)

    def accept(self, sketch: Sketch) -> None:
        self.smallest, self.candidates = sketch, _smaller(sketch, self._known_operators)


def _smaller(sketch: Sketch, known_operators: Collection[str]) -> Iterator[Sketch]:
    facts = analyse(sketch)
    if facts is None:
        return
    if (plain := _with_plain_constants(sketch)) != sketch:
        yield plain
    for index, node in enumerate(sketch.nodes):
        if record_of(node).branch_taken:
            yield from (_with_branch_inlined(sketch, index, branch) for branch in subgraphs(node))
    # Known ways of firing go first, or they would hide a new one in the same graph.
    last_first = reversed(range(len(sketch.nodes)))
    for index in sorted(last_first, key=lambda index: sketch.nodes[index].op_type not in known_operators):
        yield from without_node(sketch, index, facts)


def _with_plain_constants(sketch: Sketch) -> Sketch:
    plain = sketch.copy()
    plain.spare = ()
    for name, constant in sketch.constants.items():
        if constant.form in NODE_FORMS:
            plain.constants[name] = constant._replace(form=Spelling.INITIALIZER)
    return plain


def _with_branch_inlined(sketch: Sketch, index: int, branch: GraphProto) -> Sketch:
    inlined = sketch.copy()
    names = {inner.name: outer for inner, outer in zip(branch.output, sketch.nodes[index].output, strict=True)}
    inlined.nodes[index : index + 1] = [renamed(node, names) for node in branch.node]
    for tensor in branch.initializer:
        inlined.set_constant(names.get(tensor.name, tensor.name), numpy_helper.to_array(tensor), Spelling.INITIALIZER)
    return inlined


def without_node(sketch: Sketch, index: int, facts: Facts) -> Iterator[Sketch]:
    """First with the node's readers reading its input, then with them reading new leaves."""
    node = sketch.nodes[index]
    read = sketch.read_names()
    needed = [name for name in node.output if name in read]
    x = subject(sketch, node)
    if needed and x is not None and sketch.producer(x) is not None:
        bypassed = sketch.copy()
        bypassed.remove_node(index, dict.fromkeys(needed, x))
        yield bypassed
    if all(facts[name].vague is None for name in needed):
        cut = sketch.copy()
        cut.remove_node(index, {name: cut.add_leaf(facts[name]) for name in needed})
        yield cut
