"""Runs the sessions that the README and the guides show, and holds their output against the page.

A page's blocks run in order in one folder. A `python`, `toml` or `text` block whose first line is `# NAME.EXT` is
written to that file. In a `console` block, each `$` line runs, and the lines under it are its whole output. There,
`...` stands for any text in a line, or alone for any lines.
"""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

PAGES = [
    pytest.param("README.md", marks=pytest.mark.slow),
    pytest.param("docs/shipping-a-model.md", marks=pytest.mark.slow),
    pytest.param("docs/quantized-models.md", marks=pytest.mark.slow),
    pytest.param("docs/guarding-a-pass.md", marks=pytest.mark.slow),
    pytest.param("docs/pytorch.md", marks=pytest.mark.torch),
]
DECIMAL = r"-?\d+\.\d+(?:e[-+]\d+)?"
# Other processors round otherwise, and a reproducer's name ends in a hash of the model.
LOOSE, HASH = 0.02, r"-[0-9a-f]{8}\b"


def matches(shown, printed):
    shown, printed = (re.sub(HASH, "-hash", line.rstrip()) for line in (shown, printed))
    parts = re.split(rf"(\.\.\.|{DECIMAL})", shown)
    wild = {at: ".*" if part == "..." else f"({DECIMAL})" for at, part in enumerate(parts) if at % 2}
    found = re.fullmatch("".join(wild.get(at, re.escape(part)) for at, part in enumerate(parts)), printed)
    numbers = [float(part) for part in parts[1::2] if part != "..."]
    return bool(found) and all(
        math.isclose(a, float(b), rel_tol=LOOSE) for a, b in zip(numbers, found.groups(), strict=True)
    )


def all_match(shown, printed):
    if not shown:
        return not printed
    if shown[0].strip() == "...":
        return any(all_match(shown[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
    return bool(printed) and matches(shown[0], printed[0]) and all_match(shown[1:], printed[1:])


def run_session(text):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {"PATH": path}
    status = 0
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        script = f"(exit {status}); {command}"  # for `echo $?`
        done = subprocess.run(
            ["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
        )
        status, printed = (
            done.returncode,
            [line for line in done.stdout.splitlines() if not re.match(r"\[\d+ s\] ", line)],
        )
        assert all_match(shown.strip("\n").splitlines(), "\n".join(printed).strip("\n").splitlines()), (
            f"$ {command}\n{done.stdout}"
        )


@pytest.mark.parametrize("page", PAGES)
def test_a_page_shows_what_its_commands_print(page):
    blocks = re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert any(kind == "console" for kind, _ in blocks)
    for kind, text in blocks:
        if kind == "console":
            run_session(text)
        elif kind in ("python", "toml", "text") and (named := re.match(r"# (\w+\.\w+)\n", text)):
            Path(named[1]).write_text(text)


def test_a_line_that_differs_does_not_match():
    assert all_match(["a 1.0 ... z", "...", "end"], ["a 1.001 b z", "more", "end"])
    assert not any(
        all_match(["a 1.0", "end"], lines) for lines in (["a 1.1", "end"], ["a 1.0"], ["a 1.0", "end", "more"])
    )


def test_each_link_of_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
