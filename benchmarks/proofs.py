"""What the prover shows of real optimizers' runs, and how its time grows.

python benchmarks/proofs.py MODEL...     each model under six optimizers, with the audit
python benchmarks/proofs.py              graphs of 1,000 to 10,000 nodes
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
import onnx
from adversary import audited

from equiv.diff.changes import Diff
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.load import load, parse_text
from equiv.graph.model import Model
from equiv.optimizers.apply import apply_here
from equiv.optimizers.family import Stage
from equiv.prover.prover import prove
from equiv.runtime.providers import Runtime
from equiv.settings import Settings

STAGES = [
    *(Stage(family, "default") for family in ("onnxoptimizer", "onnxslim", "onnxsim", "onnxscript")),
    *(Stage("ort", level) for level in ("basic", "extended")),
]
# Ten nodes, with a fusion, a fold and two exact rewrites.
LAYER = (
    "m# = MatMul(x#, w#)  b# = Add(m#, c#)  d# = Div(b#, three)  t# = Transpose(d#)  e# = Exp(t#)  "
    "u# = Transpose(e#)  r# = Relu(u#)  s# = Shape(r#)  p# = Reshape(r#, s#)  x+ = Sin(p#)"
)
REWRITTEN = "b# = Gemm(x#, w#, c#)  d# = Mul(b#, third)  p# = Exp(d#)  x+ = Sin(p#)"


def timed(original, optimized):
    """The time includes finding the changes, and no audit."""
    start = time.perf_counter()
    proof = prove(Diff(Graph(transparent(original)), Graph(transparent(optimized))), Settings())
    return proof, time.perf_counter() - start


def real_models(paths):
    outcomes = []
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            original = load(path, Path(folder))
            for stage in STAGES:
                applied = apply_here([stage], original, Runtime())
                if applied.model is None:
                    print(f"{Path(path).stem:18}{stage!s:24}{applied.crash or applied.refusal}")
                    continue
                start = time.perf_counter()
                proof = audited(original, applied.model)
                outcomes.append((bool(proof.claim), seconds := time.perf_counter() - start))
                print(
                    f"{Path(path).stem:18}{stage!s:24}{proof.claim or '-':6}{seconds:5.1f} s  {proof.obstacle or ''}",
                    flush=True,
                )
    proved, seconds = zip(*outcomes, strict=True)
    print(f"{sum(proved)} of {len(proved)} proved; median {np.median(seconds):.1f} s, longest {max(seconds):.1f} s")


def layers(template, count):
    body = "  ".join(template.replace("#", str(at)).replace("+", str(at + 1)) for at in range(count))
    proto = parse_text(
        f"g (float[N,8] x0) => (float[N,8] x{count}) <float three = {{3}}, float third = {{0.33333334}}> {{ {body} }}"
    )
    rng = np.random.default_rng(0)
    for at in range(count):
        for name, shape in (("w", (8, 8)), ("c", (8,))):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, np.float32), f"{name}{at}"))
    return Model(proto, Path())


def scaling():
    for nodes in (1000, 2000, 5000, 10_000):
        pair = layers(LAYER, nodes // 10), layers(REWRITTEN, nodes // 10)
        proof, seconds = min((timed(*pair) for _ in range(3)), key=lambda run: run[1])
        print(
            f"{nodes:6,} nodes: {proof.claim}, {len(proof.changes):,} changes, {proof.steps:,} steps, {seconds:.2f} s"
        )


if __name__ == "__main__":
    real_models(sys.argv[1:]) if sys.argv[1:] else scaling()
