"""Checks real models across runtimes, with the time of each check, and runs the script of each finding.

python benchmarks/runtimes.py PROVIDER,... MODEL...
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from causes import confirmed


def checked(model, provider):
    with tempfile.TemporaryDirectory() as folder:
        report, start = Path(folder, "report.json"), time.monotonic()
        flags = ["--cross-provider", "--providers", provider, "--out", folder, "--json", report]
        subprocess.run([sys.executable, "-m", "equiv", "check", model, *flags], capture_output=True)
        seconds = time.monotonic() - start
        (result,) = json.loads(report.read_text())["results"]
        script = f", confirmed: {confirmed(Path(result['reproducer']))}" if result["reproducer"] else ""
    verdict = " ".join(filter(None, [result["verdict"], result["kind"], result["fault"]]))
    return f"{seconds:.0f} s, {result['examples']} inputs, {verdict}{script}\n    {result['message'][:200]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("providers")
    parser.add_argument("models", type=Path, nargs="+")
    given = parser.parse_args()
    for model in given.models:
        for provider in given.providers.split(","):
            print(f"{model.name} on {provider}: {checked(model, provider)}", flush=True)


if __name__ == "__main__":
    main()
