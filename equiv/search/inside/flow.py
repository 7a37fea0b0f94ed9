"""One run of either side, as steps and the tensors between them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from equiv.graph.cut import declared, forget_shapes, overridden
from equiv.graph.model import Model
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.source.lines import line_of
from equiv.source.program import Program, moves_only, performed
from equiv.source.runner import as_a_refusal
from equiv.tolerance import Array, Feeds
from equiv.verdict import SourceLine

if TYPE_CHECKING:
    from equiv.source.torch_tracing import Trace


class Link(NamedTuple):
    operator: str
    operands: Sequence[str]
    results: Sequence[str]
    line: SourceLine | None
    moves_only: bool


class Flow:
    def __init__(
        self, links: Sequence[Link], tensors: Mapping[str, Array], inputs: Mapping[str, str], outputs: Mapping[str, str]
    ) -> None:
        """The last two give the tensor for each of the pair's ports."""
        self.links, self.tensors, self.inputs, self.outputs = links, tensors, inputs, outputs
        self.position = {name: at for at, link in enumerate(links) for name in link.results if name}

    def region(self, results: Sequence[str], stops: Collection[str]) -> tuple[list[int], list[str]]:
        """The links that compute the results, and the tensors among `stops` that they start from."""
        found, starts = set[int](), dict[str, None]()
        pending = [(name, True) for name in results]
        while pending:
            name, is_a_result = pending.pop()
            if name in stops and not (is_a_result and name in self.position):
                starts[name] = None
            elif name in self.position and self.position[name] not in found:
                found.add(self.position[name])
                pending += ((operand, False) for operand in self.links[self.position[name]].operands)
        return sorted(found), list(starts)

    def given(self, forced: Mapping[str, Array]) -> Mapping[str, Array]:
        """What each link gives if the readers of these tensors get these values. Raises RuntimeFailure."""
        raise NotImplementedError


class ModuleFlow(Flow):
    def __init__(self, trace: "Trace") -> None:
        links = [
            Link(s.operator.rpartition(".")[0], s.operands, s.results, s.line, moves_only(s.operator))
            for s in trace.steps
        ]
        super().__init__(links, trace.tensors, trace.inputs, trace.outputs)
        self.trace = trace

    def given(self, forced: Mapping[str, Array]) -> Mapping[str, Array]:
        with as_a_refusal():
            return performed(self.trace.steps, {**self.tensors, **forced}, forced)

    def part(
        self, results: Mapping[str, str], operands: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]]
    ) -> Program:
        """Each maps the name that the part is to use to this side's tensor. `shapes` are those of the results."""
        positions, _ = self.region(list(results.values()), set(operands.values()))
        steps = [self.trace.steps[at] for at in positions]
        made = {*operands.values(), *(name for step in steps for name in step.results)}
        read = [*(name for step in steps for name in step.operands), *results.values()]
        return Program(
            steps,
            {name: self.tensors[name] for name in read if name not in made},
            {name: (own, self.tensors[own].shape) for name, own in operands.items()},
            {name: (own, shapes.get(name, self.tensors[own].shape)) for name, own in results.items()},
        )


class GraphFlow(Flow):
    """If the graph fails on the input, it has the tensors before that."""

    def __init__(self, side: Side, feeds: Feeds) -> None:
        self._side, self._feeds, graph = side, feeds, side.graph
        nodes = (
            (node, operands) for node, operands in zip(graph.nodes, graph.reads, strict=True) if op(node) != "Constant"
        )
        links = [
            Link(
                op(node),
                operands,
                node.output,
                line_of(node),
                op(node) != "Cast" and record_of(node).carries == (0,) and not record_of(node).lookups,
            )
            for node, operands in nodes
        ]
        super().__init__(links, {}, {name: name for name in feeds}, {name: name for name in side.outputs})
        self.tensors = {
            name: value for name, value in feeds.items() if isinstance(value, np.ndarray)
        } | self._as_far_as_it_runs()

    def given(self, forced: Mapping[str, Array]) -> Mapping[str, Array]:
        names = {f"equiv/unread/{name}" if name in forced else name: name for name in self.position}
        values = self._run(overridden(self._side.graph.model, forced, names), {**self._feeds, **forced})
        return {names[name]: value for name, value in values.items()}

    def part(self, results: Sequence[str], operands: Mapping[str, Array]) -> Model:
        cuts = [declared(name, value) for name, value in operands.items()]
        for dim in (dim for value in cuts for dim in value.type.tensor_type.shape.dim):
            dim.Clear()  # or a part that fails on them would not even load
        model = self._side.graph.extract(results, cuts)
        forget_shapes(model.proto)
        read = {value.name for value in model.proto.graph.input}
        model.proto.graph.input.extend(value for value in cuts if value.name not in read)
        return model

    @cached_property
    def constants(self) -> list[Array]:
        return [value for name in self._side.graph.constants if (value := self._side.graph.array(name)) is not None]

    def _as_far_as_it_runs(self) -> dict[str, Array]:
        names, found = list(self.position), dict[str, Array]()
        runs, fails = 0, len(names) + 1
        count = len(names)
        while fails - runs > 1:
            try:
                found, runs = self._run(self._side.graph.extract(names[:count]), self._feeds), count
            except RuntimeFailure:
                fails = count
            count = (runs + fails) // 2
        return found

    def _run(self, model: Model, feeds: Feeds) -> dict[str, Array]:
        forget_shapes(model.proto)
        fed = {value.name: feeds[value.name] for value in model.proto.graph.input if value.name in feeds}
        values = self._side.derived(model, "probe of the optimized").values(fed)
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
