"""Infers the values that an input may take from what the operators that use it accept."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto

from equiv.graph.index import Graph
from equiv.graph.signature import Port
from equiv.graph.walk import dependents
from equiv.inputs.flow import traced_back
from equiv.inputs.specials import specials_of
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, cite
from equiv.ops.demands import MASK, Extent, Role, Values
from equiv.ops.fact import UNKNOWN, Fact
from equiv.tolerance import is_float, is_integer

Shapes = Callable[[str], tuple[Extent, ...]]
_SCALAR_LIKE = 16  # elements
_MASKS = (Role.MASK, Role.SWITCH, Role.PENALTY)


def infer_values(graph: Graph, facts: Mapping[str, Fact], shapes: Shapes) -> dict[str, Values]:
    """`facts` hold at one size, and `shapes` at all."""
    found: dict[str, list[Values]] = {name: [] for name in graph.ports}
    sizers: dict[str, NodeProto] = {}
    for node in graph.all_nodes:
        for slot, name in enumerate(node.input):
            if name in graph.live and (values := _accepted(graph, graph.call(node, facts), slot, shapes)):
                sizers |= {name: node} if values.sets_size or values.role is Role.SHAPE else {}
                for source, wanted in traced_back(graph, name, values, _of_operand):
                    if source in found and (settled := _as_input(graph, source, node, wanted)):
                        found[source].append(settled)
    inferred = {
        name: _combined(all_) if all_ else _guessed(graph, graph.ports[name], sizers) for name, all_ in found.items()
    }
    for name, specials in specials_of(graph).items():
        if inferred[name].role in (Role.FREE, Role.FINITE, Role.DIVISOR):
            inferred[name] = replace(inferred[name], specials=specials)
    return inferred


def _accepted(graph: Graph, call: Call, slot: int, shapes: Shapes) -> Values | None:
    node, record = call.node, record_of(call.node)
    rule = record.accepts.get(slot)
    values = rule if isinstance(rule, Values) else attempt(rule, call, lambda at: shapes(node.input[at]))
    if values is None:
        return None
    tables = [node.input[table] for table, at, _ in attempt(record.lookups, call) or () if at == slot]
    looks_up = bool(tables) and graph.dynamic.isdisjoint(tables)
    # A node in a branch may never run.
    firm = values.firm and node.output[0] in graph.position
    return replace(values, reason=f"{cite(node)} {values.reason}", looks_up=looks_up, firm=firm)


def _of_operand(call: Call, slot: int, values: Values) -> Values | None:
    record = record_of(call.node)
    if slot in record.carries:
        is_flag = call.dtype == TensorProto.BOOL != call.operands[slot].dtype
        return None if is_flag else replace(values, firm=values.firm and not record.picks)
    if values.role is Role.COUNT and record.adds_up and not slot:
        return replace(MASK, extents=values.extents[:1], reason=f"{values.reason}, once it is summed", firm=values.firm)
    if not record.affine or not record.inverse or not call.operands[1 - slot].is_constant:
        return None
    if values.role is Role.PENALTY:  # (1 - mask) * -10000
        return replace(values, role=Role.SWITCH, grain=1) if set(call.data(1 - slot).flat) <= {1, -1} else None
    count = call.operands[1 - slot].size
    low, high, least, most, zero, one, two = (
        record.inverse(call, slot, np.full(count, float(end)))
        for end in (values.low, values.high, values.least, values.most, 0, 1, 2)
    )
    if values.role is Role.COUNT and (one - zero == 1).all():
        return replace(values, extents=(*values.extents, int(zero[0])))
    if values.role not in (Role.INDEX, Role.RANGE, Role.FINITE) or not np.allclose(two - one, one - zero):
        return values if values.role is Role.DIVISOR and not zero.any() else None
    low, high, least, most = (
        bound(pick(a, b))
        for a, b in ((low, high), (least, most))
        for bound, pick in ((np.max, np.minimum), (np.min, np.maximum))
    )
    firm = values.firm and not values.extents and bool((one - zero == 1).all()) and np.ptp(zero) == 0
    return (
        replace(values, low=low, high=high, least=least, most=most, firm=firm, grain=0, choices=(), looks_up=False)
        if low <= high
        else None
    )


def _as_input(graph: Graph, name: str, node: NodeProto, values: Values) -> Values | None:
    port = graph.ports[name]
    if values.role is Role.LENGTH and is_float(port.dtype):
        return None
    if values.role not in _MASKS[1:]:
        return replace(values, looks_up=values.looks_up and _only_moves(graph, name))
    is_plausible = values.grain or (
        values.role is Role.SWITCH and not is_float(port.dtype) and len(port.shape or ()) > 1
    )
    after = dependents(graph.proto.graph, node.output, through_shapes=False) if is_plausible else set()
    if any(record_of(reader).attends for tensor in after for reader in graph.readers.get(tensor, ())):
        return replace(MASK, reason=f"{values.reason}, ahead of a softmax")
    return None


def _only_moves(graph: Graph, name: str) -> bool:
    """Whether the tensor's values go nowhere but into lookups."""
    for node in graph.readers.get(name, ()):
        record, slot = record_of(node), list(node.input).index(name)
        if slot in record.carries:
            if not all(_only_moves(graph, result) for result in node.output):
                return False
        elif not record.measures and not record.lookups:
            return False
    return True


def _combined(facts: Sequence[Values]) -> Values:
    best = min(facts, key=lambda fact: (list(Role).index(fact.role), fact.high))
    for fact in (fact for fact in facts if fact.role is best.role):
        low, high = max(best.low, fact.low), min(best.high, fact.high)
        best = replace(
            best,
            low=low if low <= high else best.low,
            least=max(best.least, fact.least),
            most=min(best.most, fact.most),
            extents=best.extents or fact.extents,
            distinct=fact.distinct if best.distinct is None else best.distinct,
            firm=best.firm or (fact.firm and fact.most <= best.most),
        )
    return replace(best, sets_size=any(f.sets_size for f in facts), looks_up=all(f.looks_up for f in facts))


def _guessed(graph: Graph, port: Port, sizers: Mapping[str, NodeProto]) -> Values:
    dims = port.shape or ()
    few = all(isinstance(dim, int) for dim in dims) and math.prod(map(int, dims)) <= _SCALAR_LIKE

    def forgets_magnitude(name: str) -> bool:
        interval, node = graph.facts.get(name, UNKNOWN).interval, graph.makers.get(name)
        return interval.hi - interval.lo < 3 or (
            node is not None and bool(record_of(node).measures or record_of(node).positions)
        )

    for name, node in sizers.items() if few or is_integer(port.dtype) else ():
        if any(port.name in graph.reads[at] for at in graph.upstream([name], forgets_magnitude)):
            low, high = (0.25, 1.25) if is_float(port.dtype) else (1, 6)
            return Values(Role.RANGE, low, high, reason=f"it scales the size of {cite(node)}", sets_size=True)
    if "mask" in port.name.lower() and not is_float(port.dtype) and len(dims) > 1:
        return replace(MASK, reason="only its name suggests so")
    return Values()
