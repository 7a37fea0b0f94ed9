"""Runs labelled pairs on one provider, and asks of each fault that passes whether the provider shows it at all.

python benchmarks/providers.py PAIRS PROVIDER [--provider-option NAME.KEY=VALUE] [--only GLOB] [--seed N]

Each folder of PAIRS has original.onnx, optimized.onnx, a case.json whose `expect` is `equivalent`, `different` or
`different-if-strict`, and perhaps a witness.npz. Exit 1 if a correct pair fails or a fault that shows is missed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import numpy as np

import equiv
from equiv.decide import findings_in, worst_of
from equiv.engine.request import providers_of
from equiv.engine.subject import subject_of
from equiv.graph.load import load
from equiv.isolation.pool import warm_pool
from equiv.options import with_options
from equiv.oracle.gaps import distance, leaves, structural_difference
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import CPU, Runtime
from equiv.runtime.session import Session
from equiv.search.guarded import guarded_search
from equiv.search.search import any_input
from equiv.settings import Settings
from equiv.verdict import Kind

ROLES = ("original", "optimized")


def witness(folder, scratch, strict):
    """The stored one, or else the one that the CPU finds."""
    if (folder / "witness.npz").exists():
        with np.load(folder / "witness.npz") as arrays:
            return {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in arrays.items()}
    subject = subject_of(warm_pool(), folder / "original.onnx", scratch, Settings(strict=strict))
    with warm_pool().worker() as worker:
        ledger = guarded_search(worker, subject.task(load(folder / "optimized.onnx", scratch), Runtime(CPU)))
    found = worst_of(findings_in(ledger, subject.settings))
    if found.kind is Kind.INVALID:  # the CPU does not load it, whatever the input
        return any_input(subject.model, Runtime(CPU), subject.domain)
    return None if found.observation.part else found.observation.feeds


def difference(folder, scratch, provider, feeds):
    """Whether the two models differ in the runtime alone, with no oracle, and how."""
    outputs, failures = [], {}
    for role in ROLES:
        try:
            session = Session(load(folder / f"{role}.onnx", scratch), Runtime(provider), role)
            outputs.append(leaves(session.run(feeds)))
        except RuntimeFailure as failure:
            failures[role] = str(failure)
    if failures:
        which = "both fail" if len(failures) > 1 else f"only the {next(iter(failures))} fails"
        return "original" not in failures, f"{which}: {next(iter(failures.values()))}"
    a, b = outputs
    if structural := structural_difference(a, b):
        return True, structural[1]
    if gap := max(float(distance(a[name], b[name]).max(initial=0)) for name in a):
        return True, f"gap {gap:.3g}"
    signs = any(x.dtype.kind == "f" and (np.signbit(x) != np.signbit(b[name]))[x == 0].any() for name, x in a.items())
    return signs, "a zero's sign differs" if signs else "the outputs are identical"


def outcome(folder, provider, options):
    """A heading to count under, and what to say of it."""
    expect = json.loads((folder / "case.json").read_text())["expect"]
    strict = expect == "different-if-strict"
    with tempfile.TemporaryDirectory() as scratch:
        report = equiv.compare(*(folder / f"{role}.onnx" for role in ROLES), strict=strict, **options)
        (result,) = report.results
        if report.exit_code == 3:
            return f"{'correct' if expect == 'equivalent' else 'faulty'}, {result.verdict}", result.message
        if expect == "equivalent":
            return ("FALSE ALARM", result.message) if report.exit_code else ("correct, cleared", None)
        if report.exit_code:
            return "faulty, caught", None
        if (feeds := witness(folder, Path(scratch), strict)) is None:
            return "MISSED", "there is no witness to run"
        with warm_pool().worker() as worker:  # a provider may hang a process that forks after using it
            shows, how = worker.call(difference, folder, Path(scratch), provider, feeds, timeout=120)
    return "MISSED" if shows else "faulty, not on this provider", f"{result.label}, and on the witness {how}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("provider")
    parser.add_argument("--provider-option", action="append", default=[])
    parser.add_argument("--only", action="append", help="a pattern of folder names, or `correct`")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    options = {"providers": given.provider, "provider_options": given.provider_option, "seed": given.seed}
    options |= {"out": None, "diagnose_time": 0}  # only the verdict counts
    (provider,) = providers_of(warm_pool(), with_options(Settings(), options))
    counts, start = Counter(), time.monotonic()
    for folder in sorted(file.parent for file in given.pairs.glob("*/optimized.onnx")):
        is_correct = json.loads((folder / "case.json").read_text())["expect"] == "equivalent"
        if any(is_correct if only == "correct" else folder.match(only) for only in given.only or ["*"]):
            heading, remark = outcome(folder, provider, options)
            counts[heading] += 1
            if remark is not None:
                print(f"{folder.name}: {heading}: {remark}", flush=True)
    print("; ".join(f"{count} {heading}" for heading, count in sorted(counts.items())))
    print(f"{counts.total()} pairs in {time.monotonic() - start:.0f} s")
    return int(bool(counts["MISSED"] or counts["FALSE ALARM"] or not counts))


if __name__ == "__main__":
    from providers import main as importable  # a worker finds `difference` by the name of its module

    sys.exit(importable())
