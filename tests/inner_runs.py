"""Runs pytest on a small suite, in a process of its own."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

SAMPLE = Path(__file__).parent / "suite/sample"
WATCHES = [
    f"--equiv-watch=project:{name}"
    for name in (
        "drop_relu",
        "there_and_back",
        "drop_relu_and_raise",
        "drop_relu_in_a_file",
        "drop_relu_into",
        "drop_relu_to_bytes",
        "Tool.run",
    )
]


@dataclass
class Run:
    folder: Path
    exit_code: int
    output: str
    failures: dict[str, str]  # the text of each, by the test's name


def with_the_sample(folder):
    shutil.copy(SAMPLE / "project.py", folder)
    shutil.copy(SAMPLE / "cases.py", folder / "test_cases.py")
    return folder


def with_a_module(text, folder=Path(), name="test_own.py"):
    shutil.copy(SAMPLE / "project.py", folder)
    (folder / name).write_text(text)
    return folder.absolute()


def inner_run(folder, *flags):
    junit = folder / "junit.xml"
    junit.unlink(missing_ok=True)
    # Hypothesis's plugin imports its library at the end of a run, which would double the time of a short one.
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", f"--junitxml={junit}", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert "Traceback" not in done.stderr, done.stderr
    assert "INTERNALERROR" not in done.stdout, done.stdout
    failures = {}
    for case in ElementTree.parse(junit).iter("testcase") if junit.exists() else ():
        for problem in (*case.iter("failure"), *case.iter("error")):
            failures[case.get("name")] = problem.text
    return Run(folder, done.returncode, done.stdout + done.stderr, failures)
