"""The graph surgery that the passes share: it keeps names valid and removes what a rewrite orphans."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

import onnx_ir as ir
from onnx_ir.traversal import RecursiveGraphIterator

from equiv.graph.walk import constant_tensor
from equiv.ops.call import versions
from equiv.tolerance import Array


def opset_of(model: ir.Model) -> int:
    """The standard domain's. onnx-ir renames "ai.onnx" to "" on nodes, but not among the imports."""
    return versions(model.opset_imports.items()).get("", 1)


def find_constants(model: ir.Model) -> dict[ir.Value, ir.TensorProtocol]:
    """Initializers, Constant outputs and their Identity copies, in the main graph and its subgraphs."""
    constants: dict[ir.Value, ir.TensorProtocol] = {}
    for graph in model.graphs():
        # From IR 4 an initializer that is also an input is only a default. Before, every one had to be an input.
        inputs_are_fixed = model.ir_version < 4 and graph is model.graph
        for value in graph.initializers.values():
            if value.const_value is not None and (inputs_are_fixed or not value.is_graph_input()):
                constants[value] = value.const_value
    for node in model.graph.all_nodes():
        if node.domain != "":
            continue
        if node.op_type == "Constant" and (tensor := _tensor_of(node)) is not None:
            constants[node.outputs[0]] = tensor
        elif node.op_type == "Identity" and (source := node.inputs[0]) is not None and source in constants:
            constants[node.outputs[0]] = constants[source]
    return constants


def _tensor_of(constant: ir.Node) -> ir.TensorProtocol | None:
    if "value" in constant.attributes:  # it may be a weight, which must stay unread
        return cast(ir.TensorProtocol, constant.attributes["value"].value)  # `as_tensor` is slow to check its type
    literal = constant_tensor(ir.serde.serialize_node(constant))
    return None if literal is None else ir.serde.deserialize_tensor(literal)


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An input, or None when it is omitted in either way: left off, or named ""."""
    return node.inputs[index] if index < len(node.inputs) else None


class Editor:
    """One pass's edits to one model. End with `finish()`."""

    def __init__(self, model: ir.Model) -> None:
        self.opset = opset_of(model)
        self._model = model
        self._modified = False
        self._constants = find_constants(model)
        self._lost_a_use: set[ir.Value] = set()
        self._definitions: Counter[str | None] = Counter()
        self._output_slots: defaultdict[ir.Value, list[int]] = defaultdict(list)
        for graph in model.graphs():
            defined = {*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)}
            self._definitions.update(value.name for value in defined)
            for slot, output in enumerate(graph.outputs):
                self._output_slots[output].append(slot)

    def nodes(self, op_type: str) -> Iterator[tuple[ir.Node, ir.Value]]:
        """Each use of a standard operator with its first input, in order, subgraphs included."""
        for node in list(self._model.graph.all_nodes()):
            if (node.domain, node.op_type) == ("", op_type) and (data := operand(node, 0)) is not None:
                yield node, data

    def pairs(self, first_type: str, second_type: str) -> Iterator[tuple[ir.Node, ir.Node, ir.Value]]:
        """Each two standard operators in a row, with the first one's input, where the second could read that."""
        for second, between in self.nodes(second_type):
            first = between.producer()
            if first is not None and (first.domain, first.op_type) == ("", first_type):
                source = operand(first, 0)
                if source is not None and self._can_read(second, source):
                    yield first, second, source

    def constant(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """The tensor that `value` always holds, still unread, or None."""
        return None if value is None else self._constants.get(value)

    def add_constant(self, user: ir.Node, name: str, array: Array) -> ir.Value:
        """A new constant that `user` can read, under a name that nothing else has."""
        graph = user.graph
        assert graph is not None
        unique = name
        while self._definitions[unique]:
            unique = f"{name}_{len(self._definitions)}" if unique == name else f"{unique}_"
        self._definitions[unique] = 1
        tensor = ir.tensor(array, name=unique)
        value = ir.val(unique, tensor.dtype, array.shape)
        if self._model.ir_version < 4:  # an initializer would have to be an input too
            graph.insert_before(user, ir.node("Constant", [], {"value": tensor}, outputs=[value]))
        else:
            value.const_value = tensor
            graph.register_initializer(value)
        self._constants[value] = tensor
        return value

    def _can_read(self, node: ir.Node, value: ir.Value) -> bool:
        """False when a subgraph around `node` may define the same name, and so hide `value`."""
        return value.graph is node.graph or self._definitions[value.name] == 1

    def set_inputs(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
        self._lost_a_use.update(value for value in node.inputs if value is not None)
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        self._modified = True

    def bypass(self, node: ir.Node, source: ir.Value, *, rename: bool = False) -> None:
        """Drop `node`, whose output equals `source`. It becomes an Identity where a name has to stay.

        `source` takes the output's name if that is a graph output, or with `rename` where it can.
        """
        output = node.outputs[0]
        if (rename or output.is_graph_output()) and self._can_take_name(source, output):
            self._take_name(source, output)
        elif output.is_graph_output() or not all(self._can_read(user, source) for user in output.consumers()):
            node.op_type = "Identity"
            node.attributes.clear()
            self.set_inputs(node, [source])
            return
        output.replace_all_uses_with(source)
        self.set_inputs(node, [])
        self._lost_a_use.add(output)

    def _can_take_name(self, source: ir.Value, output: ir.Value) -> bool:
        is_internal = source.producer() is not None and not source.is_graph_output()
        return is_internal and source.graph is output.graph and self._definitions[output.name] == 1

    def _take_name(self, source: ir.Value, output: ir.Value) -> None:
        assert output.graph is not None
        source.name, source.doc_string = output.name, output.doc_string
        source.metadata_props.update(output.metadata_props)
        if output.is_graph_output():
            source.type, source.shape = output.type, output.shape
            for slot in self._output_slots[output]:
                output.graph.outputs[slot] = source

    def finish(self) -> ir.passes.PassResult:
        """Remove what the edits orphaned. What was dead before is not this pass's business."""
        if self._modified:
            self._remove_orphaned_nodes()
            self._remove_orphaned_initializers()
        return ir.passes.PassResult(self._model, modified=self._modified)

    def _remove_orphaned_nodes(self) -> None:
        orphans: defaultdict[ir.Graph, list[ir.Node]] = defaultdict(list)
        for node in reversed(list(self._model.graph.all_nodes())):
            if not self._lost_a_use.isdisjoint(node.outputs) and all(map(_is_unused, node.outputs)):
                assert node.graph is not None
                for part in RecursiveGraphIterator(ir.GraphView([], [], nodes=[node])):  # with its subgraphs
                    self.set_inputs(part, [])
                orphans[node.graph].append(node)
        for graph, nodes in orphans.items():
            graph.remove(nodes)

    def _remove_orphaned_initializers(self) -> None:
        for graph in self._model.graphs():
            # A default for an input is not among the constants, so it stays: it is part of the interface.
            constants = (value for value in graph.initializers.values() if value in self._constants)
            orphans = {value for value in constants if value in self._lost_a_use and _is_unused(value)}
            if not orphans.isdisjoint(graph.inputs):  # IR 3
                graph.inputs[:] = [value for value in graph.inputs if value not in orphans]
            for value in orphans:
                assert value.name is not None
                del graph.initializers[value.name]


def _is_unused(value: ir.Value) -> bool:
    return not value.is_graph_output() and not value.uses()
