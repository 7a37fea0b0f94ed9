"""Confirms each finding of `equiv fuzz --json REPORT` or `equiv prove` by its own script, and counts the causes.

python benchmarks/causes.py REPORT... [--sample N]

With --sample it also prints so many causes at random, to be read for duplicates.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
WITHOUT_EQUIV = "import runpy, sys; sys.modules['equiv'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"


def confirmed(folder):
    command = [sys.executable, "-c", WITHOUT_EQUIV, folder / "reproduce.py"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return "ran out of time" in json.loads((folder / "manifest.json").read_text())["message"]
    return done.returncode not in (0, 2) and b"ModuleNotFoundError" not in done.stderr


def outcome(result):
    if result["verdict"] in ("different", "crashed"):
        return "refuted"
    if result["verdict"] == "inconclusive":
        return "inconclusive"
    return "proved" if result["proof"] and result["forms"] else "tested"


def causes_in(report):
    """The findings of each cause whose script shows the fault."""
    results = json.loads(report.read_text())["results"]
    causes = defaultdict(list)
    for result in (result for result in results if result["cause"]):
        causes[result["cause"]].append(result)
    for cause, findings in list(causes.items()):
        if not any(entry["reproducer"] and confirmed(report.parent / entry["reproducer"]) for entry in findings):
            print(f"    not confirmed: {cause}")
            del causes[cause]
    passes = {result["pass"]: result for result in results}
    graphs = sum(result["graphs"] for result in passes.values())
    ordinary = sum(any(not entry["oddity"] for entry in findings) for findings in causes.values())
    fired = [result["fired"] for result in passes.values()]
    if None in passes:  # --cross-provider
        print(f"{report.name}: {sum(fired):,} of {graphs:,} graphs loaded")
    else:
        print(f"{report.name}: {sum(map(bool, fired))} of {len(passes)} fired, {graphs:,} graphs")
        print(f"    rules: {dict(Counter(map(outcome, passes.values())))}")
    print(f"    {sum(map(len, causes.values()))} findings, {len(causes)} causes, {ordinary} on an ordinary model")
    return causes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reports", type=Path, nargs="+")
    parser.add_argument("--sample", type=int, default=0)
    given = parser.parse_args()
    causes = {cause: findings for report in given.reports for cause, findings in causes_in(report).items()}
    for cause in sorted(random.Random(0).sample(sorted(causes), min(given.sample, len(causes)))):
        first = causes[cause][0]
        print(f"{cause}\n    {first['culprit']}: {first['message']}\n    {first['reproducer']}")


if __name__ == "__main__":
    main()
