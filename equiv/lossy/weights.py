"""A layer's converted weights, set against the original's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from equiv.graph.cut import declared
from equiv.graph.hashes import tensor_digest
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_graphs
from equiv.lossy.codes import constant, half_step
from equiv.lossy.decoding import Decoding, Stored, as_weight, decodings
from equiv.ops.call import op
from equiv.ops.interval import REALS
from equiv.runtime.packing import drop_constants
from equiv.tolerance import Array, is_float, widened

_CHUNK = 2**16  # elements compared at a time, which stay in the cache
_TIE = 1.001  # a quantizer divides in float32, so it may round a near tie either way
_MOST_SHIFTED = 2**26  # elements of a weight whose zero points are searched for, which takes two copies of it
_FEWEST_IN_A_CHANNEL = 8  # with fewer, some whole shift might fit by chance


class Match(NamedTuple):
    """One of the original's constants, and how near a converted weight comes to it."""

    name: str
    values: Array  # the converted weight, in the original's layout
    loss: float  # in half steps, in the mean square
    strays: Array  # for each row of the original, how far its worst element is beyond half a step; 0 if none is
    # Whether `values` are all within half a step. They are read with the right zero points, and `strays` are not.
    is_rounded: bool
    parameters: tuple[str, ...] = ()  # as in its Decoding


class Weight(NamedTuple):
    stored: Stored
    match: Match | None

    @property
    def is_rounded(self) -> bool:
        """Whether it is the original's weight, each element within half a step."""
        return self.match is not None and self.match.is_rounded


class _Comparison(NamedTuple):
    values: Array
    loss: float
    rows: Array  # the worst excess of each
    columns: Array
    is_rounded: bool


def converted_weights(before: Graph, after: Graph) -> list[Weight]:
    """The narrow constants of one layer that its original does not have."""
    shared = {tensor_digest(tensor) for tensor in before.constants.values()}
    once, own = _defined_once(before), _defined_once(after)
    floats = [name for name, tensor in before.constants.items() if tensor.data_type in REALS and name in once]
    found: list[Weight] = []
    for name, tensor in after.constants.items():
        stored = as_weight(after, name) if name in own and tensor_digest(tensor) not in shared else None
        if stored:
            taken = {weight.match.name for weight in found if weight.match and weight.is_rounded}
            candidates = [other for other in floats if other not in taken]
            found.append(Weight(stored, _best_match(stored, after, before, candidates)))
    parameters = {name for weight in found if weight.match for name in weight.match.parameters}
    return [weight for weight in found if weight.stored.name not in parameters]


def _defined_once(graph: Graph) -> set[str]:
    """Sibling subgraphs may each have a constant of one name."""
    names = Counter(tensor.name for inner in all_graphs(graph.proto.graph) for tensor in inner.initializer)
    names.update(node.output[0] for node in graph.all_nodes if op(node) == "Constant")
    return {name for name, count in names.items() if count == 1 and name not in graph.ports}


def _best_match(stored: Stored, after: Graph, before: Graph, candidates: Sequence[str]) -> Match | None:
    best = None
    for decoding in decodings(after, stored):
        for match in (match for name in candidates for match in _matches(stored, decoding, before, name)):
            if best is None or _distance(match) < _distance(best):
                best = match
        if best and not best.strays.any():
            break
    return best


def _distance(match: Match) -> tuple[bool, float, float]:
    """The rows come before the loss, which one row that is far off would dominate."""
    return not match.is_rounded, np.count_nonzero(match.strays) / match.strays.size, match.loss


