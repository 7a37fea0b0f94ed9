import numpy as np
import onnx
from support import drop_relu, model, normal

import equiv
from equiv.engine.triage import Triage

# Large enough for the shortcuts. Only reading the weights shows that `ones` does nothing and that two are alike.
TEXT = """g (float[N,768] x) => (float[N,1,M] y) <int64[1] axis = {1}, int64[6] pads = {0, 0, 1, 0, 0, 1}> {
  a = MatMul(x, w)  b = Mul(a, ones)  c = MatMul(b, twin)  i = Identity(c)  u = Unsqueeze(i, axis)
  p = Pad(u, pads)  y = MaxPool<kernel_shape = [2]>(p) }"""


def test_the_shortcuts_give_the_verdicts_of_the_plain_path():
    weight = normal(768, 768)
    proto = model(
        TEXT.replace("N,768", "8,768").replace("N,1", "8,1"), w=weight, twin=weight, ones=np.ones((8, 768), np.float32)
    )

    proto = onnx.shape_inference.infer_shapes(proto)

    def verdicts(shortcuts):
        report = equiv.check(
            proto, "onnxoptimizer:all", providers="cpu", examples=12, shortcuts=shortcuts, out=None, diagnose_time=0
        )
        return {result.pass_.partition(":")[2]: result.label for result in report.results}

    quick = verdicts(True)
    assert quick == verdicts(False)
    assert quick["fuse_pad_into_pool"] == "different (values)"
    assert quick["eliminate_duplicate_initializer"] == quick["eliminate_nop_with_unit"] == "equivalent"
    assert quick["fuse_qkv"] == "unchanged"


def test_a_search_begun_on_a_wrong_guess_decides_nothing(monkeypatch):
    proto = model(
        "g (float[2,768] x) => (float[2,768] y) { i = Identity(x)  m = MatMul(i, w)  y = Relu(m) }", w=normal(768, 768)
    )
    # As if eliminate_identity had misread a tag, and so broken the sketch, but not the whole model.
    restored = Triage._restored

    def misread(self, sketch):
        found = restored(self, sketch)
        if "Identity" not in [node.op_type for node in found.proto.graph.node]:
            drop_relu(found.proto)
        return found

    monkeypatch.setattr(Triage, "_restored", misread)
    passes = "eliminate_identity,eliminate_nop_pad,eliminate_nop_cast,eliminate_deadend"
    report = equiv.check(proto, passes, providers="cpu", examples=12, jobs=2, out=None, diagnose_time=0)
    assert [result.verdict for result in report.results] == ["equivalent", "unchanged", "unchanged", "unchanged"]
