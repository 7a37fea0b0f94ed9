"""Assertions for the tests of a pass.

A model is a path, a ModelProto or ONNX text. A pass is a function, an onnx-ir pass or a pass spec; the first two run
in the test's own process. Keywords are the command line's options, such as `examples=20` or `strict=True`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from equiv.config import Config
from equiv.diagnose.bug_report import graph_text
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.candidates import Candidate, Fingerprint, round_trip_of
from equiv.engine.compare import compare
from equiv.engine.events import Event, collect
from equiv.engine.model_check import check_subject
from equiv.engine.request import NameCheck, ProviderCache, one_source, pipelines_of, sources_of
from equiv.engine.subject import subject_of
from equiv.graph.corpus import CorpusModel, corpus
from equiv.graph.load import ModelSource, load, path_of
from equiv.graph.model import Model
from equiv.isolation.pool import warm_pool
from equiv.optimizers.spec import PassSpec
from equiv.options import test_run_options
from equiv.report.story import story
from equiv.runtime.providers import Runtime
from equiv.verdict import Report, Verdict

__all__ = [
    "CorpusModel",
    "assert_equivalent",
    "assert_pass_does_not_fire",
    "assert_pass_preserves",
    "assert_pass_preserves_corpus",
    "corpus",
]


def assert_equivalent(original: ModelSource | Callable[..., Any], optimized: ModelSource, **options: Any) -> Report:
    """Fails on a difference beyond rounding, and when the check could not have seen one.

    The original may be a function of NumPy arrays or a `torch.nn.Module`.
    """
    __tracebackhide__ = True
    config = _config(options)
    diagnoses: list[Diagnosis] = []
    report = collect(compare(warm_pool(), original, optimized, config, diagnoses), config.settings())
    if not report.ok:
        raise AssertionError(story(report, diagnoses))
    return report


def assert_pass_preserves(the_pass: PassSpec, model: ModelSource, **options: Any) -> Report:
    """Fails unless the pass fires on the model and the result is equivalent."""
    __tracebackhide__ = True
    return _assert_preserves(the_pass, [one_source(model)], options, "the pass did not fire, so nothing was checked")


def assert_pass_preserves_corpus(
    the_pass: PassSpec, models: Iterable[ModelSource] | None = None, **options: Any
) -> Report:
    """Fails if the pass breaks any corpus model, or any of `models`, or if it fires on none."""
    __tracebackhide__ = True
    sources = sources_of(list(corpus() if models is None else models))
    return _assert_preserves(the_pass, sources, options, f"the pass fired on none of the {len(sources)} models")


def assert_pass_does_not_fire(the_pass: PassSpec, model: ModelSource, **options: Any) -> None:
    """Fails unless the pass leaves the model alone, whether or not its rewrite would be right."""
    __tracebackhide__ = True
    pool, settings = warm_pool(), _config(options).settings()
    pipelines, runtime = pipelines_of(pool, the_pass, settings), Runtime(custom_ops=settings.custom_ops)
    with pool.folder() as folder, pool.worker() as worker:
        original = load(one_source(model), folder)
        for pipeline in pipelines:
            candidate, trip = (
                Candidate.of(worker, original, entry, runtime, settings.timeout) if entry else None
                for entry in (pipeline, round_trip_of(pipeline))
            )
            assert candidate
            optimized = candidate.applied.model
            if optimized is None:
                raise AssertionError(f"{candidate.applied.crash or candidate.applied.refusal}\n{graph_text(original)}")
            if candidate.fired((trip and trip.fingerprint) or Fingerprint(original)):
                graphs = f"{graph_text(original)}\n\nbecame\n\n{graph_text(optimized)}"
                raise AssertionError(f"{pipeline.label} did not leave the model alone:\n\n{graphs}")


def _assert_preserves(the_pass: PassSpec, sources: list[ModelSource], options: dict[str, Any], if_idle: str) -> Report:
    __tracebackhide__ = True
    report, diagnoses, graphs = _check(the_pass, sources, options)
    # Among many models, some cannot run on a provider and some tell nothing; only a single one must be decided.
    if report.exit_code == 1 or (len(sources) == 1 and not report.ok):
        raise AssertionError(story(report, diagnoses))
    if not any(result.verdict in (Verdict.EQUIVALENT, Verdict.DRIFT) for result in report.results):
        raise AssertionError(f"{if_idle}\n{story(report, diagnoses, graphs)}")
    return report


def _check(
    the_pass: PassSpec, sources: list[ModelSource], options: dict[str, Any]
) -> tuple[Report, list[Diagnosis], list[Model]]:
    list(map(path_of, sources))  # first, so that swapped arguments are named as such
    pool, settings = warm_pool(), _config(options).settings()
    pipelines, providers = pipelines_of(pool, the_pass, settings), ProviderCache(pool).of(settings)
    diagnoses: list[Diagnosis] = []
    events: list[Event] = []
    for source in sources:
        with pool.folder() as folder:
            subject = subject_of(pool, source, folder, settings, NameCheck())
            events += check_subject(pool, subject, pipelines, providers, diagnoses)
    return collect(events, settings), diagnoses, [subject.model] if len(sources) == 1 else []


def _config(options: dict[str, Any]) -> Config:
    """Assertions read no configuration file and, unless given `out`, write no reproducer."""
    return Config(flags={"out": None, **test_run_options, **options})
