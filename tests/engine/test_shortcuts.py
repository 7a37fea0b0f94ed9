import numpy as np
import onnx
from support import model, normal

import equiv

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
