"""Checks the shapes that the optimized graph declares. A runtime's optimizer and its memory planner believe them."""

import contextlib
from collections.abc import Collection, Hashable, Iterator
from functools import cache
from typing import NamedTuple

from onnx import shape_inference

from equiv.graph.cut import forget_shapes
from equiv.graph.index import Graph
from equiv.graph.signature import port
from equiv.graph.walk import all_graphs
from equiv.prove.evaluate import Evaluation
from equiv.terms.needs import Broadcast, Equal, follows
from equiv.terms.polynomial import Size, terms_of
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


def false_annotation(old: Evaluation, new: Evaluation, graph: Graph, facts: Collection[Hashable]) -> str | None:
    """The first new declaration that cannot be confirmed. `graph` is the optimized one."""
    inherited = {claim for entry in _declared(old) for claim in entry.claims}
    named: dict[str, Size] = {}
    inferred = cache(lambda: _inferred_without_annotations(graph))
    for entry in _declared(new):
        for at, (size, said) in enumerate(entry.claims):
            if isinstance(size, tuple):  # the rank is not known, or is another
                holds = isinstance(said, str)
            elif isinstance(said, int):
                holds = size == said or follows(Equal(frozenset((size, said))), facts)  # type: ignore[arg-type]
            else:
                other = named.setdefault(said, size) if _is_plain(size) else size  # type: ignore[arg-type]
                holds = size == other or follows(Broadcast(frozenset((size, other))), facts)  # type: ignore[arg-type]
            if not holds and (size, said) not in inherited:
                # The runtime works that much out for itself, in the original too.
                theirs = inferred().get(entry.name)
                at -= isinstance(size, tuple)
                if theirs is None or len(theirs) != len(entry.shape) or (at >= 0 and theirs[at] != said):
                    return f"it declares {entry.name!r} as {list(entry.shape)}, which cannot be confirmed"
    return None


def _declared(evaluation: Evaluation) -> Iterator[_Declared]:
    for graph, scope in reversed(evaluation.scopes):  # the main graph first, and its inputs name the sizes
        for info in (*graph.input, *graph.value_info, *graph.output):
            declared = port(info)
            if info.name in scope and declared.shape is not None and not declared.wrappers:
                yield _Declared(info.name, scope[info.name], declared.shape)


def _is_plain(size: Size) -> bool:
    """Whether it is in the inputs' sizes alone, so that another such polynomial really is another size."""
    return all(not symbol.function and symbol.name != "?" for monomial in terms_of(size) for symbol in monomial)


def _inferred_without_annotations(graph: Graph) -> dict[str, tuple[int | str, ...] | None]:
    proto = graph.model.copy().proto
    forget_shapes(proto)
    with contextlib.suppress(shape_inference.InferenceError, RuntimeError, ValueError):
        proto = shape_inference.infer_shapes(proto, data_prop=True)
    return {
        info.name: port(info).shape for inner in all_graphs(proto.graph) for info in (*inner.value_info, *inner.output)
    }
