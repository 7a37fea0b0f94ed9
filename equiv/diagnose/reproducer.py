"""Writes and reads the folder that holds one failure. docs/reproducers.md gives the format."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from equiv.advice import AS_FLAGS
from equiv.diagnose.bug_report import markdown, runtime_markdown, source_report
from equiv.diagnose.diagnosis import Diagnosis
from equiv.diagnose.fault import fault_of
from equiv.diagnose.runtime_script import needs_one, write_scripts
from equiv.diagnose.script import Check, check_for, exact_snippet, is_applied, script_beside_files
from equiv.diagnose.showing import showing
from equiv.diagnose.source_reproducer import SourceCase, read_program, write_program
from equiv.diagnose.stored_inputs import restore_inputs, write_earlier_inputs, write_inputs
from equiv.errors import EquivError, brief
from equiv.files import real
from equiv.graph.hashes import digest
from equiv.graph.index import Graph
from equiv.graph.load import load
from equiv.graph.model import Model
from equiv.graph.save import save
from equiv.inputs.samples import DAMAGE, read_npz
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.optimizers.family import Stage
from equiv.optimizers.snippet import Snippet
from equiv.scratch import draft_in, locked
from equiv.search.task import Task
from equiv.source.program import Program
from equiv.text import versions
from equiv.tolerance import Feeds
from equiv.verdict import Origin, Result, SourceLine, Verdict

# A reproducer is of the first format that can hold it.
_WITH_PROGRAMS = 2  # a side may be PyTorch's operators
FORMAT_VERSION = 3  # the fault shows only after earlier inputs
MANIFEST = "manifest.json"
_OWN_FILES = re.compile(
    r"manifest\.json|(inputs|earlier|expected)\.npz|report\.md|reproduce\.py"
    r"|(original|optimized)(-as-run)?\.(json|npz|onnx(\.\w{8}\.data)?)"
)
_MAX_MANIFEST_BYTES = 16e6  # a thousand times the usual
_MAX_PASSES_NAMED = 2  # in a folder's name, which has to stay short
# Those that decide the verdict. No others are read back, since they could name a library to load.
_OPTIONS = ("atol", "rtol", "outputs", "cross_provider", "lossy")


@dataclass(frozen=True)
class Reproducer:
    original: Model
    optimized: Model | None
    feeds: Feeds | None
    earlier: tuple[Feeds, ...]
    stages: tuple[Stage, ...]
    verdict: Verdict
    origin: Origin | None
    culprit: str | None
    fault: str | None
    provider: str
    options: dict[str, Any]
    use_checker: bool
    locally: bool
    programs: tuple[Program | None, Program | None]  # which stand for the two sides, where they are given
    source: SourceLine | None
    private: bool | None  # None where the release that wrote it did not say


def write_reproducer(caller: Caller, out: Path, model_name: str, task: Task, diagnosis: Diagnosis) -> Path:
    result, provider = diagnosis.case.outcome.result, task.runtime.provider.name
    partner = None if diagnosis.case.pipeline else task.optimized.digest()
    identity = digest(
        task.original.digest(), partner, diagnosis.culprit, result.label, provider, fault_of(diagnosis.case)
    )[:8]
    passes = [name.rpartition(":")[2] for name in (diagnosis.culprit or "").split("+")]
    blamed = (
        "-".join(passes) if len(passes) <= _MAX_PASSES_NAMED or not diagnosis.case.pipeline else f"{len(passes)}-passes"
    )
    folder = out / "-".join(filter(None, [_slug(Path(model_name).stem), _slug(blamed), _short(provider), identity]))
    return _written(folder, lambda draft: _fill(caller, draft, model_name, task, diagnosis))


def write_source_reproducer(out: Path, result: Result, task: Task, case: SourceCase) -> Path:
    identity = digest(task.optimized.digest(), result.fault, result.source, result.label, result.provider)[:8]
    folder = out / "-".join(filter(None, [_slug(Path(result.model).stem), _short(result.provider), identity]))
    return _written(folder, lambda draft: _fill_for_a_source(draft, result, task, case))


def _written(folder: Path, fill: Callable[[Path], None]) -> Path:
    out = folder.parent
    try:
        out.mkdir(parents=True, exist_ok=True)
        with draft_in(out, is_folder=True) as draft:
            fill(draft)
            _put_in_place(draft, folder)
    except (OSError, EquivError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rpartition(": ")[2]
        raise EquivError(f"cannot write the reproducer {folder}: {cause}") from None
    return folder


def _put_in_place(draft: Path, folder: Path) -> None:
    """The user may keep files of their own there. Without its manifest, a folder that is half replaced is refused."""
    with locked(real(folder.parent)):  # another worker may have the same finding
        if not folder.exists():
            draft.rename(folder)
            return
        _remove_own_files(folder)
        for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):
            file.replace(folder / file.name)


def remove_reproducer(folder: Path) -> None:
    with contextlib.suppress(OSError):
        _remove_own_files(folder)
        folder.rmdir()


def _remove_own_files(folder: Path) -> None:
    for file in sorted(folder.iterdir(), key=lambda file: file.name != MANIFEST):
        if _OWN_FILES.fullmatch(file.name):
            file.unlink()


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:48].strip("-")


def _short(provider: str) -> str:
    """Without the path of an interpreter, or of the user's file."""
    return _slug(provider.partition("@")[0] if ".py:" not in provider else provider.rpartition(":")[2])


