"""Gives a pattern's variables types, shapes and values.

An operator's generator proposes a node, the pattern overrules what it has fixed, and the analysis says if that runs.
"""

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from equiv.fuzz.analysis import GENERATORS, Facts, advance, analyse
from equiv.fuzz.sketch import Sketch
from equiv.ops import tensors
from equiv.ops.call import op, signature
from equiv.ops.dice import Dice
from equiv.ops.fact import Fact
from equiv.ops.record import Generator
from equiv.ops.site import Site
from equiv.optimizers.outline import opsets, takes_more

_ATTEMPTS = 10  # at one node; beyond that, the fault tends to lie with an earlier one


def fits(pattern: ModelProto, opset: int) -> bool:
    """Whether each operator can be generated, and has the pattern's inputs and attributes in this opset."""
    for node in pattern.graph.node:
        formal = signature(node.op_type, opset)
        if op(node) not in GENERATORS or not (formal or node.domain):
            return False
        if formal and not node.domain:
            too_few = len(node.input) < formal.schema.min_input and not takes_more(node)
            too_many = any(node.input[formal.schema.max_input :])
            if too_few or too_many or any(entry.name not in formal.attributes for entry in node.attribute):
                return False
    return opset in opsets(pattern) and bool(pattern.graph.node)


class Casting:
    def __init__(self, pattern: ModelProto, opset: int, dice: Dice, rank: int | None = None) -> None:
        """`rank` is that of the pattern's first operand, if its operator takes it."""
        # Most rules want the textbook form, and the rest of the seeds probe their conditions.
        self.sketch = Sketch(opset, is_conventional=dice.chance(0.7), has_value_info=dice.chance(0.8))
        self.facts: Facts = {}
        self.effort = 0
        self._pattern, self._dice, self._rank = pattern, dice, rank
        self._literals = {tensor.name: numpy_helper.to_array(tensor) for tensor in pattern.graph.initializer}
        self._has_equal_shapes = dice.chance(0.3)  # of the two operands of a node, as around a residual connection
        self._free_values: list[str] = []
        self.names: dict[str, str] = {}  # in the sketch, by those in the pattern
        self.literals: list[str] = []  # the sketch's constants for those of the pattern
        self._attributes: dict[str, AttributeProto] = {}

    def complete(self) -> bool:
        if not all(any(self._add(node) for _ in range(_ATTEMPTS)) for node in self._pattern.graph.node):
            return False
        self.sketch.expose_loose_ends(self.sketch.results())
        self.sketch.drop_unused_leaves()
        return not self._dice.chance(0.25) or self._make_one_constant_neutral()

    def _make_one_constant_neutral(self) -> bool:
        """Many conditions ask for zeros or ones, which the generators seldom give to a weight."""
        if constants := [name for name in self._free_values if name in self.sketch.constants]:
            name = self._dice.pick([constants[-1], *constants])
            self.sketch.set_constant(name, np.full_like(self.facts[name].data, self._dice.pick((0, 0, 1))))
        facts = analyse(self.sketch)
        self.facts = facts or {}
        return facts is not None

    def _add(self, wanted: NodeProto) -> bool:
        self.effort += 1
        generator, names = GENERATORS[op(wanted)], dict(self.names)
        facts = dict(self.facts)
        subject = self._subject(wanted, generator, names)
        facts.setdefault(subject, self._fact(subject))
        if not generator.accepts(facts[subject]):
            return False
        node = generator.build(Site(self.sketch, self._dice, generator.name, subject, facts))
        has_two_operands = len(node.input) == 2 and node.input[0] == subject and 1 not in generator.structural
        if has_two_operands and self._has_equal_shapes and self._dice.chance(0.7):
            node.input[1] = self.sketch.add_input(facts[subject].dtype, facts[subject].shape)
        if not (self._wire(node, wanted, subject, names) and self._configure(node, wanted)):
            return False
        facts |= {name: self._fact(name) for name in node.input if name}
        if not advance(self.sketch, node, facts):
            return False
        self.sketch.nodes.append(node)
        literal_slots = [slot for slot, name in enumerate(wanted.input) if name in self._literals]
        self.literals += [node.input[slot] for slot in literal_slots]
        fixed = (*generator.structural, *literal_slots)
        self._free_values += [name for slot, name in enumerate(node.input) if slot not in fixed]
        if node.domain:
            self.sketch.other_opsets[node.domain] = 1
        self.facts, self.names = facts, names | dict(zip(wanted.output, node.output, strict=False))
        made = {entry.name: entry for entry in node.attribute}
        self._attributes |= {entry.ref_attr_name: made[entry.name] for entry in wanted.attribute if entry.ref_attr_name}
        return True

    def _fact(self, name: str) -> Fact:
        return self.facts[name] if name in self.facts else self.sketch.leaf_fact(name)

    def _subject(self, wanted: NodeProto, generator: Generator, names: dict[str, str]) -> str:
        """The value to build the node on: its first input, or a stand-in that suits the inputs it already has."""
        dice, first = self._dice, next(iter(wanted.input), "")
        if first in names:
            return names[first]
        partners = [(slot, self.facts[names[name]]) for slot, name in enumerate(wanted.input) if name in names]
        others = [GENERATORS[op(node)] for node in self._pattern.graph.node]
        shared = [dtype for dtype in generator.types if all(dtype in other.types for other in others)]
        types = shared if shared and dice.chance(0.9) else generator.types
        dtype = tensors.FLOAT if tensors.FLOAT in types and dice.chance(0.7) else dice.pick(types)
        ranks = generator.usual_ranks or [rank for rank in (2, 3, 4, 2, 3, 4, 1) if rank in generator.ranks]
        rank = dice.pick(ranks or generator.ranks)
        if self._rank is not None and self._rank in generator.ranks and not names:
            rank = self._rank
        shape = tensors.small_shape(dice, rank)
        if partners:
            slot, partner = partners[0]
            if slot in generator.structural:
                shape = tuple(map(abs, partner.data.ravel().tolist())) if _is_shape(partner) else shape
            else:
                dtype = partner.dtype if partner.dtype in generator.types else dtype
                contracted = (*partner.shape[:-2], tensors.small_size(dice), *partner.shape[-2:][:1])
                shape = dice.pick((partner.shape, tensors.broadcastable(dice, partner.shape), contracted))
            if dice.chance(0.4):
                return self.sketch.add_constant(tensors.constant_values(dice, dtype, shape))
        elif self._leads_to_a_parameter(wanted):
            return self.sketch.add_constant(np.array([tensors.small_size(dice)], np.int64))
        return self.sketch.add_input(dtype, shape)

    def _leads_to_a_parameter(self, wanted: NodeProto) -> bool:
        """Whether the node's result is another's shape or axes, so that its operands must be known."""
        return wanted.op_type != "Shape" and any(
            name in wanted.output and slot in GENERATORS[op(reader)].structural
            for reader in self._pattern.graph.node
            for slot, name in enumerate(reader.input)
        )

    def _wire(self, node: NodeProto, wanted: NodeProto, subject: str, names: dict[str, str]) -> bool:
        proposed = [*node.input, *[""] * len(wanted.input)]
        if subject in proposed[1:2] and self._fact(proposed[0]).dtype == self._fact(subject).dtype:
            proposed[:2] = proposed[1], proposed[0]  # generators swap commutative operands
        for slot, name in enumerate(wanted.input):
            if name in self._literals:
                like = proposed[slot] or (subject if slot not in GENERATORS[op(wanted)].structural else "")
                dtype = helper.tensor_dtype_to_np_dtype(self._fact(like).dtype if like else tensors.INT64)
                literal = self._literals[name]
                if dtype.kind != "f" and not np.array_equal(literal, literal.round()):
                    return False
                with np.errstate(all="ignore"):
                    proposed[slot] = self.sketch.add_constant(literal.astype(dtype))
            elif name and (name in names or proposed[slot]):
                proposed[slot] = names.setdefault(name, proposed[slot])
            elif name:
                return False
            else:
                proposed[slot] = ""
        inputs = proposed if takes_more(wanted) else proposed[: len(wanted.input)]
        while inputs and not inputs[-1]:
            inputs.pop()
        node.input[:] = inputs
        return len(node.output) >= len(wanted.output)

    def _configure(self, node: NodeProto, wanted: NodeProto) -> bool:
        formal = None if node.domain else signature(node.op_type, self.sketch.opset)
        attributes = {entry.name: entry for entry in node.attribute}
        for entry in wanted.attribute:
            name, variable = entry.name, entry.ref_attr_name
            if not variable or variable in self._attributes:
                value = helper.get_attribute_value(self._attributes.get(variable, entry))
            elif name in attributes:
                continue
            elif formal and name in formal.defaults:
                value = formal.defaults[name]
            else:
                return False
            is_float = formal and formal.attributes[name] == AttributeProto.FLOAT
            attributes[name] = helper.make_attribute(name, float(value) if is_float else value)
        kept = [AttributeProto.FromString(entry.SerializeToString()) for entry in attributes.values()]
        del node.attribute[:]
        node.attribute.extend(kept)
        return True


def _is_shape(fact: Fact) -> bool:
    """Of a tensor small enough to generate."""
    return fact.raw is not None and fact.dtype == tensors.INT64 and fact.size <= 4 and bool((abs(fact.data) <= 8).all())
