"""Pairs of which a form and its rewrite are a special case, so that one proof serves many forms."""

from collections.abc import Callable, Iterator

from onnx import ModelProto, helper

from equiv.fuzz.forms.form import RuleForm
from equiv.graph.hashes import tensor_digest

_Naming = Callable[[str, int, int], int | str]  # a dimension, from its input's name, its axis and its size


def generalizations(form: RuleForm, original: ModelProto, optimized: ModelProto) -> Iterator[tuple[bytes, bytes]]:
    """Serialized, the most general first. Constant operands become inputs, and sizes become symbols."""
    if form.is_a_probe or _ports(original) != _ports(optimized):
        return
    before, after = ({t.name: tensor_digest(t) for t in model.graph.initializer} for model in (original, optimized))
    lifted = [name for name in form.operands if name in before and after.get(name, before[name]) == before[name]]
    made = {name for node in optimized.graph.node for name in node.output}
    names = [*(value.name for value in original.graph.input), *(name for name in lifted if name not in made)]
    namings: list[_Naming] = [lambda name, axis, size: f"{name}_{axis}"]
    if form.has_one_name_for_a_size:
        namings.append(lambda name, axis, size: f"N{size}" if size != 1 else size)
    for naming in namings:
        old, new = (_opened(model, form, names, naming) for model in (original, optimized))
        yield old.SerializeToString(), new.SerializeToString()


def _ports(model: ModelProto) -> list[list[object]]:
    return [[(value.name, value.type) for value in side] for side in (model.graph.input, model.graph.output)]


def _opened(model: ModelProto, form: RuleForm, inputs: list[str], naming: _Naming) -> ModelProto:
    opened = ModelProto()
    opened.CopyFrom(model)
    graph = opened.graph
    constants = [tensor for tensor in model.graph.initializer if tensor.name not in inputs]
    del graph.input[:], graph.initializer[:], graph.value_info[:]
    graph.initializer.extend(constants)
    for name in inputs:
        dtype, shape = form.facts[name][:2]
        dims = [naming(name, axis, size) for axis, size in enumerate(shape)]
        graph.input.append(helper.make_tensor_value_info(name, dtype, dims))
    for dim in (dim for value in graph.output for dim in value.type.tensor_type.shape.dim):
        dim.Clear()
    return opened
