"""Finds the changes inside the branches of an If and the body of a Loop."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto, ValueInfoProto
from onnx.helper import make_node

from equiv.diff.changes import Change, Diff
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import attribute, first_result, producers, reads, subgraphs
from equiv.ops import record_of
from equiv.ops.call import op

# The way into a subgraph: for each node around it, that node's first result and the attribute.
Way = tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class Body:
    """The two versions of one subgraph, each lifted out into a graph whose inputs are what it reads."""

    ways: tuple[Way, Way]
    diff: Diff
    changes: Sequence[Change]  # those that lie wholly inside
    is_complete: bool  # there are no others
    starts: Mapping[str, str]  # for each variable that a loop carries, the original's tensor that it starts as
    counters: Sequence[ValueInfoProto]  # a loop's turn, and whether to go on


def bodies_in(diff: Diff, changes: Sequence[Change], ways: tuple[Way, Way] = ((), ())) -> dict[Change, list[Body]]:
    """For each of these changes that is one If or Loop in both graphs, and for each such change inside those."""
    found: dict[Change, list[Body]] = {}
    for change in changes:
        for body in _bodies(diff, change, ways):
            found.setdefault(change, []).append(body)
            found |= bodies_in(body.diff, body.changes, body.ways)
    return found


def _bodies(diff: Diff, change: Change, ways: tuple[Way, Way]) -> Iterator[Body]:
    old, new = _sole_holder(change.before), _sole_holder(change.after)
    if old is None or new is None or (op(old), len(old.input)) != (op(new), len(new.input)):
        return
    record = record_of(old)
    if record.branch_taken and diff.numbers[0].get(old.input[0]) != diff.numbers[1].get(new.input[0]):
        return
    models = diff.models(change)
    holders = [_sole_holder(model.proto.graph.node) for model in models]
    for name in record.subgraphs if holders[0] and holders[1] else ():
        own = [attribute(node, name) for node in (old, new)]
        if len({(len(body.input), len(body.output)) for body in own}) > 1:
            continue
        lifted = [_lifted(model, node, name, own[0]) for model, node in zip(models, holders, strict=True) if node]
        made = [producers(body.node).keys() for body in own]
        if not all(
            names <= graph.position.keys() for names, graph in zip(made, lifted, strict=True)
        ):  # one was renamed
            continue
        inner = Diff(*lifted)
        found = [entry for entry in inner.changes if not entry.is_opset]
        inside = [
            c for c in found if c.proof or (c.results and all(a in made[0] and b in made[1] for a, b in c.results))
        ]
        yield Body(
            ((*ways[0], (first_result(old), name)), (*ways[1], (first_result(new), name))),
            inner,
            inside,
            len(inside) == len(found),
            {value.name: start for value, start in zip(own[0].input[2:], old.input[2:], strict=False)},
            own[0].input[:2],
        )


def _sole_holder(nodes: Sequence[NodeProto]) -> NodeProto | None:
    holders = [node for node in nodes if subgraphs(node)]
    return holders[0] if len(holders) == 1 else None


def _lifted(region: Model, holder: NodeProto, name: str, like: GraphProto) -> Graph:
    """Its variables go by the names that they have in `like`, and its results by their places."""
    body, model = attribute(holder, name), Graph(region).extract(reads(holder))
    graph, results = model.proto.graph, [f"equiv/result {at}" for at in range(len(body.output))]
    copies = (make_node("Identity", [value.name], [result]) for value, result in zip(body.output, results, strict=True))
    graph.node.extend([*body.node, *copies])
    graph.initializer.extend(body.initializer)
    graph.sparse_initializer.extend(body.sparse_initializer)
    weights, known = {tensor.name for tensor in body.initializer}, {value.name for value in graph.input}
    defaults = {tensor.name for tensor in region.proto.graph.initializer}
    graph.input.extend(value for value in region.proto.graph.input if value.name not in known | defaults)
    del graph.output[:]
    graph.output.extend(ValueInfoProto(name=result) for result in results)
    variables = [
        (own.name, theirs) for own, theirs in zip(body.input, like.input, strict=True) if own.name not in weights
    ]
    model = renamed(model, {own: theirs.name for own, theirs in variables})
    model.proto.graph.input.extend(theirs for _, theirs in variables)
    model.proto.ir_version = max(model.proto.ir_version, 4)  # from which a weight need not be an input
    return Graph(model)
