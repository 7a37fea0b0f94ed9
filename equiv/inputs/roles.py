"""Infers the values that an input may take from the operators that use it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from onnx import TensorProto

from equiv.graph.operators import COMPARES
from equiv.graph.signature import Port
from equiv.graph.walk import attribute
from equiv.inputs.domain import Extent, Role, Values, cite
from equiv.inputs.flow import Flow, Use
from equiv.ops.call import op
from equiv.tolerance import is_float, is_integer

Shapes = Callable[[str], tuple[Extent, ...] | None]
_PRIORITY = (Role.SHAPE, Role.INDEX, Role.LENGTH, Role.MASK, Role.RANGE, Role.DIVISOR, Role.FINITE)
_MASK_PENALTY = 1000  # a mask is multiplied by at least this before a softmax
_SCALAR_LIKE = 16
_INF = math.inf

# (operator, operand): the range that keeps the result finite.
_FINITE = {
    ("Log", 0): (1e-6, _INF),
    ("Sqrt", 0): (0, _INF),
    ("Acosh", 0): (1, _INF),
    ("Asin", 0): (-1, 1),
    ("Acos", 0): (-1, 1),
    ("Atanh", 0): (-0.999, 0.999),
    ("BatchNormalization", 4): (0, _INF),
}
# (operator, operand): the range that keeps the operator legal and its output small.
_MODEST = {
    ("Expand", 1): (1, 4),
    ("Tile", 1): (1, 3),
    ("ConstantOfShape", 0): (1, 5),
    ("Range", 0): (-3, 3),
    ("Range", 1): (0, 9),
    ("Range", 2): (1, 3),
    ("Pad", 1): (0, 3),
    ("OneHot", 1): (1, 6),
    ("Loop", 0): (0, 5),
    ("Resize", 2): (1, 3),
    ("Resize", 3): (1, 6),
    ("Upsample", 1): (1, 3),
    ("Slice", 1): (-5, 5),
    ("Slice", 2): (-5, 9),
    ("Slice", 4): (1, 3),
    ("Trilu", 1): (-4, 4),
    ("BitShift", 1): (0, 7),
    ("Dropout", 1): (0, 0.9),
    ("SequenceAt", 1): (-1, 0),
    ("QuantizeLinear", 1): (0.01, 2),
    ("DequantizeLinear", 1): (0.01, 2),
}
_ELASTIC = {("Loop", 0), ("Range", 1), ("Slice", 1), ("Slice", 2), ("Trilu", 1)}
_AXIS_OPERANDS = {"Slice": 3, "Squeeze": 1, "Unsqueeze": 1, "CumSum": 1, "Pad": 3}
# (operator, operand): the operand that holds the table.
_FUSED_LOOKUPS = {
    ("com.microsoft.EmbedLayerNormalization", 0): 2,
    ("com.microsoft.EmbedLayerNormalization", 1): 4,
    ("com.microsoft.EmbedLayerNormalization", 8): 3,
    ("com.microsoft.RotaryEmbedding", 1): 2,
    ("com.microsoft.GatherBlockQuantized", 1): 0,
    ("RotaryEmbedding", 3): 1,
}
_FUSED_MASKS = {
    ("com.microsoft.EmbedLayerNormalization", 7),
    ("com.microsoft.Attention", 3),
    ("com.microsoft.MultiHeadAttention", 4),
}


@dataclass(frozen=True)
class _Context:
    port: Port
    flow: Flow
    shapes: Shapes


def infer_values(port: Port, flow: Flow, shapes: Shapes) -> Values:
    context = _Context(port, flow, shapes)
    facts = [fact for use in flow.uses(port.name) for rule in _RULES if (fact := rule(use, context))]
    if not facts:
        return _last_hints(context)
    best = min(facts, key=lambda fact: _PRIORITY.index(fact.role))
    for fact in facts:
        low, high = max(best.low, fact.low), min(best.high, fact.high)
        if fact.role is best.role and low <= high:
            tighter = fact if fact.high < best.high else best
            best = replace(
                tighter, low=low, high=high, elastic=best.elastic and fact.elastic, extents=best.extents or fact.extents
            )
    return best


def _index(use: Use, context: _Context) -> Values | None:
    name, node = op(use.node), use.node
    if (name, use.operand) in _FUSED_LOOKUPS:
        table, axes, signed = node.input[_FUSED_LOOKUPS[name, use.operand]], slice(0, 1), False
    elif use.operand == 1 and name in ("Gather", "GatherElements", "ScatterElements", "Scatter"):
        axis = attribute(node, "axis", 0)
        table, axes, signed = node.input[0], slice(axis, axis + 1 or None), True
    elif use.operand == 1 and name in ("GatherND", "ScatterND"):
        first, depth = attribute(node, "batch_dims", 0), (context.shapes(node.input[1]) or (1,))[-1]
        table, axes, signed = node.input[0], slice(first, first + (depth if isinstance(depth, int) else 1)), True
    elif use.operand == 1 and name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        table, axes, signed = node.input[0], slice(1, 2), False
    else:
        return None
    extents = (context.shapes(table) or ())[axes] or (None,)
    if None in extents:
        return Values(Role.INDEX, *use.pulled_back(0, 0), reason=f"{cite(node)} indexes a table of unknown size")
    rows = min((extent for extent in extents if isinstance(extent, int)), default=_INF)
    dynamic = tuple(extent for extent in extents if isinstance(extent, str))
    low, high = use.pulled_back(-rows if signed else 0, rows - 1)
    what = f"{rows} rows" if rows < _INF else f"{dynamic[0]} rows"
    return Values(Role.INDEX, low, high, dynamic, f"{cite(node)} indexes {table!r}, which has {what}")


def _mask(use: Use, context: _Context) -> Values | None:
    name, dtype = op(use.node), context.port.dtype
    other = context.flow.other_constant(use)
    if (name, use.operand) in _FUSED_MASKS and is_integer(dtype):
        return Values(Role.MASK, 0, 1, reason=f"it is the mask of {cite(use.node)}")
    if name == "Mul" and other is not None and abs(other).min() >= _MASK_PENALTY and use.least == use.most != 0:
        how = "turns it into a penalty"
    elif is_float(dtype) or len(context.port.shape or ()) < 2:
        return None
    elif name == "Cast" and attribute(use.node, "to") == TensorProto.BOOL:
        how = "reads it as true or false"
    elif name == "Equal" and other is not None and other.size == 1 and other.item() in (0, 1):
        how = f"compares it with {other.item():g}"
    elif name == "Sub" and use.operand == 1 and other is not None and (other == 1).all():
        how = "inverts it"
    elif dtype.kind == "b" and name in ("Where", "And", "Not"):
        how = "selects by it"
    else:
        return None
    if not context.flow.reaches_attention(use.node.output[0]):
        return None
    return Values(Role.MASK, 0, 1, reason=f"{cite(use.node)} {how}, ahead of a softmax")


def _length(use: Use, context: _Context) -> Values | None:
    name, node = op(use.node), use.node
    extent: Extent = None
    if name in COMPARES - {"Equal"} and is_integer(context.port.dtype):
        origin = context.flow.origin(node.input[1 - use.operand])
        if origin is not None and op(origin) == "Range":
            extent = (context.shapes(origin.output[0]) or (None,))[0]
    elif name in ("LSTM", "GRU", "RNN") and use.operand == 4:
        extent = (context.shapes(node.input[0]) or (None,))[0]
    elif name == "ReverseSequence" and use.operand == 1:
        extent = (context.shapes(node.input[0]) or (None, None))[attribute(node, "time_axis", 0)]
    if extent is None:
        return None
    return Values(Role.LENGTH, 1, extents=(extent,), reason=f"{cite(node)} measures positions against it")


def _shape(use: Use, context: _Context) -> Values | None:
    if (op(use.node), use.operand) != ("Reshape", 1):
        return None
    extents = context.shapes(use.node.input[0]) or (None,)
    return Values(Role.SHAPE, extents=extents, reason=f"it is the new shape in {cite(use.node)}")


def _bounded(use: Use, context: _Context) -> Values | None:
    name, node = op(use.node), use.node
    span = _MODEST.get((name, use.operand))
    data = context.shapes(node.input[0])
    if use.operand == _AXIS_OPERANDS.get(name, 1 if name.startswith("Reduce") else None):
        span = (-len(data), len(data) - 1) if data else (0, 0)
    elif (name, use.operand) == ("TopK", 1):
        extent = data[attribute(node, "axis", -1)] if data else None
        span = (1, extent if isinstance(extent, int) else 1)
    elif (name, use.operand) == ("Pow", 1) and is_integer(context.port.dtype):
        span = (0, 4)
    if span is None:
        return None
    low, high = use.pulled_back(*span)
    elastic = (name, use.operand) in _ELASTIC
    return Values(Role.RANGE, low, high, reason=f"keeps {cite(node)} legal and its output small", elastic=elastic)


def _finite(use: Use, context: _Context) -> Values | None:
    name = op(use.node)
    if (name, use.operand) in (("Div", 1), ("Mod", 1), ("Reciprocal", 0)) and use.least == use.most == 0:
        return Values(Role.DIVISOR, reason=f"{cite(use.node)} divides by it")
    span = _FINITE.get((name, use.operand))
    if (name, use.operand) == ("Pow", 0) and (power := context.flow.other_constant(use)) is not None:
        span = (0, _INF) if (power % 1).any() else None
    if span is None:
        return None
    low, high = use.pulled_back(*span)
    return Values(Role.FINITE, low, high, reason=f"keeps {cite(use.node)} finite")


def _last_hints(context: _Context) -> Values:
    port = context.port
    dims = port.shape or ()
    few = all(isinstance(dim, int) for dim in dims) and math.prod(map(int, dims)) <= _SCALAR_LIKE
    if (few or is_integer(port.dtype)) and (node := context.flow.sets_a_size(port.name)):
        low, high = (0.25, 1.25) if is_float(port.dtype) else (1, 6)
        return Values(Role.RANGE, low, high, reason=f"it scales the size of {cite(node)}, and so its memory")
    if "mask" in port.name.lower() and not is_float(port.dtype):
        return Values(Role.MASK, 0, 1, reason="only its name suggests so")
    return Values()


_RULES = (_index, _mask, _length, _shape, _bounded, _finite)
