"""A project's own passes, and the models of its tests."""

import numpy as np
import onnx

HEADER = '<ir_version: 10, opset_import: ["" : 18]>'


def parsed(text):
    return onnx.parser.parse_model(HEADER + text)


def relu(name="g"):
    return parsed(f"{name} (float[4] x) => (float[4] y) {{ r = Relu(x)  y = Neg(r) }}")


def twice():
    return parsed("g (float[4] x) => (float[4] y) { t = Neg(x)  u = Neg(t)  y = Abs(u) }")


def padded_pool():
    """onnxoptimizer's fuse_pad_into_pool forgets that the padding holds zeros."""
    return parsed(
        "g (float[1,1,3] x) => (float[1,1,3] y) <int64[6] pads = {0,0,1,0,0,1}>"
        "{ p = Pad(x, pads)  y = MaxPool<kernel_shape = [3]>(p) }"
    )


def with_fresh_weights():
    model = parsed("g (float[2,80] x) => (float[2,80] y) { m = MatMul(x, w)  y = Relu(m) }")
    weights = np.random.default_rng().standard_normal((80, 80), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def drop_relu(model):
    for node in model.graph.node:
        if node.op_type == "Relu":
            node.op_type = "Identity"


def there_and_back(model):
    """Right as a whole, though its first step is wrong."""
    drop_relu(model)
    model.graph.node[0].op_type = "Relu"


def drop_relu_and_raise(model):
    drop_relu(model)
    raise ValueError("half done")


def drop_relu_in_a_file(source, target):
    model = onnx.load(source)
    drop_relu(model)
    onnx.save(model, target, save_as_external_data=True, location="weights.data", size_threshold=0)


def drop_relu_to_bytes(model):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    drop_relu(copy)
    return {"model": copy.SerializeToString()}


def drop_relu_into(model, target):
    target.CopyFrom(model)
    drop_relu(target)


class Tool:
    @staticmethod
    def run(model):
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        drop_relu(copy)
        return copy, "done"
