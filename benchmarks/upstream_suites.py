"""Runs other projects' own tests without `--equiv` and with it, and gives the verdicts and the time that it adds.

    python benchmarks/upstream_suites.py onnxscript/onnxscript/rewriter,onnxscript/onnxscript/optimizer \
        optimizer/onnxoptimizer/test

Each argument is one suite: paths, separated by commas. Nothing is written into them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

# One xdist worker, so that a tool's crash costs one test, and the times are those of one process.
_PYTEST = [sys.executable, "-m", "pytest", "-q", "-n1", "--color=no", "--tb=short", "-rN", "-p", "no:cacheprovider"]


def run(paths, folder, name, *flags):
    """The seconds that the suite took, the tests that failed, and what pytest printed."""
    junit = folder / f"{name}.xml"
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode")}
    start = time.perf_counter()
    command = [*_PYTEST, f"--junitxml={junit}", *flags, *paths]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    (folder / f"{name}.txt").write_text(done.stdout + done.stderr)
    if done.returncode not in (0, 1):
        sys.exit(f"pytest exited with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    cases = list(ElementTree.parse(junit).iter("testcase"))
    failed = [case for case in cases if case.find("failure") is not None or case.find("error") is not None]
    return seconds, len(cases), {(case.get("classname"), case.get("name")) for case in failed}, done.stdout


def measure(suite, folder):
    paths = [str(Path(path).absolute()) for path in suite.split(",")]
    folder.mkdir(parents=True, exist_ok=True)
    run(paths, folder, "warm-up", "--collect-only")  # or the first timed run would compile every module
    plain, tests, failed_anyway, _ = run(paths, folder, "plain")
    checked, _, failed, printed = run(paths, folder, "equiv", "--equiv", "--equiv-json=report.json")
    section = printed.rpartition("= equiv =")[2].splitlines()[1:-1]
    counts = next(line for line in section if " distinct pair" in line)
    pairs = int(counts.split()[0].replace(",", ""))
    unchanged = sum(int(part.split()[0].replace(",", "")) for part in _parts(counts) if part.endswith("unchanged"))
    results = json.loads((folder / "report.json").read_text())["results"]
    print(f"\n{suite}")
    print(f"{tests:,} tests; {len(failed_anyway)} fail without --equiv, and {len(failed - failed_anyway)} more with it")
    print(*(line for line in section if not line.startswith(("different", " "))), sep="\n")
    for result in results:
        if result["verdict"] == "different":
            print(f"  {result['test']}: {result['kind']}: {result['message'][:120]}")
    print(f"{plain:.0f} s without --equiv and {checked:.0f} s with it")
    return checked - plain, pairs, pairs - unchanged


def _parts(counts):
    return counts.partition(": ")[2].partition(";")[0].split(", ")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the output, reports and reproducers")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        figures = [measure(suite, folder / str(number)) for number, suite in enumerate(arguments.suites, 1)]
    seconds, pairs, changed = map(sum, zip(*figures, strict=True))
    print(f"\n--equiv added {seconds:.0f} s: {seconds / pairs:.2f} s for each of {pairs:,} pairs,", end=" ")
    print(f"or {seconds / max(changed, 1):.2f} s for each of the {changed:,} that are not unchanged")


if __name__ == "__main__":
    main()
