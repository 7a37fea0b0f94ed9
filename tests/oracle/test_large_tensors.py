"""On large tensors the noisy copy is built from quicker operators, and must make the same noise."""

import numpy as np
import pytest
from support import compared, model

MASKED = """g (float[64,64,64] x) => (float[64,64,64] y) <float k = {%s}> {
  s = Mul(x, k)  t = Add(s, mask)  y = Softmax(t) }"""
DECAY = """<ir_version: 10, opset_import: ["" : %d]>
g (float[4700,64] x, float[64] start) => (float[64] y) <int64 turns = {400}, int64 zero = {0}, float k = {%s}> {
  y = Loop(turns, , start) <body = b (int64 i, bool c, float[64] s) => (bool d, float[64] t) {
    d = Identity(c)  row = Gather(x, zero)  m = Mul(s, k)  t = Add(m, row) }> }"""
SCANNED = """<ir_version: 10, opset_import: ["" : %d]>
g (float[400,1] x, float[64] start) => (float[64] y) <float k = {%s}, float tiny = {1e-6}> {
  y = Scan(start, x) <num_scan_inputs = 1, body = b (float[64] s, float[1] row) => (float[64] t) {
    r = Mul(row, tiny)  m = Mul(s, k)  t = Add(m, r) }> }"""


def test_a_mask_of_infinities_hides_no_fault_off_the_cpu():
    mask = np.where(np.arange(64) < 60, 0, -np.inf).astype(np.float32)
    pair = (model(MASKED % k, mask=mask) for k in (0.125, 0.1375))
    assert compared(*pair, providers="reference", examples=12).verdict == "different"


@pytest.mark.parametrize(
    ("text", "opset"), [(DECAY, 21), (DECAY, 22), (SCANNED, 22)], ids=["generator", "Loop", "Scan"]
)
def test_the_turns_of_a_loop_get_noise_of_their_own(text, opset):
    result = compared(text % (opset, 0.9999), text % (opset, 0.999902), examples=10)
    assert (result.verdict, result.message) == ("different", "the results differ by more than rounding can explain")


def test_rounding_near_the_largest_float_is_no_drift():
    text = "g (float[512,600] x) => (float[512,600] y) <float a = {0.3}, float b = {0.7}> { e = Exp(x)  %s }"
    folded = model(text % "y = Mul(e, ab)", ab=np.float32(0.3) * np.float32(0.7))
    result = compared(text % "t = Mul(e, a)  y = Mul(t, b)", folded, ranges={"x": (80, 88)}, examples=10)
    assert result.verdict == "equivalent"
