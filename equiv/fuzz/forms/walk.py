"""Goes through the forms of a rule's patterns, in an order that depends only on where the rule fires."""

import random
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import ModelProto, NodeProto, defs

from equiv.errors import unknown_name
from equiv.fuzz.analysis import GENERATORS, analyse
from equiv.fuzz.casting import Casting, fits
from equiv.fuzz.finishing import finish
from equiv.fuzz.forms.form import RuleForm, Sizes
from equiv.fuzz.forms.novelty import Novelty
from equiv.fuzz.forms.shapes import HIGHEST_RANK, shapes_for, square
from equiv.fuzz.forms.traits import Trait, is_generic, traits_of
from equiv.fuzz.forms.variations import other_parameters, variations
from equiv.fuzz.mutations.parameters import OPSETS
from equiv.fuzz.mutations.registry import Edit
from equiv.fuzz.mutations.shapes import reshape_leaf
from equiv.fuzz.nodes import renamed
from equiv.fuzz.reading import read
from equiv.fuzz.shrinking import Shrink
from equiv.fuzz.sketch import Sketch, Spelling
from equiv.graph.walk import subgraphs
from equiv.ops.call import is_the_runtimes, op
from equiv.ops.dice import Dice
from equiv.ops.tensors import FLOATS, Shape

# Candidate nodes from the operators' generators, which take about a second. Once the rule has fired often, they
# seldom bring anything that the variations do not; until then they go on for longer.
_EFFORT, _MOST_EFFORT, _OFTEN = 1200, 4000, 30
_USUAL_OPSETS = (18, 18, 21, 13, 17, 23, 11, 10)  # parameters turned into inputs at 11, 13 and 18
_MOST_EXAMPLES = 2  # of the given models, since shrinking one takes dozens of calls of the rule


class Offer(NamedTuple):
    """A graph to apply the rule to."""

    model: ModelProto
    form: RuleForm | None = None  # None if it is only asked whether the rule fires
    traits: frozenset[Trait] = frozenset()
    is_new: bool = True  # in its traits, and not only in its shapes