def _fill(caller: Caller, folder: Path, model_name: str, task: Task, diagnosis: Diagnosis) -> None:
    case, settings = diagnosis.case, task.settings
    save(case.original, folder / "original.onnx")
    if case.optimized:
        save(case.optimized, folder / "optimized.onnx")
    layout = write_inputs(folder / "inputs.npz", case.feeds or {})
    earlier = write_earlier_inputs(folder / "earlier.npz", case.earlier) if case.earlier else []
    result = _recorded(case.outcome.result)
    stages = case.pipeline.stages if case.pipeline else ()
    outputs = [name for name in settings.outputs if name in Graph(case.original).outputs]
    manifest = {
        "format": FORMAT_VERSION if earlier else 1,
        "model": model_name if settings.keep_data else Path(model_name).name,
        "private": list(diagnosis.private),
        "stages": [{"family": stage.family, "name": stage.name, "off": sorted(stage.off)} for stage in stages],
        "culprit": diagnosis.culprit,
        "fault": fault_of(case),
        "provider": task.runtime.provider.name,
        **result,
        "first_tensor": diagnosis.first_tensor,
        "inputs": None if case.feeds is None else layout,
        "earlier": earlier,
        "split": diagnosis.split,
        "options": {name: getattr(settings, name) for name in _OPTIONS} | {"outputs": outputs or None},
        "use_checker": task.use_checker,
        "locally": diagnosis.locally,
        "scatter": case.outcome.finding.scatter,
        "seed": settings.seed,
        "versions": versions(),
    }
    check = check_for(case, task)
    if needs_one(case, check):
        scripts = write_scripts(caller, case, check, [layout, *earlier], folder, settings.timeout)
        code, text = scripts.beside_files, runtime_markdown(manifest, case, task.runtime.provider, scripts)
    else:
        check = replace(check, runtime=check.runtime.for_probes)
        code = script_beside_files(check, layout, _exact_pass(caller, stages, check, settings.timeout)).text()
        text = markdown(manifest, case, showing(caller, task, case, diagnosis.culprit, check, layout, folder))
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    (folder / "reproduce.py").write_text(code, encoding="utf-8")
    (folder / "report.md").write_text(text, encoding="utf-8")


def _recorded(result: Result) -> dict[str, Any]:
    fields = result.to_dict() | {"message": AS_FLAGS(result.message)}
    return {key: fields[key] for key in ("verdict", "kind", "origin", "message", "mismatch", "measurement")}


