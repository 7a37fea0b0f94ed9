"""A graph that has a module's ports and computes nothing of it, for a pair in which neither side is a graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto, helper

from equiv.graph.model import Model
from equiv.graph.signature import Port
from equiv.tolerance import Array

_NAME = "equiv/stub"


def stub(inputs: Sequence[Port], outputs: Mapping[str, Array], folder: Path) -> Model:
    """Each output follows from every input, so that it counts as one that has to respond."""
    nodes = [helper.make_node("Constant", [], ["equiv/0"], value_float=0.0)]
    for at, port in enumerate(inputs):
        nodes += [
            helper.make_node("Cast", [port.name], [f"equiv/cast {at}"], to=TensorProto.FLOAT),
            helper.make_node("ReduceSum", [f"equiv/cast {at}"], [f"equiv/sum {at}"], keepdims=0),
            helper.make_node("Add", [f"equiv/{at}", f"equiv/sum {at}"], [f"equiv/{at + 1}"]),
        ]
    types = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in outputs.items()}
    nodes += [helper.make_node("Cast", [f"equiv/{len(inputs)}"], [name], to=dtype) for name, dtype in types.items()]
    graph = helper.make_graph(
        nodes,
        _NAME,
        [helper.make_tensor_value_info(port.name, port.elem_type, port.shape) for port in inputs],
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()],
    )
    return Model(ModelProto(ir_version=10, graph=graph, opset_import=[helper.make_opsetid("", 21)]), folder)


def is_a_stub(model: Model) -> bool:
    return model.proto.graph.name == _NAME


def port_like(name: str, value: Array, shape: Sequence[int | str] | None = None) -> Port:
    return Port(name, helper.np_dtype_to_tensor_dtype(value.dtype), tuple(value.shape if shape is None else shape))