class Walk:
    """Set `fired` after each offer, before taking the next.

    The operators' generators fill the patterns in. For each rank, a form on which the rule fires is then varied in each
    respect, and at last given each way of shapes.
    """

    def __init__(self, patterns: Sequence[ModelProto], numbers: Collection[float], examples: Sequence[ModelProto]):
        """`numbers` are those in the rule's code. `examples` are tried if it fires on nothing that is generated."""
        self._dice, self._examples = Dice(random.Random(0), numbers=numbers), examples
        self._patterns = patterns
        self._seen: dict[bytes, bool] = {}
        self._start_afresh()
        self.fired = False
        self.wants_every_shape = True
        self.needed_examples = False
        self._suspects: list[RuleForm] = []

    def look_closer(self, form: RuleForm) -> None:
        """Its variations come next, which shows what a fault in it depends on."""
        self._suspects.append(form)

    def _start_afresh(self) -> None:
        self._novelty, self._count = Novelty(), 0
        self._firing: dict[object, RuleForm] = {}
        self._idle: dict[object, RuleForm] = {}
        self._by_mode: dict[tuple[str, str], RuleForm] = {}
        self._by_ranks: dict[tuple[int, ...], RuleForm] = {}

    @property
    def beyond_reach(self) -> str | None:
        """Why not all forms can be generated, if that is so."""
        missed = [pattern for pattern in self._patterns if not any(fits(pattern, opset) for opset in OPSETS)]
        nodes = [node for pattern in missed for node in pattern.graph.node]
        if typo := next((n.op_type for n in nodes if not n.domain and not _exists(n.op_type)), None):
            return f"its pattern has an {unknown_name('operator', typo, GENERATORS)}"
        if unknown := dict.fromkeys(op(node) for node in nodes if op(node) not in GENERATORS):
            return f"equiv cannot generate {', '.join(unknown)}, so it cannot go through the rule's forms"
        return f"its pattern is valid in none of the opsets {OPSETS[0]} to {OPSETS[-1]}" if missed else None

    def __iter__(self) -> Iterator[Offer]:
        for offer in self._in_order():
            yield offer
            fired = self.fired
            while self._suspects:
                for form in variations(self._suspects.pop(), self._dice):
                    yield from self._offer(form)
            self.fired = fired

    def _in_order(self) -> Iterator[Offer]:
        for pattern in self._patterns:
            self._start_afresh()
            yield from self._cast(pattern)
            yield from self._varied()
            yield from self._reshaped()
        if not any(self._seen.values()):
            self._start_afresh()
            self.needed_examples = True
            yield from self._from_the_examples()
            yield from self._varied()
            yield from self._reshaped()

    def _cast(self, pattern: ModelProto) -> Iterator[Offer]:
        opsets = [opset for opset in _USUAL_OPSETS if fits(pattern, opset)]
        effort, turn, most = 0, 0, max(_EFFORT, _MOST_EFFORT // len(self._patterns))
        while opsets and effort < (_EFFORT if self._count >= _OFTEN else most):
            casting = Casting(pattern, self._dice.pick(opsets), self._dice, rank=turn % (HIGHEST_RANK + 1))
            if casting.complete() and _wires(casting.sketch.nodes) == _wires(pattern.graph.node):
                yield from self._offer(_form_of(casting))
            effort, turn = effort + casting.effort + 1, turn + 1

    def _from_the_examples(self) -> Iterator[Offer]:
        wanted = [{node.op_type for node in pattern.graph.node} for pattern in self._patterns]
        left = _MOST_EXAMPLES
        for model in filter(_is_plain, self._examples):
            operators = {node.op_type for node in model.graph.node}
            if not left or not (self.beyond_reach or any(some <= operators for some in wanted)):
                continue
            yield Offer(model)
            if self.fired:
                left -= 1
                sketch = _with_fixed_sizes((yield from self._shrunk(read(model))))
                if facts := analyse(sketch):
                    yield from self._offer(RuleForm(sketch, facts))

    def _shrunk(self, sketch: Sketch) -> Generator[Offer, None, Sketch]:
        shrink = Shrink(sketch, ())
        while (candidate := next(shrink.candidates, None)) is not None:
            if model := finish(candidate):
                yield Offer(model)
                if self.fired:
                    shrink.accept(candidate)
        return shrink.smallest

    def _varied(self) -> Iterator[Offer]:
        """A form on which the rule does not fire stands in, for a rank at which it has not fired yet."""
        done: list[RuleForm] = []
        while True:
            bases = [*self._firing.values(), *(form for key, form in self._idle.items() if key not in self._firing)]
            base = next((form for form in bases if not any(form is other for other in done)), None)
            if base is None:
                break
            done.append(base)
            for form in variations(base, self._dice):
                yield from self._offer(form)
        for base in list(self._by_mode.values()):  # some attributes act in one mode only
            for form in other_parameters(base, self._dice):
                yield from self._offer(form, in_any_case=True)

    def _reshaped(self) -> Iterator[Offer]:
        counts = sorted({len(ranks) for ranks in self._by_ranks})
        for shapes in shapes_for(counts[0]) if counts else ():
            ranks = tuple(map(len, shapes))
            alike = [form for own, form in self._by_ranks.items() if len(own) == len(ranks)]
            # Axes and permutations fit one rank.
            base = self._by_ranks.get(ranks) or next((form for form in alike if form.rank == ranks[0]), alike[0])
            form = self._with_shapes(base, shapes)
            if form:
                yield from self._offer(form, self.wants_every_shape)
            if form and self.wants_every_shape and len(shapes) == 1 and square(shapes) == shapes:
                # Where axes are alike, a rule cannot tell from the shapes what a parameter does.
                for other in other_parameters(replace(form, sizes=Sizes.FIXED), self._dice):
                    yield from self._offer(other, in_any_case=True)
            if len(shapes) > 1 and (squared := self._with_shapes(base, square(shapes))):
                is_implied = form and len(set(shapes)) > 1  # by the proof with a name for each axis
                sizes = Sizes.FIXED if is_implied else Sizes.NAMED
                yield from self._offer(replace(squared, sizes=sizes), self.wants_every_shape)

    def _with_shapes(self, base: RuleForm, shapes: Sequence[Shape]) -> RuleForm | None:
        def reshape(edit: Edit) -> None:
            for name, shape in zip(base.operands, shapes, strict=True):
                reshape_leaf(edit, name, shape)

        form = base.changed(reshape, self._dice)
        return form and replace(form, sizes=Sizes.NAMED)

    def _offer(self, form: RuleForm, in_any_case: bool = False) -> Iterator[Offer]:
        """With symbolic sizes, for a proof of all of them, and with fixed ones, on which a rule may act otherwise."""
        yield from self._offer_as_it_is(form, in_any_case)
        if form.sizes is Sizes.NAMED:
            yield from self._offer_as_it_is(replace(form, sizes=Sizes.FIXED), in_any_case)

    def _offer_as_it_is(self, form: RuleForm, in_any_case: bool) -> Iterator[Offer]:
        traits = traits_of(form)
        is_new = self._novelty.is_new(traits, form.rank)
        if not (is_new or in_any_case):
            return
        if form.model is None or (form.sizes is not Sizes.FIXED and not _is_symbolic(form.model)):
            return
        text = form.model.SerializeToString()
        if text not in self._seen:
            yield Offer(form.model, form, traits, is_new)
            self._seen[text] = self.fired
            self._record(form, traits)

    def _record(self, form: RuleForm, traits: frozenset[Trait]) -> None:
        if self.fired:
            self._count += 1
            self._novelty.add(traits, form.rank)
        if form.fed or any(not form.facts[name].size for name in form.operands):  # too odd to vary
            return
        key = form.rank, form.dtype in FLOATS
        if not self.fired:
            self._idle.setdefault(key, form)
            return
        for entry in (entry for entry in form.parameters if entry.name == "mode" and is_generic(form)):
            self._by_mode.setdefault((entry.label, entry.value), form)
        for bases, place in ((self._firing, key), (self._by_ranks, tuple(form.facts[n].rank for n in form.operands))):
            if place not in bases or _generality(form) > _generality(bases[place]):
                bases[place] = form


def _exists(op_type: str) -> bool:
    return defs.has(op_type) or is_the_runtimes(op_type, "")


def _form_of(casting: Casting) -> RuleForm:
    """Its leaves take the names of the pattern's variables, unless those look like generated ones."""
    sketch = casting.sketch
    variables = (name for name in casting.names if name.isidentifier() and not re.fullmatch(r"[xct]\d+", name))
    names = {casting.names[name]: name for name in variables if casting.names[name] in sketch.leaves}
    sketch.nodes = [renamed(node, names) for node in sketch.nodes]
    sketch.inputs = {names.get(name, name): value for name, value in sketch.inputs.items()}
    sketch.constants = {names.get(name, name): value for name, value in sketch.constants.items()}
    sketch.has_value_info = True
    facts = {names.get(name, name): fact for name, fact in casting.facts.items()}
    return RuleForm(sketch, facts, frozenset(names.values()), frozenset(casting.literals))


def _wires(nodes: Sequence[NodeProto]) -> int:
    """A generator may also read a result where the pattern has an operand."""
    results = {name for node in nodes for name in node.output if name}
    return sum(name in results for node in nodes for name in node.input)


def _generality(form: RuleForm) -> tuple[int, int]:
    """The more inputs and long axes it has, the more a variation of it can show."""
    long_axes = min((sum(size > 1 for size in form.facts[name].shape) for name in form.operands), default=0)
    return len(form.sketch.inputs), min(long_axes, 1) + (1 not in form.facts[form.sketch.outputs[0]].shape)


def _is_symbolic(model: ModelProto) -> bool:
    return any(not dim.HasField("dim_value") for value in model.graph.input for dim in value.type.tensor_type.shape.dim)


def _is_plain(model: ModelProto) -> bool:
    """Functions, subgraphs and weights that can be fed are no part of a form."""
    weights = {tensor.name for tensor in model.graph.initializer}
    can_be_fed = any(value.name in weights for value in model.graph.input)
    return not (model.functions or can_be_fed or any(subgraphs(node) for node in model.graph.node))


def _with_fixed_sizes(sketch: Sketch) -> Sketch:
    fixed = sketch.copy()
    for name, value in sketch.inputs.items():
        fixed.inputs[name] = value._replace(dims=sketch.leaf_fact(name).shape)
    fixed.sizes, fixed.has_value_info, fixed.usual_form = {}, True, Spelling.INITIALIZER
    return fixed
