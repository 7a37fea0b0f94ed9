"""Writes the script that shows a fault on a guest runtime, or after earlier inputs. It needs only that runtime."""

import base64
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from equiv.diagnose.inline_model import MOST_INLINE
from equiv.diagnose.jury import outputs_of
from equiv.diagnose.literals import TooLong, feeds_literal, stored_feeds
from equiv.diagnose.rendering import render
from equiv.diagnose.script import Check
from equiv.diagnose.stored_inputs import write_inputs
from equiv.diagnose.trials import Case
from equiv.errors import brief
from equiv.graph.model import Model
from equiv.graph.save import save
from equiv.isolation.steps import step
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.optimizers.snippet import WIDTH
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.hosted import Hosted, setup_of
from equiv.runtime.providers import ORT_GUEST, Runtime
from equiv.runtime.randomness import seeded
from equiv.tolerance import Feeds
from equiv.verdict import Kind, Verdict

_ROLES = ("original", "optimized")
_SECONDS = 60  # for a script, which has to import its runtime


@dataclass(frozen=True)
class RuntimeScripts:
    beside_files: str
    inline: str | None  # None where the case is too large, or the runtime is a file of the user's
    printed: str | None  # if the script was seen to fail


def needs_one(case: Case, check: Check) -> bool:
    """Otherwise the runtime has no part in the failure, or the script for equiv's own ONNX Runtime shows it."""
    result = case.outcome.result
    is_the_runtimes = result.verdict is not Verdict.CRASHED and result.kind is not Kind.INTERFACE
    return is_the_runtimes and not check.uses_checker and bool(check.runtime.provider.guest or case.earlier)


def write_scripts(
    caller: Caller, case: Case, check: Check, layouts: Sequence[Any], folder: Path, timeout: float
) -> RuntimeScripts:
    """Also writes what the script reads besides the stored pair. `layouts` are of the input, and of earlier ones."""
    runtime, timeout = check.runtime, min(timeout, _SECONDS)
    models = _given_models(caller, case, check, timeout)
    files = {role: f"{role}.onnx" for role in _ROLES if role == "optimized" or not check.is_cross_provider}
    for role in files:
        if models[role].digest() != getattr(case, role).digest():
            files[role] = f"{role}-as-run.onnx"
            save(models[role], folder / files[role])
    expected = _expected(caller, case, check, timeout)
    stored = {
        "models": {role: f"str(here / {file!r})" for role, file in files.items()},
        "feeds": stored_feeds(layouts[0] or {}),
        "earlier": [stored_feeds(layout) for layout in layouts[1:]],
        "expected": None if expected is None else stored_feeds(write_inputs(folder / "expected.npz", expected)),
    }
    beside_files = _text(case, check, is_inline=False, **stored)
    inline = _inline(case, check, {role: models[role] for role in files}, expected)
    guest = runtime.provider.guest or ORT_GUEST
    try:
        printed = caller.call(_rehearsed, inline or beside_files, guest.python, folder, timeout=timeout)
    except WorkerFailed:
        printed = None
    return RuntimeScripts(beside_files, inline, printed)


def _given_models(caller: Caller, case: Case, check: Check, timeout: float) -> dict[str, Model]:
    assert case.optimized
    random = seeded(case.original, case.optimized)
    models = dict(zip(_ROLES, (random.original, random.optimized), strict=True))
    if check.runtime.provider.guest and case.feeds is not None:
        for role in _ROLES[check.is_cross_provider :]:
            try:
                models[role] = caller.call(_as_given, models[role], check.runtime, case.feeds, timeout=timeout)
            except WorkerFailed:
                continue
    return models


def _as_given(model: Model, runtime: Runtime, feeds: Feeds) -> Model:
    try:
        with step("load the reduced model"):
            return Hosted(model, runtime).given_model(feeds)
    except RuntimeFailure:
        return model


def _expected(caller: Caller, case: Case, check: Check, timeout: float) -> Feeds | None:
    """The CPU's outputs, where the script has to compare with those."""
    if not check.is_cross_provider or check.subject not in ("values", "types"):
        return None
    try:
        return caller.call(outputs_of, case.original, check.runtime.on_cpu, case.feeds, timeout=timeout)
    except WorkerFailed:
        return None


def _inline(case: Case, check: Check, models: Mapping[str, Model], expected: Feeds | None) -> str | None:
    guest = check.runtime.provider.guest
    if (guest and guest.setup) or any(model.size() > MOST_INLINE for model in models.values()):
        return None
    try:
        text = _text(
            case,
            check,
            is_inline=True,
            models={role: _encoded(model) for role, model in models.items()},
            feeds=feeds_literal(case.feeds or {}),
            earlier=list(map(feeds_literal, case.earlier)),
            expected=None if expected is None else feeds_literal(expected),
        )
    except TooLong:
        return None
    return text if len(text) <= 2 * MOST_INLINE else None


def _encoded(model: Model) -> str:
    lines = textwrap.wrap(base64.b64encode(model.whole().SerializeToString()).decode(), WIDTH)
    return 'as_a_file("""\n{}\n""")'.format("\n".join(lines))


def _text(case: Case, check: Check, **parts: Any) -> str:
    provider = check.runtime.provider
    guest = provider.guest or ORT_GUEST
    source = guest.path.read_text(encoding="utf-8").partition("\n")[2]
    values = {
        "check": check,
        "provider": provider,
        "guest": guest,
        "loader": re.sub(r"  # type: ignore\[.*?\]", "", source).strip(),
        "setup": setup_of(replace(check.runtime, provider=replace(provider, guest=guest))),
        "names": [value.name for value in case.original.proto.graph.output],
        "runs": case.feeds is not None and check.subject != "validity",
    }
    return render("runtime.py.jinja", values | parts)


def _rehearsed(code: str, python: str | None, folder: Path) -> str | None:
    """What it prints, if it fails. Of a traceback, which has the paths of this machine, only the last line."""
    with TemporaryDirectory() as scratch, step("run the report's script"):
        file = Path(scratch, "script.py")
        file.write_text(code.replace("Path(__file__).parent", f"Path({str(folder.absolute())!a})"), encoding="utf-8")
        command = [python, "-E", str(file)] if python else [sys.executable, str(file)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode in (0, 2):
        return None
    if done.returncode < 0:
        return f"(the process dies of signal {-done.returncode})"
    if done.stdout.rstrip().endswith("DIFFERENT"):
        return done.stdout.strip()
    error = re.split(r'\n  File ".*\n(?:    .*\n)*', done.stderr)[-1]
    return brief(re.sub(r"(?<![\w.])/[\w./+-]+/", "", error), 600)
