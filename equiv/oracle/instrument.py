"""Builds a copy of a graph that rounds worse on purpose: y += gain * r * (u * magnitude + tiny)."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto
from onnx.helper import make_node, make_tensor_value_info

from equiv.graph.cut import forget_shapes
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import opset, replace_nodes, subgraphs
from equiv.ops import record_of
from equiv.ops.call import attempt, op
from equiv.ops.interval import REALS, numpy_type
from equiv.ops.rounding import COARSE, EXACT, Magnitude, Rounding, Shake, Terms
from equiv.oracle.formats import formats_in
from equiv.runtime.traits import Format, Traits
from equiv.tolerance import limits

GAIN = "equiv/gain/"
DRAWS, DRAWS_COUNT = "equiv/draws", 4093  # a prime, so that tiling them lines up with no axis


@dataclass(frozen=True)
class _Precision:
    eps: float
    amplitude: float  # in units of eps / 2
    tiny: float


_PRECISIONS: dict[int, _Precision] = {
    TensorProto.DOUBLE: _Precision(2.0**-52, 16, 2.0**-1022),
    TensorProto.FLOAT: _Precision(2.0**-23, 16, 2.0**-126),
    TensorProto.FLOAT16: _Precision(2.0**-10, 2, 2.0**-24),
    TensorProto.BFLOAT16: _Precision(2.0**-7, 2, 2.0**-126),
}
# Of a format that stands in for float32. The gain of such a provider doubles it, to that of real half precision.
_NARROWED_AMPLITUDE = 1
_TERMS_PER_UNIT = 32  # kernels sum in blocks, so the error grows far slower than the number of terms
_WHERE_OPSET, _ALLOWZERO_OPSET = 9, 14
_LARGE_BYTES = 1e6  # of a tensor; or of a model, from which its tensors are taken to be large
_LARGEST = float(np.finfo(np.float32).max)
_LOOPS = ("Loop", "Scan")
_DRAWS_PER_TURN = 1237  # by which a loop moves on in the draws; far from any usual width
_OWN_MAGNITUDE = (Magnitude.UNDERFLOW, Magnitude.RESULT, Magnitude.OPERANDS)
_NO_GENERATOR_OPSET = 22  # from which ONNX Runtime has no RandomUniformLike
# Uniform noise of these widths, in steps, moves a code and a float by half a step in the mean square.
_CODE_DITHER, _FLOAT_DITHER = 2 / 3, 0.866


def instrumented(
    source: Graph,
    is_quiet: Callable[[NodeProto], bool],
    traits: Traits,
    *,
    reloaded: bool,
    dithered: Collection[str] = (),
) -> tuple[Model, list[str]]:
    """The noisy model, and the operators that got noise. Each has a scalar input, `GAIN + operator`.

    The input `DRAWS` takes fresh numbers between -1 and 1 for each run. A model that is `reloaded` for each run cannot
    use the runtime's generator, which would start over. The nodes that make `dithered` also lose the half step that
    their quantization declares. Each node rounds as coarsely as `traits` say that the provider computes it.
    """
    model = source.model.copy()
    forget_shapes(model.proto)
    writer = _Writer(source, is_quiet, traits, reloaded, dithered)
    writer.rewrite(model.proto.graph)
    graph = model.proto.graph
    replace_nodes(graph, [*writer.preamble, *graph.node])
    graph.input.extend(make_tensor_value_info(GAIN + name, TensorProto.FLOAT, []) for name in writer.operators)
    graph.input.append(make_tensor_value_info(DRAWS, TensorProto.FLOAT, [DRAWS_COUNT]))
    return model, list(writer.operators)


class _Writer:
    def __init__(
        self,
        source: Graph,
        is_quiet: Callable[[NodeProto], bool],
        traits: Traits,
        reloaded: bool,
        dithered: Collection[str],
    ) -> None:
        self._dithered, self._has_other_kernels = dithered, traits.has_other_kernels
        self._format_of = formats_in(source, traits)
        self._format = Format.SINGLE  # of the node at hand
        self._source, self._is_quiet, version = source, is_quiet, opset(source.proto)
        self._types = {name: fact.dtype for name, fact in source.facts.items()}
        self._has_where = version >= _WHERE_OPSET
        # On large tensors the runtime's generator and its Where are slow; on small ones, more nodes are.
        largest = max((4 * fact.size for fact in source.facts.values() if fact.vague is None), default=0)
        self._fast = max(largest, source.model.size()) > _LARGE_BYTES and version >= _ALLOWZERO_OPSET
        self._has_generator = version < (_ALLOWZERO_OPSET if reloaded else _NO_GENERATOR_OPSET)
        self._turns: list[str] = []  # the counters of the loops around the node at hand
        self._seeds = np.random.default_rng(0)
        self._count = 0
        self._nodes: list[NodeProto] = []
        self._shared: dict[object, str] = {}
        self.preamble: list[NodeProto] = []
        self.operators: dict[str, None] = {}

    def rewrite(self, graph: GraphProto) -> None:
        nodes: list[NodeProto] = []
        for node in graph.node:
            record, outer = record_of(node), self._turns
            turn = self._fresh() if op(node) in _LOOPS else None
            self._turns = [*outer, turn] if turn else outer
            for inner in subgraphs(node):
                self.rewrite(inner)
            self._nodes, self._turns = nodes, outer
            rule = (self._has_other_kernels and record.rounding_elsewhere) or record.rounding
            rule = rule if isinstance(rule, Rounding) else attempt(rule, self._source.call(node)) or COARSE
            if node.output and node.output[0] in self._dithered:
                self._dither(node)
            elif rule == EXACT or self._is_quiet(node):
                nodes.append(node)
            else:
                self._add_noise(node, rule)
            if turn and not self._has_generator:
                self._count_turns(node, turn)
        replace_nodes(graph, nodes)

    def _count_turns(self, loop: NodeProto, turn: str) -> None:
        """Defines `turn` in its body. A Scan has no counter, and gets one as its first state."""
        (body,) = subgraphs(loop)
        if op(loop) == "Loop":
            body.node.insert(0, make_node("Identity", [body.input[0].name], [turn]))
            return
        following = self._fresh()
        body.node.append(make_node("Add", [turn, self._whole(1)], [following]))
        for values, name in ((body.input, turn), (body.output, following)):
            values.insert(0, make_tensor_value_info(name, TensorProto.INT64, []))
        loop.input.insert(0, self._whole(0))
        loop.output.insert(0, self._fresh())

    def _dither(self, node: NodeProto) -> None:
        """Its result if that is codes, and otherwise the operand that it quantizes inside."""
        self.operators[op(node)] = None
        name, single = node.output[0], TensorProto.FLOAT
        if self._types.get(name) in REALS:
            x = self._emit("Cast", node.input[0], to=single)
            width = self._once(
                (op(node), "dither"), "Mul", GAIN + op(node), self._constant(_FLOAT_DITHER / 127, single)
            )
            peak = self._emit("ReduceMax", self._emit("Abs", x), keepdims=0)
            moved = self._emit("Add", x, self._emit("Mul", self._draw(x, single, width), peak))
            node.input[0] = self._emit("Cast", moved, to=self._types[name])
            self._nodes.append(node)
            return
        node.output[0] = self._fresh()
        self._nodes.append(node)
        codes = self._emit("Cast", node.output[0], to=single)
        width = self._once((op(node), "dither"), "Mul", GAIN + op(node), self._constant(_CODE_DITHER, single))
        moved = self._emit(
            "Add", self._emit("Add", codes, self._draw(codes, single, width)), self._constant(0.5, single)
        )
        low, high = (self._constant(end, single) for end in limits(numpy_type(self._types[name])))
        within = self._emit("Min", self._emit("Max", self._emit("Floor", moved), low), high)
        self._nodes.append(make_node("Cast", [within], [name], to=self._types[name]))

    def _add_noise(self, node: NodeProto, rule: Rounding) -> None:
        operands, terms = list(node.input), attempt(record_of(node).terms, self._source.call(node))
        self._format = self._format_of(node, rule)
        for at, name in enumerate(operands):
            shaken = {Shake.FIRST: at == 0, Shake.COMPUTED: name not in self._source.constants, Shake.ALL: True}
            if self._types.get(name) in REALS and shaken.get(rule.shake):
                wide = self._widened(name)
                node.input[at] = self._perturbed(node, wide, self._emit("Abs", wide), self._types[name], None)
        results = {}
        for at, name in enumerate(node.output):
            if self._types.get(name) in REALS and rule.magnitude is not Magnitude.NONE:
                results[name] = node.output[at] = self._fresh()
        self._nodes.append(node)
        for name, clean in results.items():
            elem_type = self._types[name]
            y = self._widened(clean, elem_type)
            magnitude = self._magnitude(rule.magnitude, operands, y, elem_type)
            if rule.magnitude is Magnitude.TERMS:
                magnitude = self._summed(node, operands, terms, magnitude, elem_type)
            self._perturbed(node, y, magnitude, elem_type, rule.magnitude)
            self._nodes[-1].output[0] = name

    def _magnitude(self, kind: Magnitude, operands: Sequence[str], y: str, elem_type: int) -> str:
        size = self._emit("Abs", y)
        if kind is Magnitude.OPERANDS:
            sizes = (self._emit("Abs", self._widened(name, elem_type)) for name in operands if name)
            total = reduce(partial(self._emit, "Add"), sizes)  # Sum does not broadcast before opset 8
            # Operands that cancel exactly did not round; `1 - mask` must stay 0.
            may_cancel = self._has_where and not self._has_other_kernels
            if self._spares_where(elem_type):  # or a sum that overflows would make NaN of that 0
                total = self._emit("Min", total, self._constant(_LARGEST, elem_type))
            return self._emit("Mul", total, self._emit("Sign", size)) if may_cancel else total
        if kind is Magnitude.RESULT_OR_COORDINATE:
            peak = self._emit("ReduceMax", self._emit("Abs", self._widened(operands[0], elem_type)), keepdims=0)
            lengths = self._emit("Cast", self._emit("Shape", operands[0]), to=_wide(elem_type))
            steps = self._emit("Div", self._emit("ReduceMax", lengths, keepdims=0), self._constant(8, elem_type))
            return self._emit("Add", size, self._emit("Mul", peak, steps))  # the amplitude is eight steps already
        if kind is Magnitude.RESULT_OR_ZERO_POINT:
            scale = self._emit("ReduceMax", self._emit("Abs", self._widened(operands[1])), keepdims=0)
            return self._emit("Add", size, self._emit("Mul", scale, self._constant(255, elem_type)))
        if kind is Magnitude.UNDERFLOW:
            return self._constant(0, elem_type)
        if kind is Magnitude.RESULT_OR_ONE:
            return self._emit("Add", size, self._constant(1, elem_type))
        if kind is Magnitude.RESULT_OR_INPUT:
            return self._emit("Add", size, self._emit("Abs", self._widened(operands[0], elem_type)))
        if kind is Magnitude.RESULT_OR_TYPICAL:
            return self._emit("Add", size, self._emit("ReduceMean", self._finite(size, elem_type), keepdims=0))
        return size

    def _finite(self, size: str, elem_type: int) -> str:
        """Or one NaN would take the noise from every other element."""
        if not self._has_where:
            return size
        is_finite = self._emit("Less", size, self._constant(np.inf, elem_type))
        return self._emit("Where", is_finite, size, self._constant(0, elem_type))

    def _summed(self, node: NodeProto, operands: Sequence[str], terms: Terms | None, size: str, elem_type: int) -> str:
        sizes = [
            self._emit("Abs", self._widened(name)) if self._types.get(name) in REALS else name for name in operands
        ]
        twin = make_node(node.op_type, sizes, [self._fresh()])
        twin.attribute.extend(node.attribute)
        for factor in (entry for entry in twin.attribute if entry.type == AttributeProto.FLOAT):
            factor.f = abs(factor.f)
        self._nodes.append(twin)
        count = self._count_terms(terms, operands, size, _wide(elem_type))
        # Half-precision kernels accumulate in float32.
        unit = min(1, _PRECISIONS[TensorProto.FLOAT].eps / self._precision(elem_type).eps) / _TERMS_PER_UNIT
        growth = self._emit("Mul", size, self._emit("Mul", count, self._constant(unit, elem_type)))
        return self._emit("Add", twin.output[0], growth)

    def _count_terms(self, terms: Terms | None, operands: Sequence[str], result: str, wide: int) -> str:
        def elements(name: str) -> str:
            return self._emit("Cast", self._emit("Size", name), to=wide)

        if terms is None:
            return self._emit("Div", elements(operands[0]), elements(result))
        summed = operands[terms.slot]
        extent = self._emit("Cast", self._emit("Gather", self._emit("Shape", summed), self._whole(terms.axis)), to=wide)
        return self._emit("Div", elements(summed), extent) if terms.across else extent

    def _perturbed(self, node: NodeProto, y: str, magnitude: str, elem_type: int, kind: Magnitude | None) -> str:
        """`kind` is None for an operand."""
        precision, wide = self._precision(elem_type), _wide(elem_type)
        self.operators[op(node)] = None
        gain = self._once((op(node), wide), "Cast", GAIN + op(node), to=wide)
        scale = self._once(
            (gain, precision), "Mul", gain, self._constant(precision.amplitude * precision.eps / 2, wide)
        )
        if kind not in (None, Magnitude.OPERANDS):
            magnitude = self._emit("Add", magnitude, self._constant(2 * precision.tiny / precision.eps, wide))
        draws = self._draw(y, wide, scale)
        if self._spares_where(elem_type) and kind in (None, *_OWN_MAGNITUDE):
            # Noise within the room that is left cannot overflow, and is 0 for an infinity.
            room = self._emit("Relu", self._emit("Sub", self._constant(_LARGEST, wide), self._emit("Abs", y)))
            return self._emit("Add", y, self._emit("Mul", draws, self._emit("Min", magnitude, room)))
        noisy = self._emit("Add", y, self._emit("Mul", draws, magnitude))
        if self._has_where:  # noise that overflows is dropped
            finite = self._emit("Less", self._emit("Abs", noisy), self._constant(np.inf, wide))
            noisy = self._emit("Where", finite, noisy, y)
        return noisy if wide == elem_type else self._emit("Cast", noisy, to=elem_type)

    def _spares_where(self, elem_type: int) -> bool:
        return self._fast and elem_type == TensorProto.FLOAT

    def _precision(self, elem_type: int) -> _Precision:
        own = _PRECISIONS[elem_type]
        if self._format.eps <= own.eps or elem_type == TensorProto.DOUBLE:
            return own
        return _Precision(self._format.eps, _NARROWED_AMPLITUDE, max(self._format.tiny, own.tiny))

    def _draw(self, like: str, wide: int, scale: str) -> str:
        """Numbers between -scale and scale in the shape of `like`. A given sequence of runs repeats.

        Each turn of a loop needs others, or their effects would add up far faster than those of rounding do.
        """
        if self._has_generator and (self._turns or not self._fast):
            seed = float(self._seeds.integers(2**24))
            return self._emit("Mul", self._emit("RandomUniformLike", like, low=-1.0, high=1.0, seed=seed), scale)
        start = self._whole([int(self._seeds.integers(DRAWS_COUNT))])
        for turn in self._turns:
            moved = self._emit("Mul", self._emit("Add", start, turn), self._whole(_DRAWS_PER_TURN))
            start = self._emit("Mod", moved, self._whole(DRAWS_COUNT))
        end = self._emit("Add", self._emit("Size", like), start)
        copies = self._emit("Add", self._emit("Div", end, self._whole(DRAWS_COUNT)), self._whole(1))
        scaled = self._once((DRAWS, scale), "Mul", self._once((DRAWS, wide), "Cast", DRAWS, to=wide), scale)
        draws = self._emit("Tile", scaled, copies)
        return self._emit("Reshape", self._emit("Slice", draws, start, end), self._emit("Shape", like), allowzero=1)

    def _whole(self, value: int | list[int]) -> str:
        return self._once(repr(value), "Constant", value=onnx.numpy_helper.from_array(np.array(value, np.int64)))

    def _widened(self, name: str, elem_type: int | None = None) -> str:
        elem_type = elem_type or self._types[name]
        return name if _wide(elem_type) == elem_type else self._emit("Cast", name, to=TensorProto.FLOAT)

    def _constant(self, number: float, elem_type: int) -> str:
        value = np.array(number, np.float64 if elem_type == TensorProto.DOUBLE else np.float32)
        return self._once((number, value.dtype), "Constant", value=onnx.numpy_helper.from_array(value))

    def _once(self, key: object, operator: str, *operands: str, **attributes: Any) -> str:
        if key not in self._shared:
            self._shared[key] = self._fresh()
            self.preamble.append(make_node(operator, operands, [self._shared[key]], **attributes))
        return self._shared[key]

    def _emit(self, operator: str, *operands: str, **attributes: Any) -> str:
        self._nodes.append(make_node(operator, operands, [self._fresh()], **attributes))
        return self._nodes[-1].output[0]

    def _fresh(self) -> str:
        self._count += 1
        return f"equiv/{self._count}"


def _wide(elem_type: int) -> int:
    return TensorProto.DOUBLE if elem_type == TensorProto.DOUBLE else TensorProto.FLOAT
