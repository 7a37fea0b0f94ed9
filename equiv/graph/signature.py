"""A model's inputs and outputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

from equiv.graph.model import Model
from equiv.graph.walk import all_graphs, all_nodes


@dataclass(frozen=True)
class Port:
    name: str
    elem_type: int
    # A dynamic dimension is a name; one that the model leaves unnamed is called like `x[0]`. None: unknown rank.
    shape: tuple[int | str, ...] | None
    wrappers: tuple[str, ...] = ()  # "sequence", "optional" or "map", outermost first
    has_default: bool = False
    string_keys: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self.elem_type or TensorProto.FLOAT))

    @property
    def type_name(self) -> str:
        name = TensorProto.DataType.Name(self.elem_type).lower()
        for wrapper in reversed(self.wrappers):
            name = f"{wrapper}({name})"
        return name

    @property
    def outline(self) -> object:
        """All but the names of its dimensions."""
        return replace(self, shape=self.shape and tuple(dim if isinstance(dim, int) else "?" for dim in self.shape))

    def __str__(self) -> str:
        if not (self.elem_type or self.wrappers):
            return "type not declared"
        return self.type_name + ("[...]" if self.shape is None else f"[{','.join(map(str, self.shape))}]")


def port(value: ValueInfoProto, has_default: bool = False, taken: Collection[str] = ()) -> Port:
    """No name that is made up for a dimension is among those `taken`."""
    tensor, wrappers = _unwrapped(value)
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else _dim_name(dim.dim_param, f"{value.name}[{axis}]", taken)
            for axis, dim in enumerate(tensor.shape.dim)
        )
    string_keys = value.type.map_type.key_type == TensorProto.STRING
    return Port(value.name, tensor.elem_type, shape, wrappers, has_default, string_keys)


def tensor_type(value: ValueInfoProto) -> TypeProto.Tensor:
    """Of the value, or of those that it holds."""
    return _unwrapped(value)[0]


def _unwrapped(value: ValueInfoProto) -> tuple[TypeProto.Tensor, tuple[str, ...]]:
    kind, wrappers = value.type, []
    while (case := kind.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        wrappers.append(str(case).removesuffix("_type"))
        kind = kind.map_type.value_type if case == "map_type" else getattr(kind, str(case)).elem_type
    return kind.tensor_type, tuple(wrappers)


def _dim_name(declared: str, made_up: str, taken: Collection[str]) -> str:
    if declared not in ("", "?", "None", "-1"):
        return declared
    while made_up in taken:
        made_up += "'"
    return made_up


def inputs(model: ModelProto) -> list[Port]:
    """What can be fed. Before IR 4 every initializer is listed as an input, yet is a constant."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    taken = {dim.dim_param for value in model.graph.input for dim in tensor_type(value).shape.dim}
    ports = [port(value, value.name in defaults, taken) for value in model.graph.input]
    return [entry for entry in ports if model.ir_version >= 4 or not entry.has_default]


def outputs(model: ModelProto) -> list[Port]:
    return [port(value) for value in model.graph.output]


def renamed(model: Model, names: Mapping[str, str]) -> Model:
    """A copy with these tensors renamed. A tensor that already bears a new name moves out of the way."""
    if not names:
        return model
    names = {new: f"{new}/displaced" for new in names.values()} | dict(names)
    model = model.copy()
    for graph in all_graphs(model.proto.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in graph.initializer:
            tensor.name = names.get(tensor.name, tensor.name)
    for node in all_nodes(model.proto.graph.node):
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
    return model
