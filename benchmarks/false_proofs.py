"""Looks for a false proof among random graphs, what optimizers make of them, and mutants of both.

python benchmarks/false_proofs.py SECONDS [FIRST_SEED]

Some graphs and mutants are boundary forms. The prover stands alone here; a share of its proofs is also audited, and
one that the audit withdraws counts as false.
Each false proof is printed, and saved under false-proofs/. Exits 1 if there is any.
"""

import logging
import os
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import onnx
from adversary import TOOLS, Adversary
from forked import Died, forked

GRAPHS_PER_PROCESS = 200  # an optimizer or the runtime may kill one, which then costs a single graph
HANG_SECONDS = 10


def hunt(seed, deadline):
    logging.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the optimizers' complaints
    adversary = Adversary(seed, TOOLS)
    for graph in range(GRAPHS_PER_PROCESS):
        try:
            for at, (original, optimized, why) in enumerate(adversary.false_proofs()):
                folder = Path("false-proofs", f"{seed}-{graph}-{at}")
                folder.mkdir(parents=True, exist_ok=True)
                onnx.save(original, folder / "original.onnx")
                onnx.save(optimized, folder / "optimized.onnx")
                print(folder, why[:300], flush=True)
                adversary.counts["false"] += 1
        except Exception as error:
            print(f"seed {seed}, graph {graph}: {error!r}"[:300], flush=True)
            adversary.counts["errors"] += 1
        yield adversary.counts
        if time.monotonic() > deadline:
            return


def main(seconds, first_seed=0):
    import onnxscript.optimizer  # noqa: F401 (once, and not in each process)
    import onnxsim  # noqa: F401
    import onnxslim  # noqa: F401

    total, deadline = Counter(), time.monotonic() + seconds
    for seed in count(first_seed):
        counts = Counter()
        try:
            for latest in forked(hunt(seed, deadline), HANG_SECONDS):
                counts = latest
        except Died:
            total["deaths"] += 1
        total += counts
        if time.monotonic() > deadline:
            break
    print(f"{total['pairs']:,} valid pairs in {seconds} s, {total['false']} false proofs; {total['audited']:,} audited")
    for kind in ("rewritten", "mutated"):
        print(
            f"{kind}: "
            + ", ".join(f"{total[kind, claim]:,} {claim or 'not proved'}" for claim in ("exact", "real", None))
        )
    print(f"{total['deaths']} processes died or hung; {total['errors']} graphs were dropped on an error")
    return int(total["false"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) if sys.argv[1:] else __doc__)
