"""Assertions for the tests of a pass.

A model is a path, a ModelProto or ONNX text. A pass is a function, an onnx-ir pass or a pass spec; the first two run
in the test's own process. Keywords are the command line's options, such as `examples=20` or `strict=True`.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import hypothesis

from equiv.advice import AS_KEYWORDS
from equiv.config import Config
from equiv.diagnose.bug_report import graph_text
from equiv.engine.candidates import Candidate, Fingerprint, round_trip_of
from equiv.engine.check import check
from equiv.engine.compare import compare
from equiv.engine.events import collect
from equiv.engine.export import collect_export
from equiv.engine.prove import prove
from equiv.engine.request import one_source, pipelines_of, sources_of
from equiv.errors import EquivError
from equiv.graph.corpus import CorpusModel, corpus
from equiv.graph.load import ModelSource, load
from equiv.isolation.pool import warm_pool
from equiv.optimizers.spec import PassSpec
from equiv.options import test_run_options
from equiv.report.assertion import failure_message
from equiv.report.findings import CLEARED
from equiv.report.wording import for_python, keywords_in_errors
from equiv.runtime.providers import Runtime
from equiv.verdict import Report, Verdict

__all__ = [
    "CorpusModel",
    "assert_equivalent",
    "assert_export_preserves",
    "assert_pass_does_not_fire",
    "assert_pass_preserves",
    "assert_pass_preserves_corpus",
    "assert_rule_holds",
    "corpus",
]


def assert_equivalent(
    original: ModelSource | Callable[..., Any], optimized: ModelSource | Callable[..., Any], **options: Any
) -> Report:
    """Fails on a difference beyond rounding, and when the check could not have seen one.

    It takes whatever `equiv.compare` does.
    """
    __tracebackhide__ = True
    with keywords_in_errors():
        config = _config(options)
        report, _, diagnosis = collect(compare(warm_pool(), config, original, optimized), config.settings())
    report = for_python(report, stacklevel=2)
    if not report.ok:
        raise AssertionError(failure_message(report, diagnosis))
    return report


def assert_export_preserves(
    module: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None, **options: Any
) -> Report:
    """Fails if `torch.onnx.export`, given the options that are not equiv's, changes what the module computes."""
    __tracebackhide__ = True
    with keywords_in_errors():
        report, _, diagnosis = collect_export(module, args, kwargs, options, _config)
    report = for_python(report, stacklevel=2)
    if not report.ok:
        raise AssertionError(failure_message(report, diagnosis))
    return report


def assert_pass_preserves(the_pass: PassSpec, model: ModelSource, **options: Any) -> Report:
    """Fails unless the pass fires on the model and the result is equivalent or, under `lossy`, approximate.

    Under `@given`, a model on which the pass does not fire rejects the draw.
    """
    __tracebackhide__ = True
    sources = sources_of([one_source(model)])
    return _assert_preserves(the_pass, sources, options, "the pass did not fire, so nothing was checked")


def assert_pass_preserves_corpus(
    the_pass: PassSpec, models: Iterable[ModelSource] | None = None, **options: Any
) -> Report:
    """Fails if the pass breaks any corpus model, or any of `models`, or if it fires on none."""
    __tracebackhide__ = True
    sources = sources_of(list(corpus() if models is None else models))
    return _assert_preserves(the_pass, sources, options, f"the pass fired on none of the {len(sources)} models")


def assert_rule_holds(rule: Any, **options: Any) -> Report:
    """Fails if a rewrite rule is wrong in any form of its pattern, or if some form could not be decided.

    It takes whatever `equiv.prove` does. With `require_proof=True`, a form that was only tested fails it too.
    """
    __tracebackhide__ = True
    with keywords_in_errors():
        config = _config(options)
        report, _, diagnosis = collect(prove(warm_pool(), config, rule), config.settings())
    report = for_python(report, stacklevel=2)
    if not report.ok:
        raise AssertionError(failure_message(report, diagnosis))
    return report


def assert_pass_does_not_fire(the_pass: PassSpec, model: ModelSource, **options: Any) -> None:
    """Fails unless the pass leaves the model alone, whether or not its rewrite would be right."""
    __tracebackhide__ = True
    with keywords_in_errors():
        pool, settings = warm_pool(), _config(options).settings()
        pipelines, runtime = pipelines_of(pool, the_pass, settings), Runtime(custom_ops=settings.custom_ops)
    for name in (name for name in options if name not in ("timeout", "custom_ops")):
        warnings.warn(f"`{name}` has no effect on `assert_pass_does_not_fire`, which runs no graph", stacklevel=2)
    with keywords_in_errors(), pool.folder() as folder, pool.worker() as worker:
        original = load(one_source(model), folder)
        for pipeline in pipelines:
            candidate = Candidate.of(worker, original, pipeline, runtime, settings.timeout)
            optimized = candidate.applied.model
            if optimized is None:
                cause = AS_KEYWORDS(str(candidate.applied.crash or candidate.applied.refusal))
                raise AssertionError(f"{cause}\n{graph_text(original)}")
            trip = round_trip_of(pipeline)
            baseline = Candidate.of(worker, original, trip, runtime, settings.timeout) if trip else None
            if candidate.fired(Fingerprint(original), baseline):
                graphs = f"{graph_text(original)}\n\nbecame\n\n{graph_text(optimized)}"
                raise AssertionError(f"{pipeline.label} did not leave the model alone:\n\n{graphs}")


def _assert_preserves(the_pass: PassSpec, sources: list[ModelSource], options: dict[str, Any], if_idle: str) -> Report:
    __tracebackhide__ = True
    with keywords_in_errors():
        pool, config = warm_pool(), _config(options)
        report, _, diagnosis = collect(check(pool, config, sources, the_pass), config.settings())
    report = for_python(report, stacklevel=3)
    if report.errors:
        raise EquivError("\n".join(report.errors))
    # Among many models, some cannot run on a provider and some tell nothing; only a single one must be decided.
    if report.exit_code == 1 or (len(sources) == 1 and not report.ok):
        raise AssertionError(failure_message(report, diagnosis))
    if not any(result.verdict in (*CLEARED, Verdict.DRIFT) for result in report.results):
        # A drawn model need not hold the pattern. Hypothesis itself fails a property whose draws are all rejected.
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        with pool.folder() as folder:
            model = load(sources[0], folder) if len(sources) == 1 else None
            raise AssertionError(f"{if_idle}\n{failure_message(report, diagnosis, model)}")
    return report


def _config(options: dict[str, Any]) -> Config:
    """Assertions read no configuration file and, unless given `out`, write no reproducer."""
    return Config(flags={"out": None, **test_run_options, **options})