def _matches(stored: Stored, decoding: Decoding, before: Graph, name: str) -> Iterator[Match]:
    """In each layout that fits. A wrong guess at the layout only makes the layer's two results differ."""
    shape, original = decoding.codes.shape, constant(before, name)
    if original is None or original.size != decoding.codes.size:
        return
    is_in_blocks = len(shape) > original.ndim and shape[:1] == original.shape[:1]
    if original.shape == shape or original.ndim <= 1 or len(shape) <= 1 or is_in_blocks:
        found = _nearest(stored, decoding, original.reshape(shape))
        values = found.values.reshape(original.shape).astype(original.dtype, copy=False)
        yield Match(name, values, found.loss, found.rows, found.is_rounded, decoding.parameters)
        if found.is_rounded:
            return
    if original.ndim == 2 and original.shape[::-1] == shape:
        found = _nearest(stored, decoding, original.T)
        values = np.ascontiguousarray(found.values.T, original.dtype)
        yield Match(name, values, found.loss, found.columns, found.is_rounded, decoding.parameters)


def _nearest(stored: Stored, decoding: Decoding, original: Array) -> _Comparison:
    """Codes that are a plain rounding about other zero points are read with those.

    No method moves a whole channel by whole steps. The layer then differs by just what the wrong zero points do.
    """
    found = _compared(stored, decoding, original)
    if found.is_rounded or is_float(stored.array.dtype) or original.ndim < 2 or original.size > _MOST_SHIFTED:
        return found
    steps = (found.values - original) / decoding.scale
    for channel in (0, original.ndim - 1):
        if original.size < _FEWEST_IN_A_CHANNEL * original.shape[channel]:
            continue
        others = tuple(axis for axis in range(original.ndim) if axis != channel)
        shift = np.nan_to_num(np.round(steps.mean(others, keepdims=True)))
        if shift.any():
            shifted = _compared(stored, decoding._replace(zero=decoding.zero + shift), original)
            if shifted.is_rounded:  # a lookup shows the wrong zero points only in the rows that have them
                return shifted._replace(rows=found.rows, columns=found.columns)
    return found


def _compared(stored: Stored, decoding: Decoding, original: Array) -> _Comparison:
    shape = original.shape
    codes, scale, zero, offset, original = (
        np.broadcast_to(part, shape).reshape(shape[0] if shape else 1, -1)
        for part in (decoding.codes, decoding.scale, decoding.zero, decoding.offset, original)
    )
    values, rows = np.empty(codes.shape, np.float32), np.zeros(len(codes), np.float32)
    columns, squares = np.zeros(codes.shape[1], np.float32), 0.0
    height, (low, high), has_offset = max(1, _CHUNK // codes.shape[1]), stored.span, decoding.offset.any()
    for at in (slice(start, start + height) for start in range(0, len(codes), height)):
        units, wanted = codes[at].astype(np.float32), np.ascontiguousarray(widened(original[at]))
        values[at] = (units - zero[at].astype(np.float32)) * scale[at]
        size = np.abs(values[at])
        if has_offset:
            values[at] += offset[at]
            size += np.abs(offset[at])
        allowed = half_step(units, codes.dtype) * np.abs(scale[at])
        # A symmetric grid is a step short at one end, and a converter keeps a tiny weight from becoming zero.
        at_an_end = np.abs(units) <= 2 * allowed if is_float(codes.dtype) else (units == low) | (units == high)
        allowed = allowed * _TIE + decoding.slack * size + np.finfo(np.float32).smallest_subnormal
        steps = np.abs(values[at] - wanted) / allowed
        if np.isnan(steps).any():  # equal infinities, or a NaN
            steps = np.nan_to_num(np.where(values[at] == wanted, 0, steps), nan=np.inf)
        excess = np.maximum(steps - 1 - at_an_end, 0)
        rows[at], columns = excess.max(1), np.maximum(columns, excess.max(0))
        squares += float(np.square(steps, dtype=np.float64).sum())
    return _Comparison(values.reshape(shape), (squares / values.size) ** 0.5, rows, columns, not rows.any())


def fed(model: Model, constants: Mapping[str, Array]) -> Model:
    """The model with these constants, wherever they are defined, as inputs."""
    if not constants:
        return model
    model = model.copy()
    for graph in list(all_graphs(model.proto.graph)):
        drop_constants(graph, constants)
    model.proto.graph.input.extend(declared(name, value) for name, value in constants.items())
    return model
