"""The reproducer of a pair whose original is Python code: the guilty operators as data, and a script."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from equiv.decide import Finding, decide, findings_in, worst_of
from equiv.diagnose.stand_ins import rearranged, stand_in
from equiv.diagnose.stored_inputs import restore_inputs, write_inputs
from equiv.graph.holdings import descriptions_of, is_plain, weights_of, without_descriptions
from equiv.graph.model import Model
from equiv.graph.signature import inputs
from equiv.inputs.domain import Domain
from equiv.inputs.samples import read_npz
from equiv.isolation.worker import Caller
from equiv.ledger import Ledger
from equiv.ops.demands import Values
from equiv.runtime.backend import RuntimeFailure
from equiv.search.guarded import guarded_recheck
from equiv.search.task import Task, Witness
from equiv.source.program import Program, Step
from equiv.source.stub import port_like, stub
from equiv.tolerance import Feeds
from equiv.verdict import Origin, Result

_FACTORS = (1, 1, 4, 16)  # of the operands' magnitude, one for each try


@dataclass(frozen=True)
class SourceCase:
    """The second side is `other` if there is one, and the model is then a stub."""

    program: Program
    model: Model
    other: Program | None
    feeds: Feeds
    result: Result
    private: tuple[str, ...] = ()

    def task(self, like: Task) -> Task:
        ports = tuple(inputs(self.model.proto))
        domain = Domain(ports, {}, {port.name: Values() for port in ports}, samples=(self.feeds,))
        settings = replace(like.settings, outputs=tuple(self.program.outputs), out=None)
        return replace(
            like,
            original=self.model,
            optimized=self.model,
            settings=settings,
            domain=domain,
            function=self.program,
            other_function=self.other,
            use_checker=False,
        )


def source_case(caller: Caller, task: Task, ledger: Ledger) -> SourceCase | None:
    """The guilty region if there is one, and otherwise the whole export with the results that the source gave."""
    failing = [finding for finding in findings_in(ledger, task.settings) if finding.fails(task.settings.strict)]
    worst, result = worst_of(failing), decide(ledger, task.settings).result
    regions = [finding for finding in failing if finding.observation.part and finding.rank[0] == worst.rank[0]]
    for finding in (*regions[:1], worst):
        if (case := _case_of(caller, task, finding, result)) and (found := _confirmed(caller, task, case)):
            return _disguised(caller, task, found)
    return None


def _case_of(caller: Caller, task: Task, finding: Finding, result: Result) -> SourceCase | None:
    feeds = finding.observation.feeds
    if feeds is None:
        return None
    if finding.observation.part:
        program, other = finding.observation.part
    else:
        program, other = caller.call(_results, task, feeds, timeout=task.settings.timeout)
    if program is None or isinstance(other, Model):
        return program and SourceCase(program, other, None, feeds, result)
    model = stub(
        [port_like(*entry) for entry in feeds.items()],
        {n: np.zeros(1, np.float32) for n in program.outputs},
        task.original.folder,
    )
    return other and SourceCase(program, model, other, feeds, result)


def _results(task: Task, feeds: Feeds) -> tuple[Program | None, Program | Model | None]:
    def stored(function: Any) -> Program | None:
        try:
            values = function(feeds)
        except RuntimeFailure:
            return None
        return Program((), values, {}, {name: (name, None) for name in task.settings.outputs or values})

    return stored(task.function), stored(task.other_function) if task.other_function else task.optimized


def _confirmed(caller: Caller, task: Task, case: SourceCase) -> SourceCase | None:
    own = case.task(task)
    result = decide(guarded_recheck(caller, own, Witness(case.feeds, Origin.SAMPLE)), own.settings).result
    return replace(case, result=result) if result.fails(task.settings.strict) else None


def _disguised(caller: Caller, task: Task, case: SourceCase) -> SourceCase:
    """Results that were only stored cannot be computed again, so nothing that they follow from can be replaced."""
    programs = [case.program, *filter(None, [case.other])]
    is_inner = any(name not in {port.name for port in task.domain.ports} for name in case.feeds)
    has_weights = weights_of(case.model) or any(
        p.steps and not all(map(is_plain, p.constants.values())) for p in programs
    )
    is_derived = bool(task.domain.samples) or is_inner or (not all(p.steps for p in programs) and bool(case.other))
    # `.item()` may have taken one from a weight.
    numbers = [
        own
        for p in programs
        for step in p.steps
        for own in (*step.args, *step.kwargs.values())
        if isinstance(own, float)
    ]
    holds = {
        "some numbers among the arguments": any(not is_plain(np.array(own, np.float32)) for own in numbers),
        "the weights": has_weights,
        "the inputs": is_derived,
        "the metadata": task.settings.keep_data and any(descriptions_of(case.model.proto)),
    }
    case = replace(case, private=tuple(what for what, is_held in holds.items() if is_held))
    if task.settings.keep_data:
        return case
    case = replace(case, model=without_descriptions(case.model))
    variants = _variants(case) if case.private and all(program.steps for program in programs) else ()
    return next(filter(None, (_confirmed(caller, task, variant) for variant in variants)), case)


def _variants(case: SourceCase) -> Iterator[SourceCase]:
    """The least private first."""
    rng = np.random.default_rng(0)
    for base in filter(None, (_with_other_weights(case, rng), case)):
        for factor in _FACTORS:
            feeds = {name: stand_in(value, rng, factor) for name, value in case.feeds.items()}
            yield replace(base, feeds=feeds, private=tuple(what for what in base.private if what != "the inputs"))
        yield from [base] * (base is not case)


def _with_other_weights(case: SourceCase, rng: np.random.Generator) -> SourceCase | None:
    """Both sides have the same numbers, in some order."""
    model = case.model.copy()
    weights = weights_of(model)
    ours, theirs = (
        {name: value for name, value in (program.constants.items() if program else ()) if not is_plain(value)}
        for program in (case.program, case.other)
    )
    others = [*theirs.values(), *(weight.read() for weight in weights)]
    if not (ours and others) or (found := rearranged(list(ours.values()), others, rng)) is None or found[1]:
        return None
    values = iter(found[0])
    program = replace(case.program, constants={**case.program.constants, **{name: next(values) for name in ours}})
    other = case.other and replace(
        case.other, constants={**case.other.constants, **{name: next(values) for name in theirs}}
    )
    for weight in weights:
        weight.write(next(values))
    return replace(
        case,
        program=program,
        model=model,
        other=other,
        private=tuple(what for what in case.private if what != "the weights"),
    )


def write_program(program: Program, folder: Path, role: str) -> dict[str, Any]:
    """Returns the layout of its constants."""
    steps = [{**step._asdict(), "line": step.line and asdict(step.line)} for step in program.steps]
    layout = write_inputs(folder / f"{role}.npz", dict(program.constants))
    document = {"steps": steps, "constants": layout, "inputs": program.inputs, "outputs": program.outputs}
    (folder / f"{role}.json").write_text(json.dumps(document), encoding="utf-8")
    return layout


def read_program(folder: Path, role: str, max_bytes: float) -> Program | None:
    if not (file := folder / f"{role}.json").is_file():
        return None
    if file.stat().st_size > max_bytes:
        raise ValueError(f"{file.name} is too large")
    document = json.loads(file.read_bytes())
    return Program(
        [
            Step(str(step["operator"]), list(step["args"]), dict(step["kwargs"]), list(step["results"]))
            for step in document["steps"]
        ],
        restore_inputs(document["constants"], read_npz(folder / f"{role}.npz", max_bytes)),
        *(
            {name: (str(own), shape if shape is None else tuple(shape)) for name, (own, shape) in document[key].items()}
            for key in ("inputs", "outputs")
        ),  # type: ignore[arg-type]
    )
