"""Fold an inference BatchNormalization into the weights of the Conv before it.

    t = Conv(x, w, b)                                   ->      y = Conv(x, w * k, (b - mean) * k + bias)
    y = BatchNormalization(t, scale, bias, mean, var)           where k = scale / sqrt(var + epsilon)

It refuses when:
- the BatchNormalization is training, or has parameters for each element instead of each channel;
- something else reads the Conv, or the Conv is outside the BatchNormalization's graph;
- a weight or parameter is not a constant;
- the weights have half precision, where rounding them again costs a thousandth of the result;
- a folded number is not finite.

The folded weights are new constants, so other users of the old ones are not affected.
"""

import numpy as np
import onnx_ir as ir

from equiv.tolerance import Array

from ._editor import Editor, operand


class FoldBatchNormIntoConv(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor = Editor(model)
        for conv, norm, data in editor.pairs("Conv", "BatchNormalization"):
            between = conv.outputs[0]
            if conv.graph is not norm.graph or not _is_inference(norm, editor.opset):
                continue
            if between.is_graph_output() or len(between.uses()) > 1:
                continue
            folded = _folded(editor, conv, norm)
            if folded is None:
                continue
            weight = editor.add_constant(conv, f"{norm.outputs[0].name}_weight", folded[0])
            bias = editor.add_constant(conv, f"{norm.outputs[0].name}_bias", folded[1])
            editor.set_inputs(conv, [data, weight, bias])
            # `between` now holds the normalized values, so it must not keep a name that says otherwise.
            editor.bypass(norm, between, rename=True)
        return editor.finish()


def _is_inference(norm: ir.Node, opset: int) -> bool:
    # Training shows in is_test before opset 7, in further outputs up to 13, and in training_mode from 14.
    if opset < 7 and not norm.attributes.get_int("is_test", 0):
        return False
    return len(norm.outputs) == 1 and not norm.attributes.get_int("training_mode", 0)


def _folded(editor: Editor, conv: ir.Node, norm: ir.Node) -> tuple[Array, Array] | None:
    """The new weight and bias, or None if there are none that are safe."""
    weight = editor.constant(operand(conv, 1))
    if weight is None or weight.dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
        return None
    if not norm.attributes.get_int("spatial", 1):
        return None

    channels = weight.shape.numpy()[:1]
    vectors = []
    for value in (operand(conv, 2), *norm.inputs[1:]):
        tensor = ir.tensor(np.zeros(channels)) if value is None else editor.constant(value)
        if tensor is None or tensor.shape.numpy() != channels:
            return None
        vectors.append(tensor.numpy().astype(np.float64))
    conv_bias, scale, bias, mean, variance = vectors

    dtype = weight.dtype.numpy()
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        # Output channels are the weight's first axis, whatever the group count.
        new_weight = (weight.numpy() * factor.reshape(-1, *[1] * (len(weight.shape) - 1))).astype(dtype)
        new_bias = ((conv_bias - mean) * factor + bias).astype(dtype)
    if not (np.isfinite(new_weight).all() and np.isfinite(new_bias).all()):
        return None
    return new_weight, new_bias
