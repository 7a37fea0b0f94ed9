"""Ten rewrites. `wrong_NAME` lacks one precondition, which `right_NAME` has."""

from functools import partial

import onnx
from onnx.helper import get_attribute_value, make_node


class View:
    def __init__(self, model):
        graph = model.graph
        fed = {value.name for value in graph.input}
        self.opset = next(entry.version for entry in model.opset_import if entry.domain == "")
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name not in fed}
        self.makers = {name: node for node in graph.node if not node.domain for name in node.output}
        inferred = onnx.shape_inference.infer_shapes(model).graph
        self.types = {v.name: v.type.tensor_type for v in (*inferred.input, *inferred.value_info, *inferred.output)}

    def before(self, node, operator):
        maker = self.makers.get(node.input[0])
        return maker if maker is not None and maker.op_type == operator else None

    def rank(self, name):
        kind = self.types.get(name)
        return len(kind.shape.dim) if kind is not None and kind.HasField("shape") else None


def attribute(node, name, default=None):
    return next((get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def becomes(node, operator, *inputs, **attributes):
    return make_node(operator, inputs, node.output, **attributes)


def transpose(node, view, careful):
    """Two Transposes cancel, if the second undoes the first."""
    first = view.before(node, "Transpose")
    perms = [attribute(entry, "perm") for entry in (first, node)] if first else [None]
    if None not in perms and (not careful or [perms[0][axis] for axis in perms[1]] == sorted(perms[0])):
        return becomes(node, "Identity", first.input[0])


def mul(node, view, careful):
    """Multiplying by ones does nothing, if they do not broadcast."""
    ones = view.constants.get(node.input[1])
    if ones is not None and (ones == 1).all() and (not careful or ones.ndim == 0):
        return becomes(node, "Identity", node.input[0])


def pow_(node, view, careful):
    """A square is a product, if the exponent is exactly 2. The runtime squares an int64 by way of float64."""
    base = view.types.get(node.input[0])
    if careful and (base is None or base.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)):
        return None
    power = view.constants.get(node.input[1])
    if power is not None and power.ndim == 0 and (power == 2 if careful else round(float(power)) == 2):
        return becomes(node, "Mul", node.input[0], node.input[0])


def leaky_relu(node, view, careful):
    """LeakyRelu is Relu, if alpha is 0; an absent alpha is not."""
    if attribute(node, "alpha", 0.01 if careful else 0) == 0:
        return becomes(node, "Relu", node.input[0])


def cast(node, view, careful):
    """A cast of a cast needs only the second, if the first loses nothing."""
    first = view.before(node, "Cast")
    source = first and view.types.get(first.input[0])
    if source and (not careful or source.elem_type == attribute(first, "to")):
        return becomes(node, "Cast", first.input[0], to=attribute(node, "to"))


def log(node, view, careful):
    """Log of Softmax is LogSoftmax, on the same axis."""
    first = view.before(node, "Softmax")
    if first:
        axis = attribute(first, "axis")
        return becomes(node, "LogSoftmax", first.input[0], **({"axis": axis} if careful and axis is not None else {}))


def gemm(node, view, careful):
    """Gemm without a bias is MatMul, if alpha is 1."""
    plain = not any(node.input[2:]) and not attribute(node, "transA") and not attribute(node, "transB")
    if plain and (not careful or attribute(node, "alpha", 1) == 1):
        return becomes(node, "MatMul", *node.input[:2])


def max_pool(node, view, careful):
    """A window of one element does nothing, if the stride is 1."""
    trivial = (
        set(attribute(node, "kernel_shape")) == {1} and len(node.output) == 1 and not any(attribute(node, "pads", []))
    )
    if trivial and (not careful or set(attribute(node, "strides", [1])) == {1}):
        return becomes(node, "Identity", node.input[0])


def sub(node, view, careful):
    """Subtracting zero does nothing, if the zero is on the right."""
    for at in (1,) if careful else (1, 0):
        zero = view.constants.get(node.input[at])
        if zero is not None and zero.ndim == 0 and zero == 0:
            return becomes(node, "Identity", node.input[1 - at])


def flatten(node, view, careful):
    """Flattening a matrix does nothing, if the axis is 1."""
    if view.rank(node.input[0]) == 2 and (not careful or attribute(node, "axis", 1) in (1, -1)):
        return becomes(node, "Identity", node.input[0])


RULES = {
    "Transpose": transpose,
    "Mul": mul,
    "Pow": pow_,
    "LeakyRelu": leaky_relu,
    "Cast": cast,
    "Log": log,
    "Gemm": gemm,
    "MaxPool": max_pool,
    "Sub": sub,
    "Flatten": flatten,
}


def rewrite(operator, careful, model):
    view = View(model)
    for node in model.graph.node:
        if node.op_type == operator and not node.domain and (new := RULES[operator](node, view, careful)):
            node.CopyFrom(new)


for _operator in RULES:
    globals()[f"wrong_{_operator}"] = partial(rewrite, _operator, False)
    globals()[f"right_{_operator}"] = partial(rewrite, _operator, True)