def _fill_for_a_source(folder: Path, whole: Result, task: Task, case: SourceCase) -> None:
    save(case.model, folder / "optimized.onnx")
    programs = {"original": case.program, "optimized": case.other}
    layouts = {role: write_program(program, folder, role) for role, program in programs.items() if program}
    result = _recorded(case.result)
    manifest = {
        "format": _WITH_PROGRAMS,
        "model": Path(whole.model).name,
        "private": list(case.private),
        "stages": [],
        **{key: whole.to_dict()[key] for key in ("culprit", "fault", "source", "provider")},
        **result,
        "inputs": write_inputs(folder / "inputs.npz", case.feeds),
        "options": {name: getattr(task.settings, name) for name in _OPTIONS} | {"outputs": list(case.program.outputs)},
        "use_checker": False,
        "locally": False,
        "scatter": [],
        "seed": task.settings.seed,
        "versions": versions(),
    }
    code, text = source_report(manifest, programs, layouts, case.model, case.feeds)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    (folder / "reproduce.py").write_text(code, encoding="utf-8")
    (folder / "report.md").write_text(text, encoding="utf-8")


def _exact_pass(caller: Caller, stages: Sequence[Stage], check: Check, timeout: float) -> Snippet | None:
    if not is_applied(stages, check):
        return None
    try:
        return caller.call(exact_snippet, stages, check.runtime, timeout=timeout)
    except (WorkerFailed, EquivError):
        return None


def read_reproducer(folder: Path, scratch: Path, max_bytes: float) -> Reproducer:
    file = folder / MANIFEST
    if not file.is_file():
        if inner := sorted(folder.glob(f"*/{MANIFEST}")):
            raise EquivError(f"{folder} holds reproducers; name one, such as {inner[0].parent}")
        cause = f"it has no {MANIFEST}, so it is no reproducer" if folder.exists() else "no such folder"
        raise EquivError(f"{folder}: {cause}")
    try:
        if file.stat().st_size > _MAX_MANIFEST_BYTES:
            raise ValueError(f"{MANIFEST} is over {_MAX_MANIFEST_BYTES / 1e6:g} MB")
        manifest = json.loads(file.read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise EquivError(
                f"{folder}: format {manifest['format']} is newer than this equiv reads ({FORMAT_VERSION}); upgrade"
            )
        verdict, arrays = Verdict(manifest["verdict"]), read_npz(folder / "inputs.npz", max_bytes)
        first, second = (
            read_program(folder, role, max_bytes) if manifest["format"] > 1 else None
            for role in ("original", "optimized")
        )
        layouts = manifest.get("earlier") or ()
        stored = read_npz(folder / "earlier.npz", max_bytes) if layouts else {}
        return Reproducer(
            earlier=tuple(restore_inputs(layout, stored) for layout in layouts),
            programs=(first, second),
            private=bool(manifest["private"]) if "private" in manifest else None,
            source=SourceLine(**manifest["source"]) if manifest.get("source") else None,
            original=load(folder / ("optimized.onnx" if first else "original.onnx"), scratch),
            optimized=None
            if verdict is Verdict.CRASHED
            else load(folder / "optimized.onnx", scratch, may_be_hollow=manifest["kind"] in ("invalid", "interface")),
            feeds=None if manifest["inputs"] is None else restore_inputs(manifest["inputs"], arrays),
            stages=tuple(
                Stage(str(stage["family"]), str(stage["name"]), frozenset(map(str, stage.get("off", ()))))
                for stage in manifest["stages"]
            ),
            verdict=verdict,
            origin=Origin(manifest["origin"]) if manifest.get("origin") else None,
            culprit=manifest["culprit"] and str(manifest["culprit"]),
            fault=manifest.get("fault") and str(manifest["fault"]),
            provider=str(manifest["provider"]),
            options={key: {"lossy": False, **manifest["options"]}[key] for key in _OPTIONS},
            use_checker=bool(manifest["use_checker"]),
            locally=bool(manifest["locally"]),
        )
    except (*DAMAGE, KeyError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else brief(error)
        raise EquivError(f"{folder}: the reproducer is damaged: {cause}") from None
