"""Times each pair made from ONNX's backend node tests, and lists those that fall short."""

import os
import runpy
import sys
import time
from pathlib import Path

import equiv

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))

checks = runpy.run_path(str(TESTS / "node_cases.py"))["checks"]()
seconds, short = {}, 0
for check in checks:
    start = time.monotonic()
    result = equiv.compare(check.original, check.optimized, providers="cpu", out=None, diagnose_time=0).results[0]
    seconds[check.name] = time.monotonic() - start
    if check.falls_short(result):
        short += 1
        print(f"{check.name}: {result.label}: {result.message}", flush=True)
operators = {check.original.graph.node[-1].op_type for check in checks}
slowest = ", ".join(f"{name} {seconds[name]:.1f} s" for name in sorted(seconds, key=seconds.get)[:-6:-1])
print(f"{short} of {len(checks)} checks of {len(operators)} operators fall short; the slowest: {slowest}")
