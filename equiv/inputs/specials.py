"""Finds the inputs in which the original handles NaN, or a mask's penalty, on purpose; and puts those values there."""

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto

from equiv.graph.index import Graph
from equiv.graph.walk import dependents
from equiv.inputs.flow import traced_back
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, op
from equiv.ops.demands import Role, Special, Values
from equiv.ops.fact import UNKNOWN
from equiv.ops.interval import REALS
from equiv.tolerance import Array, is_float, limits

# Where they go: a few, most, a whole row among others, and everywhere.
SPREADS = ("few", "most", "row", "all")
_SHARES = {"few": 0.15, "most": 0.6, "row": 0.3, "all": 1.0}


def specials_of(graph: Graph) -> dict[str, Special]:
    """For each input that has any."""
    found: dict[str, Special] = {}
    for special, names in ((Special.PENALTY, _additive_masks(graph)), (Special.NAN, _tested_for_nan(graph))):
        for name in names:
            if name in graph.ports and is_float(graph.ports[name].dtype):
                found[name] = found.get(name, Special.NONE) | special
    return found


def attention_masks(graph: Graph, values: Mapping[str, Values]) -> Iterator[str]:
    for name, accepted in values.items():
        if Special.PENALTY in accepted.specials:
            yield name
        elif accepted.role is Role.MASK:
            after = dependents(graph.proto.graph, [name], through_shapes=False)
            if any(record_of(node).attends for tensor in after for node in graph.readers.get(tensor, ())):
                yield name


def count_of(specials: Special) -> int:
    """How many values they stand for."""
    return len(_values(specials, np.dtype(np.float32)))


def planted(array: Array, specials: Special, spread: str, pick: int, rng: np.random.Generator) -> Array:
    choices = _values(specials, array.dtype)
    chosen = np.asarray(rng.random(array.shape) < _SHARES[spread])
    if array.size:
        rows = chosen.reshape(-1, array.shape[-1] if array.ndim else 1)
        rows[rng.integers(len(rows)), slice(None) if spread == "row" else rng.integers(rows.shape[1])] = True
    return np.asarray(np.where(chosen, np.array(choices[pick % len(choices)], array.dtype), array))


def _values(specials: Special, dtype: np.dtype[np.generic]) -> list[float]:
    penalties = [-np.inf, limits(dtype)[0]] if Special.PENALTY in specials else []
    return [*penalties, np.nan] if Special.NAN in specials else penalties


def _tested_for_nan(graph: Graph) -> set[str]:
    """The tensors from which a NaN can get to an operator that looks for one."""
    pending = [node.input[0] for node in graph.all_nodes if attempt(record_of(node).handles_nan, graph.call(node))]
    found: set[str] = set()
    while pending:
        name = pending.pop()
        if name not in found and name in graph.live and graph.facts.get(name, UNKNOWN).dtype in (0, *REALS):
            found.add(name)
            pending += graph.makers[name].input if name in graph.makers else ()
    return found


def _additive_masks(graph: Graph) -> Iterator[str]:
    for node in graph.all_nodes:
        record = record_of(node)
        if record.adds_mask is not None and len(node.input) > record.adds_mask:
            start, is_added = node.input[record.adds_mask], True
        elif (record.attends and not record.scores) or _is_normalized(graph, node):  # a softmax, or one written out
            start, is_added = node.input[0], False
        else:
            continue
        yield from (name for name, added in traced_back(graph, start, is_added, _through_a_sum) if added)


def _is_normalized(graph: Graph, node: NodeProto) -> bool:
    return op(node) == "Exp" and {"ReduceSum", "Div"} <= set(map(op, graph.readers.get(node.output[0], ())))


def _through_a_sum(call: Call, slot: int, is_added: bool) -> bool | None:
    """Whether this operand has been added to other scores by the time that it is weighed."""
    record = record_of(call.node)
    is_beside_a_constant = sum(not fact.is_constant for fact in call.operands) == 1
    if op(call.node) in ("Add", "Sum"):
        return is_added or not is_beside_a_constant
    is_clamped = op(call.node) in ("Max", "Clip") and is_beside_a_constant
    is_shifted = op(call.node) == "Sub" and slot == 0 and not (is_added or is_beside_a_constant)  # by its maximum
    if slot in record.carries or is_clamped or is_shifted:
        return is_added
    # The sum may be scaled. What is scaled before it is added is a switch, or the scores.
    return False if record.affine and is_beside_a_constant and not is_added else None
