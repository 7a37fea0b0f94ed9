"""Runtimes of a user's, with ONNX's backend API. All but the first have a fault."""

import os
import signal
import time

import numpy as np
import onnxruntime as ort


class Sound:
    def __init__(self, model, **options):
        settings = ort.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.session = ort.InferenceSession(model.SerializeToString(), settings)
        self.operators, self.options, self.seen = {node.op_type for node in model.graph.node}, options, []

    @classmethod
    def prepare(cls, model, **options):
        return cls(model, **options)

    def run(self, inputs):
        outputs = self.session.run(
            None, {port.name: x for port, x in zip(self.session.get_inputs(), inputs, strict=True)}
        )
        outputs = self.spoil(inputs, outputs) or outputs
        self.seen += inputs
        return outputs

    def spoil(self, inputs, outputs):
        return None


class SmallBatches(Sound):
    def spoil(self, inputs, outputs):
        if inputs[0].shape[1:] == (4,) and len(inputs[0]) > 4:
            raise ValueError("batches above 4 are not supported")


class Segfaults(Sound):
    def spoil(self, inputs, outputs):
        if "Softsign" in self.operators:
            os.kill(os.getpid(), signal.SIGSEGV)


class SegfaultsOnLoading(Sound):
    @classmethod
    def prepare(cls, model):
        if any(node.op_type == "Softsign" for node in model.graph.node):
            os.kill(os.getpid(), signal.SIGSEGV)
        return cls(model)


class Hangs(Sound):
    def spoil(self, inputs, outputs):
        if "Softsign" in self.operators:
            time.sleep(600)


class LacksAnOperator(Sound):
    def spoil(self, inputs, outputs):
        if "Softsign" in self.operators:
            raise NotImplementedError


class WrongFusion(Sound):
    def spoil(self, inputs, outputs):
        return [outputs[0] * np.float32(1.01)] if {"Abs", "Softsign"} <= self.operators else None


class RemembersAnEmptyInput(Sound):
    def spoil(self, inputs, outputs):
        return [outputs[0] + 1] if "Softsign" in self.operators and any(not x.size for x in self.seen) else None


class WrongOnRequest(Sound):
    def spoil(self, inputs, outputs):
        return [-outputs[0]] if self.options.get("mode") == "fast" and "Softsign" in self.operators else None


class WrongAtFirst(Sound):
    def spoil(self, inputs, outputs):
        return [outputs[0] * 0] if "Softsign" in self.operators and not self.seen else None


class WrongScale(Sound):
    def spoil(self, inputs, outputs):
        return [outputs[0] * np.float32(1.02)] if "MatMul" in self.operators else None


class CompilesTilesWrongly(Sound):
    @classmethod
    def prepare(cls, model):
        if any(dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
            raise ValueError("it needs fixed shapes")
        return cls(model)

    def spoil(self, inputs, outputs):
        return [outputs[0] * 0] if "Softsign" in self.operators and inputs[0].shape[-1] % 8 == 0 else None


class Saturates(Sound):
    """It is right, since ONNX leaves an overflow of integers open."""

    def spoil(self, inputs, outputs):
        if self.operators == {"Mul"} and inputs[0].dtype == np.int8:
            return [(inputs[0].astype(int) * inputs[1]).clip(-128, 127).astype(np.int8)]
        return None


class SaturatesEarly(Saturates):
    def spoil(self, inputs, outputs):
        return [own.clip(-100, 100) for own in super().spoil(inputs, outputs) or ()]
