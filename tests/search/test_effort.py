import re

import pytest
from support import ROOT

from equiv.effort import planned
from equiv.settings import Settings
from equiv.verdict import Claim

MODES = re.compile(r"\.(shortcuts|samples_only|is_hunt|light|costly|heavy|hasty|thrifty|spares_regions)\b")
# They check what the user typed, or hand it to the plan.
MAY_READ_THEM = {"effort.py", "settings.py", "config.py", "search/task.py"}
MAY_READ_THEM |= {"engine/fuzz.py", "engine/prove.py", "engine/ignored.py", "inputs/samples.py", "report/inspection.py"}


def plan(work=1e6, ports=1, samples=0, **settings):
    return planned(Settings(**settings), work, ports=ports, samples=samples, has_state=False, is_hunt=False)


def test_no_mode_is_read_outside_the_plan():
    package = ROOT / "equiv"
    readers = {path.relative_to(package).as_posix() for path in package.rglob("*.py") if MODES.search(path.read_text())}
    assert "effort.py" in readers
    assert readers <= MAY_READ_THEM


@pytest.mark.parametrize("claim", [None, Claim.REAL, Claim.EXACT])
def test_a_dearer_model_never_gets_more_inputs(claim):
    counts = [plan(work).inputs_by_proof[claim] for work in (1e6, 1e8, 5e9, 5e10)]
    assert counts == sorted(counts, reverse=True)
    assert counts[0] > counts[-1] >= 2


def test_without_shortcuts_noise_is_measured_on_every_gap():
    noise = plan(5e10, shortcuts=False).noise
    assert (noise.record_factor, noise.precedents, noise.straggler_row) == (0, float("inf"), float("inf"))


def test_on_samples_alone_nothing_is_made_up():
    effort = plan(samples=3, samples_only=True, examples=50)
    assert (effort.inputs, effort.generated_inputs, effort.free_work, effort.replayed_inputs) == (3, 0, 0, 0)


def test_a_model_without_inputs_runs_once():
    assert plan(ports=0, examples=50).inputs == 1
