"""Ways to damage a model, and a plain run to confirm that the damage shows."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import AttributeProto, numpy_helper

from equiv.graph.walk import all_graphs, all_nodes
from equiv.oracle.gaps import leaves


def plain_run(model, feeds):
    """The outputs; None if the model is invalid, or does not run."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.intra_op_num_threads = 1
    try:
        onnx.checker.check_model(model)
        session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return leaves({str(at): value for at, value in enumerate(session.run(None, feeds))})
    except Exception:
        return None


def plainly_differ(a, b):
    """By far more than any rounding, where the first is finite."""

    def differ(x, y):
        if x.shape != y.shape or x.dtype != y.dtype:
            return True
        if x.dtype.kind != "f":
            return not np.array_equal(x, y)
        finite = np.isfinite(x)
        return not np.allclose(x[finite], y[finite], rtol=0.02, atol=0.02 * np.abs(x[finite]).max(initial=1e-3))

    return b is not None and (a.keys() != b.keys() or any(differ(a[name], b[name]) for name in a))


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_an_attribute_altered(model):
    def attributes(proto):
        return [entry for node in all_nodes(proto.graph.node) for entry in node.attribute]

    for at in range(len(attributes(model))):
        for step in (1, -1):
            entry = attributes(damaged := copied(model))[at]
            if entry.type == AttributeProto.INT:
                entry.i += step
            elif entry.type == AttributeProto.FLOAT:
                entry.f = entry.f * 2**step + step / 4
            elif entry.ints:
                entry.ints[-1] += step
            elif entry.floats:
                entry.floats[-1] += step
            elif entry.strings:
                entry.strings[-1] += b"x"
            else:
                continue
            yield damaged


def with_an_element_altered(model, rng):
    def tensors(proto):
        held = [entry.t for node in all_nodes(proto.graph.node) for entry in node.attribute if entry.HasField("t")]
        return [*held, *(tensor for graph in all_graphs(proto.graph) for tensor in graph.initializer)]

    for at in range(len(tensors(model))):
        tensor = tensors(damaged := copied(model))[at]
        array = numpy_helper.to_array(tensor).copy()
        if array.size and array.dtype.kind in "iuf":
            array.reshape(-1)[rng.randrange(array.size) :][:1] += 1
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
            yield damaged


def with_an_edge_moved(model, rng):
    known = [value.name for value in model.graph.input]
    for at, node in enumerate(model.graph.node):
        if node.input and known:
            damaged = copied(model)
            damaged.graph.node[at].input[rng.randrange(len(node.input))] = rng.choice(known)
            yield damaged
        known += node.output


def with_another_opset(model):
    for version in (9, 11, 12, 13, 18):
        damaged = copied(model)
        for entry in damaged.opset_import:
            entry.version = entry.version if entry.domain else version
        yield damaged
