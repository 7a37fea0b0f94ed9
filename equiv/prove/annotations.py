"""Checks the shapes that the optimized graph declares. A runtime's optimizer and its memory planner believe them."""

from collections.abc import Collection, Hashable, Iterator
from functools import cache
from typing import NamedTuple

from equiv.graph.cut import forget_shapes
from equiv.graph.index import Graph
from equiv.graph.signature import port
from equiv.prove.evaluate import Evaluation
from equiv.prove.inferred import InferredShapes, inferred_shapes
from equiv.terms.needs import Broadcast, Equal, follows
from equiv.terms.polynomial import Size
from equiv.terms.sizes import are_one_together, is_spelled_out
from equiv.terms.value import Value


class _Declared(NamedTuple):
    name: str
    value: Value
    shape: tuple[int | str, ...]

    @property
    def claims(self) -> list[tuple[Hashable, int | str]]:
        """What each entry is about, and what it says."""
        dims = self.value.dims
        if dims is None or len(dims) != len(self.shape):
            return [((self.value, at), said) for at, said in enumerate((len(self.shape), *self.shape))]
        return list(zip(dims, self.shape, strict=True))

    def as_in(self, inferred: InferredShapes, at: int) -> int | str | None:
        """What ONNX's inference says in place of that claim."""
        match list(inferred[self.name]):
            case [tuple(shape)] if len(shape) == len(self.shape):
                return (len(shape), *shape)[at - len(self.claims)]
        return None


def false_annotation(old: Evaluation, new: Evaluation, graph: Graph, facts: Collection[Hashable]) -> str | None:
    """The first new declaration that cannot be confirmed. `graph` is the optimized one."""
    inherited = {claim for entry in _declared(old) for claim in entry.claims}
    inferred = cache(lambda: _inferred_without_annotations(graph))
    # By a dimension's name, the first that bears it; one that the original names so too, if there is any.
    bearers: dict[int | str, tuple[Hashable, _Declared, int]] = {}
    claims = [(size, said, entry, at) for entry in _declared(new) for at, (size, said) in enumerate(entry.claims)]
    for size, said, entry, at in sorted(claims, key=lambda claim: claim[:2] not in inherited):
        if isinstance(said, int):
            holds = _are_equal(size, said, facts) or (size, said) in inherited or entry.as_in(inferred(), at) == said
        else:
            other, first, place = bearers.setdefault(said, (size, entry, at))
            holds = (size, said) in inherited or _are_equal(size, other, facts)
            # Where the prover cannot tell, ONNX's inference may. It assumes more than the runtime does, as of PRelu.
            can_tell = all(isinstance(one, Size) and is_spelled_out(one) for one in (size, other))
            holds = holds or (
                not can_tell and None is not entry.as_in(inferred(), at) == first.as_in(inferred(), place)
            )
        if not holds:
            return f"it declares {entry.name!r} as {list(entry.shape)}, which cannot be confirmed"
    return None


def _are_equal(a: Hashable, b: Hashable, facts: Collection[Hashable]) -> bool:
    if a == b or not (isinstance(a, Size) and isinstance(b, Size)):
        return a == b
    both = frozenset((a, b))
    return follows(Equal(both), facts) or (are_one_together(a, b) and follows(Broadcast(both), facts))


def _declared(evaluation: Evaluation) -> Iterator[_Declared]:
    for graph, scope in reversed(evaluation.scopes):  # the main graph first, and its inputs name the sizes
        for info in (*graph.input, *graph.value_info, *graph.output):
            declared = port(info)
            if info.name in scope and declared.shape is not None and not declared.wrappers:
                yield _Declared(info.name, scope[info.name], declared.shape)


def _inferred_without_annotations(graph: Graph) -> InferredShapes:
    proto = graph.model.copy().proto
    forget_shapes(proto)
    return inferred_shapes(proto, data_prop=True)
